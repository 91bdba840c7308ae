package hearthtest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/test/plane"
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
	if typeURL == xdstype.Cluster.URL || typeURL == xdstype.Listener.URL {
		names = slices.Sorted(maps.Keys(held))
	}
	response := plane.Response{Type: typeURL, Version: nonce, Nonce: nonce}
	for _, name := range names {
		wire, ok := held[name]
		if !ok && typeURL != xdstype.Assignment.URL {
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
