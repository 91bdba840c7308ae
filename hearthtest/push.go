package hearthtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

var (
	// ErrNACK says that the server has refused some of an update. The error has the text of the NACK.
	ErrNACK = errors.New("NACK")
	// ErrWarming says that an update still waits for something after 5 s. The error says for what.
	ErrWarming = errors.New("still warming")
)

const patience = 5 * time.Second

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
