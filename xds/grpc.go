package xds

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// grpcTransport opens streams on a gRPC connection.
type grpcTransport struct {
	conn grpc.ClientConnInterface
	opts *Options
}

func (t grpcTransport) Open(ctx context.Context) (Stream, error) {
	s := &grpcStream{delta: t.opts.Delta, limit: t.opts.MaxResponseSize}
	var err error
	s.rpc, err = t.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, t.opts.Method,
		grpc.MaxCallRecvMsgSize(t.opts.MaxResponseSize), grpc.ForceCodecV2(&s.codec))
	return s, err
}

// awaitRecovery waits, for at most d, until a failed connection has recovered. It reports false at once for any other.
func (t grpcTransport) awaitRecovery(ctx context.Context, d time.Duration) bool {
	conn, ok := t.conn.(interface {
		GetState() connectivity.State
		WaitForStateChange(context.Context, connectivity.State) bool
	})
	if !ok || conn.GetState() != connectivity.TransientFailure {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	conn.WaitForStateChange(ctx, connectivity.TransientFailure)
	return true
}

type grpcStream struct {
	rpc   grpc.ClientStream
	delta bool
	codec codec
	spent atomic.Pointer[mem.BufferSlice] // of the last response, once that has been read; see release
	due   atomic.Bool                     // they need not wait: that response changed nothing, or a request has gone out since

	limit    int          // of a response
	overlong atomic.Int64 // the size of the first request that was past that
}

func (s *grpcStream) Send(request proto.Message) error {
	if size := proto.Size(request); size > s.limit {
		s.overlong.CompareAndSwap(0, int64(size))
	}
	s.due.Store(true)
	s.release()
	return s.rpc.SendMsg(request)
}

// release gives the buffers of the last response back to gRPC's pool. That waits for the next request or response, since the
// pool forgets within two collections, and the next response may follow only when thousands of clusters have been built.
func (s *grpcStream) release() {
	if buffers := s.spent.Swap(nil); buffers != nil {
		buffers.Free()
	}
}

// refusedResponse says whether gRPC has ended the stream for the size of a response. Only the text tells, and a server that
// refuses a request sends the same one, but with its own limit and that request's size.
func (s *grpcStream) refusedResponse(err error) bool {
	st := status.Convert(err)
	if st.Code() != codes.ResourceExhausted {
		return false
	}
	var size, limit int64
	if _, err := fmt.Sscanf(st.Message(), "grpc: received message larger than max (%d vs. %d)", &size, &limit); err == nil {
		return limit == int64(s.limit) && size != s.overlong.Load()
	}
	return strings.Contains(st.Message(), "after decompression larger than max") // requests are never compressed
}

func (s *grpcStream) Recv() ([][]byte, error) {
	s.spent.Store(new(s.codec.received))
	if s.due.Load() {
		s.release()
	}
	s.codec = codec{}
	var m proto.Message = new(discoveryv3.DiscoveryResponse)
	if s.delta {
		m = new(discoveryv3.DeltaDiscoveryResponse)
	}
	err := s.rpc.RecvMsg(m)
	s.release()
	s.due.Store(false)
	if err != nil {
		if s.refusedResponse(err) {
			err = oversize{err}
		}
		return nil, err
	}
	if !s.codec.called { // an in-process connection has filled in m
		wire, err := proto.Marshal(m)
		return [][]byte{wire}, err
	}
	pieces := make([][]byte, len(s.codec.received))
	for i, buffer := range s.codec.received {
		pieces[i] = buffer.ReadOnlyData()
	}
	return pieces, nil
}

// codec is one stream's gRPC codec. It keeps the bytes of a response in place of decoding them.
type codec struct {
	received mem.BufferSlice
	called   bool // Unmarshal was, for this response
}

func (*codec) Name() string { return grpcproto.Name }

func (*codec) Marshal(v any) (mem.BufferSlice, error) {
	return encoding.GetCodecV2(grpcproto.Name).Marshal(v)
}

func (c *codec) Unmarshal(data mem.BufferSlice, _ any) error {
	data.Ref()
	c.received, c.called = slices.Clone(data), true
	return nil
}
