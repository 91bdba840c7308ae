// Package plane is the scripted control plane of Hearth's tests and benchmarks. It is a real gRPC server for every discovery
// service, in both variants of the protocol. It keeps track of what each stream has asked for and answered, and says only what
// it is told to.
//
// It never sleeps, so it suits a synctest bubble as well as real sockets.
package plane

import (
	"context"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Plane is safe for concurrent use, and its zero value is ready. Set the exported fields before it serves.
type Plane struct {
	// OnRequest, if set, gets each request once the stream's state has it. It runs on that stream's goroutine.
	OnRequest func(*Stream, Request)

	mu      sync.Mutex
	changed chan struct{} // closed at the next change; nil while nobody waits
	open    []*Stream     // oldest first
	opened  int
	down    bool
	deaf    <-chan struct{}
	sent    int
	answers map[string]string // by nonce; empty for an ACK
}

// NewServer returns a gRPC server on which p answers every streaming method that nothing else is registered for.
func (p *Plane) NewServer(opts ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(opts, grpc.UnknownServiceHandler(p.serve), grpc.WaitForHandlers(true))...)
}

// Serve serves on l until stop is called.
func (p *Plane) Serve(l net.Listener, opts ...grpc.ServerOption) (stop func()) {
	server := p.NewServer(opts...)
	go server.Serve(l) //nolint:errcheck // it ends with Stop
	return server.Stop
}

func (p *Plane) serve(_ any, rpc grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(rpc)
	s := &Stream{
		Method: method, Delta: strings.HasPrefix(path.Base(method), "Delta"),
		plane: p, rpc: rpc, cut: make(chan struct{}), topics: map[string]*Topic{},
	}
	var down bool
	var deaf <-chan struct{}
	p.change(func() {
		p.opened++
		down, deaf = p.down, p.deaf
		if !down {
			p.open = append(p.open, s)
		}
	})
	if down {
		return status.Error(codes.Unavailable, "down")
	}
	defer s.Cut()
	go s.receive(deaf)
	select {
	case <-s.cut:
	case <-rpc.Context().Done():
	}
	return status.Error(codes.Unavailable, "restarting")
}

// change runs f under the lock, and wakes those who wait.
func (p *Plane) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// Await waits until done holds, which it tries after each request and each change of the streams. It reports false if ctx
// ends first.
func (p *Plane) Await(ctx context.Context, done func() bool) bool {
	for {
		p.mu.Lock()
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.mu.Unlock()
		if done() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// SetDown says whether new streams are refused.
func (p *Plane) SetDown(down bool) { p.change(func() { p.down = down }) }

// SetDeaf keeps new streams from reading anything until the channel is closed.
func (p *Plane) SetDeaf(until <-chan struct{}) { p.change(func() { p.deaf = until }) }

// Opened counts the streams so far, with those that were refused.
func (p *Plane) Opened() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.opened
}

// Streams lists the open streams, oldest first.
func (p *Plane) Streams() []*Stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.open)
}

// Latest returns the newest open stream, or nil.
func (p *Plane) Latest() *Stream { return p.find(func(*Stream) bool { return true }) }

// Asking returns the newest open stream that has asked for a type, or nil.
func (p *Plane) Asking(typeURL string) *Stream {
	return p.find(func(s *Stream) bool { return s.topics[typeURL] != nil })
}

func (p *Plane) find(match func(*Stream) bool) *Stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range slices.Backward(p.open) {
		if match(s) {
			return s
		}
	}
	return nil
}

// Cut ends every open stream.
func (p *Plane) Cut() {
	for _, s := range p.Streams() {
		s.Cut()
	}
}

// Answer gives the client's answer to the response with that nonce: the text of its latest NACK, or else nothing.
func (p *Plane) Answer(nonce string) (nack string, answered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	nack, answered = p.answers[nonce]
	return nack, answered
}

// Nonce returns one that it has not returned before.
func (p *Plane) Nonce() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent++
	return strconv.Itoa(p.sent)
}
