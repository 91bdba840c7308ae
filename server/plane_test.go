package server_test

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// plane is a control plane that says only what a test tells it to. It is for a synctest bubble.
type plane struct {
	t *testing.T

	mu    sync.Mutex
	sent  int
	send  func(typeURL, nonce string, resources []*discoveryv3.Resource, removed []string) error // nil without a stream
	end   chan struct{}
	names map[string]map[string]bool // by type: the subscription on this stream
	held  map[string]map[string]bool // by type: what the client claimed or was sent
	nacks map[string]string          // by nonce; empty for an ACK
}

// serve records one stream, until the client or the test ends it.
func (p *plane) serve(send func(string, string, []*discoveryv3.Resource, []string) error, receive func() error) error {
	end, failed := make(chan struct{}), make(chan error, 1)
	p.mu.Lock()
	p.send, p.end, p.names, p.held = send, end, map[string]map[string]bool{}, map[string]map[string]bool{}
	p.mu.Unlock()
	go func() {
		for {
			if err := receive(); err != nil {
				failed <- err
				return
			}
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-end:
		return nil
	}
}

func (p *plane) record(typeURL, nonce, nack string, replace bool, add, drop, claimed []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[typeURL] == nil {
		p.held[typeURL] = map[string]bool{}
	}
	if replace || p.names[typeURL] == nil {
		p.names[typeURL] = map[string]bool{}
	}
	for _, name := range add {
		p.names[typeURL][name] = true
	}
	for _, name := range drop {
		delete(p.names[typeURL], name)
	}
	for _, name := range claimed {
		p.held[typeURL][name] = true
	}
	if _, answered := p.nacks[nonce]; !answered || nack != "" {
		p.nacks[nonce] = nack
	}
}

func (p *plane) StreamAggregatedResources(s discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return p.serve(func(typeURL, nonce string, resources []*discoveryv3.Resource, _ []string) error {
		response := &discoveryv3.DiscoveryResponse{TypeUrl: typeURL, Nonce: nonce, VersionInfo: nonce}
		for _, r := range resources {
			response.Resources = append(response.Resources, r.Resource)
		}
		return s.Send(response)
	}, func() error {
		r, err := s.Recv()
		if err == nil {
			p.record(r.TypeUrl, r.ResponseNonce, r.ErrorDetail.GetMessage(), true, r.ResourceNames, nil, nil)
		}
		return err
	})
}

func (p *plane) DeltaAggregatedResources(s discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	return p.serve(func(typeURL, nonce string, resources []*discoveryv3.Resource, removed []string) error {
		return s.Send(&discoveryv3.DeltaDiscoveryResponse{TypeUrl: typeURL, Nonce: nonce, Resources: resources, RemovedResources: removed})
	}, func() error {
		r, err := s.Recv()
		if err == nil {
			p.record(r.TypeUrl, r.ResponseNonce, r.ErrorDetail.GetMessage(), false,
				r.ResourceNamesSubscribe, r.ResourceNamesUnsubscribe, slices.Collect(maps.Keys(r.InitialResourceVersions)))
		}
		return err
	})
}

// push sends one response, waits until the client is idle, and returns the text of its NACK, if any. A complete
// response also removes what it leaves out.
func (p *plane) push(typeURL string, complete bool, messages ...proto.Message) (nack string) {
	p.t.Helper()
	synctest.Wait()
	p.mu.Lock()
	p.sent++
	nonce, held, send := strconv.Itoa(p.sent), p.held[typeURL], p.send
	if held == nil {
		p.mu.Unlock()
		p.t.Fatalf("%s has not been asked for", typeURL)
	}
	gone := maps.Clone(held)
	var resources []*discoveryv3.Resource
	for _, m := range messages {
		name := cache.GetResourceName(m)
		resources = append(resources, &discoveryv3.Resource{Name: name, Version: nonce, Resource: must(anypb.New(m))})
		held[name] = true
		delete(gone, name)
	}
	var removed []string
	if complete {
		removed = slices.Sorted(maps.Keys(gone))
		maps.DeleteFunc(held, func(name string, _ bool) bool { return gone[name] })
	}
	p.mu.Unlock()
	if err := send(typeURL, nonce, resources, removed); err != nil {
		p.t.Fatal(err)
	}
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	nack, answered := p.nacks[nonce]
	if !answered {
		return "no answer"
	}
	return nack
}

// set sends the whole state of a type, which must be accepted.
func (p *plane) set(typeURL string, messages ...proto.Message) {
	p.t.Helper()
	if nack := p.push(typeURL, true, messages...); nack != "" {
		p.t.Fatalf("%s was not accepted: %s", typeURL, nack)
	}
}

// add sends some resources of a named type, which must be accepted.
func (p *plane) add(typeURL string, messages ...proto.Message) {
	p.t.Helper()
	if nack := p.push(typeURL, false, messages...); nack != "" {
		p.t.Fatalf("%s was not accepted: %s", typeURL, nack)
	}
}

// subscription lists the names that the client wants, and says whether it has asked for the type at all.
func (p *plane) subscription(typeURL string) (names []string, asked bool) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.names[typeURL])), p.names[typeURL] != nil
}

// disconnect ends the stream.
func (p *plane) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.end)
}
