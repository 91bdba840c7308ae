package xds

import (
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// lender is a gRPC stream, and the pool of its responses' buffers.
type lender struct {
	grpc.ClientStream
	codec   *codec
	lent    int
	waiting func() // runs while a response is awaited
}

func (l *lender) Get(n int) *[]byte {
	l.lent++
	return new(make([]byte, n))
}

func (l *lender) Put(*[]byte) { l.lent-- }

func (*lender) SendMsg(any) error { return nil }

func (l *lender) RecvMsg(m any) error {
	l.waiting()
	data := mem.BufferSlice{mem.NewBuffer(l.Get(1<<14), l)}
	defer data.Free()
	return l.codec.Unmarshal(data, m)
}

func TestBuffersGoBackOnceReadAndAnswered(t *testing.T) {
	s := new(grpcStream)
	l := &lender{codec: &s.codec}
	s.rpc = l
	expect := func(when string, want int) {
		t.Helper()
		if l.lent != want {
			t.Errorf("%s: %d buffers are held, want %d", when, l.lent, want)
		}
	}
	send := func() {
		if err := s.Send(new(discoveryv3.DiscoveryRequest)); err != nil {
			t.Fatal(err)
		}
	}
	receive := func(waiting func()) {
		l.waiting = waiting
		if _, err := s.Recv(); err != nil {
			t.Fatal(err)
		}
		expect("with a new response", 1)
	}
	receive(func() {})
	send()
	expect("answered while it is being read", 1)
	receive(func() { expect("read after it was answered", 0) })
	receive(func() {
		expect("read, but not answered", 1)
		send()
		expect("answered after it was read", 0)
	})
	s.due.Store(true)
	receive(func() { expect("read, and it changed nothing", 0) })
	receive(func() {}) // which replaces one that is never answered
}
