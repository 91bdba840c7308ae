package cds

import (
	"cmp"
	"errors"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"
)

// Set adds or replaces a cluster of the program's own. Call it off the loop.
func (m *Manager) Set(c *clusterv3.Cluster) error {
	m.own.Lock()
	defer m.own.Unlock()
	return m.put(c)
}

// SetEndpoints replaces the load_assignment in the latest accepted version of the cluster that it names. Call it off the loop.
func (m *Manager) SetEndpoints(endpoints *endpointv3.ClusterLoadAssignment) error {
	m.own.Lock()
	defer m.own.Unlock()
	var wire []byte
	m.env.Loop.Do(func() {
		if p := m.set.Get(endpoints.GetClusterName()); p != nil && cmp.Or(p.Warming, p.Active) != nil {
			wire = cmp.Or(p.Warming, p.Active).Wire.Bytes()
		}
	})
	c := &clusterv3.Cluster{Name: endpoints.GetClusterName()}
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(wire, c); err != nil {
		return err
	}
	if c.GetType() == clusterv3.Cluster_EDS {
		return errors.New("an EDS cluster gets its endpoints from the control plane")
	}
	c.LoadAssignment = endpoints
	return m.put(c)
}

// Remove removes a cluster of the program's own. Call it off the loop.
func (m *Manager) Remove(name string) error {
	m.own.Lock()
	defer m.own.Unlock()
	return m.set.Delete(name)
}

func (m *Manager) put(c *clusterv3.Cluster) error {
	if c.GetName() == "" {
		return errors.New("a cluster needs a name")
	}
	wire, err := proto.Marshal(c)
	if err != nil {
		return err
	}
	return m.set.Put(c.GetName(), wire)
}
