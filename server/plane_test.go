package server_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/protobuf/proto"

	testplane "github.com/hearth/hearth/internal/test/plane"
)

// plane drives the scripted control plane in a synctest bubble.
type plane struct {
	testplane.Plane
	t *testing.T
}

// push sends one response, waits until the client is idle, and returns the text of its NACK, if any. A complete
// response also removes what it leaves out.
func (p *plane) push(typeURL string, complete bool, messages ...proto.Message) (nack string) {
	p.t.Helper()
	synctest.Wait()
	response := testplane.Response{Type: typeURL, Version: p.Nonce()}
	var gone map[string]string
	if topic := p.Asking(typeURL).Topic(typeURL); complete && topic != nil {
		gone = topic.Held
	}
	for _, m := range messages {
		name := cache.GetResourceName(m)
		response.Resources = append(response.Resources, testplane.Wrap(typeURL, name, response.Version, must(proto.Marshal(m))))
		delete(gone, name)
	}
	response.Removed = slices.Sorted(maps.Keys(gone))
	return p.respond(response)
}

// respond is push for any response.
func (p *plane) respond(response testplane.Response) (nack string) {
	p.t.Helper()
	synctest.Wait()
	stream := p.Asking(response.Type)
	if stream == nil {
		p.t.Fatalf("%s has not been asked for", response.Type)
	}
	if response.Version == "" {
		response.Version = p.Nonce()
	}
	response.Nonce = response.Version
	if err := stream.Send(response); err != nil {
		p.t.Fatal(err)
	}
	synctest.Wait()
	nack, answered := p.Answer(response.Nonce)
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
	topic := p.Asking(typeURL).Topic(typeURL)
	if topic == nil {
		return nil, false
	}
	return slices.Sorted(maps.Keys(topic.Names)), true
}

// disconnect ends the stream.
func (p *plane) disconnect() { p.Cut() }
