package server

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/upstream"
)

// ErrNameTaken matches the refusal to set or remove a cluster that belongs to the bootstrap or the control plane.
var ErrNameTaken = warm.ErrTaken

// SetCluster adds or replaces a cluster from code, before or after [Server.Start]. The cluster is judged and warmed as one
// from a control plane is: the version before serves until this one is warm, and hosts that stay keep their state. On a
// server that has started, a cluster that waits for nothing serves by the time the call returns. For any other, see
// upstream.Cluster.Wait.
//
// Faults come as a join of [*FieldError] values. They leave the version before in place, except that a transport socket that
// Hearth lacks closes the cluster. The server keeps nothing of c. An extension's Build must not call SetCluster.
func (s *Server) SetCluster(c *clusterv3.Cluster) error {
	return clusterError(c.GetName(), s.clusters.Set(c))
}

// SetEndpoints is [Server.SetCluster] that changes only the load_assignment of the cluster that the endpoints name. If there
// is no such cluster, it makes a STATIC one with Envoy's defaults.
func (s *Server) SetEndpoints(endpoints *endpointv3.ClusterLoadAssignment) error {
	return clusterError(endpoints.GetClusterName(), s.clusters.SetEndpoints(endpoints))
}

// SetHosts is [Server.SetEndpoints] for hosts that have nothing but an address.
func (s *Server) SetHosts(cluster string, hosts ...netip.AddrPort) error {
	group := new(endpointv3.LocalityLbEndpoints)
	for _, h := range hosts {
		socket := &corev3.SocketAddress{Address: h.Addr().String(), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(h.Port())}}
		endpoint := &endpointv3.Endpoint{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: socket}}}
		group.LbEndpoints = append(group.LbEndpoints, &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: endpoint}})
	}
	return s.SetEndpoints(&endpointv3.ClusterLoadAssignment{ClusterName: cluster, Endpoints: []*endpointv3.LocalityLbEndpoints{group}})
}

// RemoveCluster removes a cluster that came from code, and frees its name. Requests under way finish. A name that nothing has
// is no error.
func (s *Server) RemoveCluster(name string) error {
	return clusterError(name, s.clusters.Remove(name))
}

func clusterError(name string, err error) error {
	findings, judged := errors.AsType[config.Findings](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, warm.ErrClosed):
		return ErrClosed
	case !judged:
		return fmt.Errorf("cluster %q: %w", name, err)
	}
	faults := make([]*FieldError, len(findings))
	for i, f := range findings {
		faults[i] = &FieldError{Path: f.Path, Resource: name, Err: f.Err}
	}
	return join(faults)
}

// FetchCluster is [Server.Cluster] for a program that takes only the clusters that it uses. Unless the cluster exists, it asks for
// it by name on the ADS stream, and waits until it is warm, for 5 s at most. Call it for each use, which is cheap: a cluster that
// has not been fetched for an hour is dropped.
func (s *Server) FetchCluster(ctx context.Context, name string) (*upstream.Cluster, error) {
	c := s.Cluster(name)
	if err := s.askForCluster(ctx, c); err != nil {
		return nil, errors.Join(c.Err(), err)
	}
	return c, nil
}

func (s *Server) askForCluster(ctx context.Context, c *upstream.Cluster) error {
	demands := s.clusters.Demands()
	if c.Exists() {
		demands.Touch(c.Name())
		return nil
	}
	if s.XDS() == nil {
		return errors.New("the bootstrap has no ads_config to ask")
	}
	return demands.Ask(ctx, source.ADS(), c.Name(), warm.DemandTimeout)
}
