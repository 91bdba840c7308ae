package xds

import (
	"fmt"
	"slices"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/xdswire"
)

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

// receive passes the next response to handle, which must copy what it keeps.
func (c *codec) receive(rpc grpc.ClientStream, delta bool, handle func(*xdswire.Response)) error {
	var m proto.Message = new(discoveryv3.DiscoveryResponse)
	if delta {
		m = new(discoveryv3.DeltaDiscoveryResponse)
	}
	*c = codec{}
	defer func() {
		c.received.Free()
		c.received = nil
	}()
	if err := rpc.RecvMsg(m); err != nil {
		return err
	}
	if !c.called { // an in-process connection has filled in m
		wire, err := proto.Marshal(m)
		if err != nil {
			return err
		}
		c.received = mem.BufferSlice{mem.SliceBuffer(wire)}
	}
	chunks := make([][]byte, len(c.received))
	for i, buffer := range c.received {
		chunks[i] = buffer.ReadOnlyData()
	}
	r, err := xdswire.ParseChunks(chunks, delta)
	if err != nil {
		return fmt.Errorf("reading a %s: %w", proto.MessageName(m).Name(), err)
	}
	handle(r)
	return nil
}
