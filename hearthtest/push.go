package hearthtest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/plane"
)

var (
	// ErrNACK says that the server has refused some of an update. The error has the text of the NACK.
	ErrNACK = errors.New("NACK")
	// ErrWarming says that an update still waits for something after 5 s. The error says for what.
	ErrWarming = errors.New("still warming")
)

const (
	patience = 5 * time.Second

	clusterType  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	endpointType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	listenerType = "type.googleapis.com/envoy.config.listener.v3.Listener"
)

// control is the server's control plane.
type control struct {
	plane plane.Plane

	mu        sync.Mutex
	resources map[string]map[string][]byte // by type and name
	asked     map[string][]string          // by type
	nonces    map[string]string            // of the latest response of each type
}

func (c *control) serve(t testing.TB, l net.Listener) {
	c.resources, c.asked, c.nonces = map[string]map[string][]byte{}, map[string][]string{}, map[string]string{}
	c.plane.OnRequest = func(stream *plane.Stream, r plane.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if names := slices.Sorted(slices.Values(r.Names)); r.Nonce == "" || !slices.Equal(names, c.asked[r.Type]) {
			c.asked[r.Type] = names
			c.send(stream, r.Type)
		}
	}
	t.Cleanup(c.plane.Serve(l))
}

// send gives a stream what it has asked for. A cluster that has been given no endpoints has none. The lock is held.
func (c *control) send(stream *plane.Stream, typeURL string) {
	names, held, nonce := c.asked[typeURL], c.resources[typeURL], c.plane.Nonce()
	if typeURL == clusterType || typeURL == listenerType {
		names = slices.Sorted(maps.Keys(held))
	}
	response := plane.Response{Type: typeURL, Version: nonce, Nonce: nonce}
	for _, name := range names {
		wire, ok := held[name]
		if !ok && typeURL != endpointType {
			continue
		}
		if !ok {
			wire, _ = proto.Marshal(&endpointv3.ClusterLoadAssignment{ClusterName: name}) // the name has been through protobuf
		}
		response.Resources = append(response.Resources, plane.Wrap(typeURL, name, nonce, wire))
	}
	c.nonces[typeURL] = nonce
	_ = stream.Send(response) // it fails only if the server is closing
}

// store adds or replaces resources, and returns their types.
func (s *Server) store(resources []*anypb.Any) (types []string, err error) {
	c := &s.control
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, resource := range resources {
		name, wire, err := s.prepare(resource)
		if err != nil {
			return nil, fmt.Errorf("resources[%d]: %w", i, err)
		}
		typeURL := resource.GetTypeUrl()
		if c.resources[typeURL] == nil {
			c.resources[typeURL] = map[string][]byte{}
		}
		c.resources[typeURL][name], types = wire, append(types, typeURL)
	}
	return types, nil
}

func (s *Server) prepare(resource *anypb.Any) (name string, wire []byte, err error) {
	m, err := resource.UnmarshalNew()
	if err != nil {
		return "", nil, err
	}
	if c, ok := m.(*clusterv3.Cluster); ok {
		s.redirect(c)
	}
	switch m := m.(type) {
	case *endpointv3.ClusterLoadAssignment:
		name = m.GetClusterName()
	case interface{ GetName() string }:
		name = m.GetName()
	}
	if name == "" {
		return "", nil, fmt.Errorf("this %s has no name", proto.MessageName(m))
	}
	wire, err = proto.Marshal(m)
	return name, wire, err
}

// Push adds or replaces resources of any types, and returns when they are in effect. They are written as in a file of xDS:
//
//	resources:
//	- {"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: web}
//
// The error matches [ErrNACK] or [ErrWarming], unless the text cannot be read. As with a real control plane, a refused resource
// is sent again with the next of its type, until it is replaced or removed.
func (s *Server) Push(resources string) error {
	var file discoveryv3.DiscoveryResponse
	if err := protoyaml.Unmarshal("resources.yaml", []byte(resources), &file); err != nil {
		return err
	}
	types, err := s.store(file.GetResources())
	if err != nil {
		return err
	}
	return s.publish(types)
}

// Remove is [Server.Push] that takes away the pushed resources that have these names, of whatever type.
func (s *Server) Remove(names ...string) error {
	return s.publish(s.control.remove(names))
}

func (c *control) remove(names []string) (types []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for typeURL, held := range c.resources {
		for _, name := range names {
			if held[name] != nil {
				delete(held, name)
				types = append(types, typeURL)
			}
		}
	}
	return types
}

// publish sends these types, and waits until the server has settled.
func (s *Server) publish(types []string) error {
	c := &s.control
	slices.Sort(types) // which puts clusters, endpoints, listeners and routes in the order of ADS
	before := c.sendAll(slices.Compact(types))
	for end := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		// What is pending is known only after the answers, and may bring more of those.
		answered, _ := c.answers(before)
		pending := s.Status().Pending
		settled, nack := c.answers(before)
		switch {
		case settled && nack != nil:
			return nack
		case answered && settled && len(pending) == 0:
			return nil
		case time.Now().After(end):
			return fmt.Errorf("%w: %v", ErrWarming, pending)
		}
	}
}

// sendAll returns the nonces as they were before.
func (c *control) sendAll(types []string) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := maps.Clone(c.nonces)
	for _, typeURL := range types {
		if stream := c.plane.Asking(typeURL); stream != nil {
			c.send(stream, typeURL)
		}
	}
	return before
}

// answers reports whether the latest response of each type has been answered, and joins the NACKs of those that are new.
func (c *control) answers(before map[string]string) (all bool, nacks error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, typeURL := range slices.Sorted(maps.Keys(c.nonces)) {
		if c.nonces[typeURL] == before[typeURL] {
			continue
		}
		nack, answered := c.plane.Answer(c.nonces[typeURL])
		if !answered {
			return false, nil
		}
		if nack != "" {
			nacks = errors.Join(nacks, fmt.Errorf("%w: %s", ErrNACK, nack))
		}
	}
	return true, nacks
}
