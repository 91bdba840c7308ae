package xds_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/xds"
)

// pipe is a connection with no transport. It passes encoded responses to the client's codec, and encodes its requests.
type pipe struct {
	grpc.ClientConnInterface
	responses chan []byte
	sent      func(m proto.Message, err error)
}

type pipeStream struct {
	grpc.ClientStream
	*pipe
	ctx   context.Context
	codec encoding.CodecV2
}

func (p *pipe) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &pipeStream{pipe: p, ctx: ctx}
	for _, opt := range opts {
		if forced, ok := opt.(grpc.ForceCodecV2CallOption); ok {
			s.codec = forced.CodecV2
		}
	}
	return s, nil
}

func (s *pipeStream) SendMsg(m any) error {
	wire, err := s.codec.Marshal(m)
	wire.Free()
	s.sent(m.(proto.Message), err)
	return err
}

func (s *pipeStream) RecvMsg(m any) error {
	select {
	case wire := <-s.responses:
		half := len(wire) / 2 // as gRPC's frames are, so that the codec must copy
		return s.codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(wire[:half]), mem.SliceBuffer(wire[half:])}, m)
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

func encode(delta bool, typ string, removed list, resources ...*discoveryv3.Resource) []byte {
	if delta {
		return must(proto.Marshal(&discoveryv3.DeltaDiscoveryResponse{TypeUrl: typ, Nonce: "n", Resources: resources, RemovedResources: removed}))
	}
	return must(proto.Marshal(&discoveryv3.DiscoveryResponse{TypeUrl: typ, VersionInfo: "v", Nonce: "n", Resources: entries(resources)}))
}

func FuzzSotWResponses(f *testing.F)  { fuzzResponses(f, false) }
func FuzzDeltaResponses(f *testing.F) { fuzzResponses(f, true) }

// Whatever two responses hold, each request can be encoded, no update lists a name twice, and a good response still applies.
func fuzzResponses(f *testing.F, delta bool) {
	mortal := res(cds, "a=1")
	mortal.Ttl, mortal.Aliases = durationpb.New(time.Second), list{"b"}
	beat := &discoveryv3.Resource{Name: "a", Version: "1", Ttl: durationpb.New(time.Second)}
	f.Add(encode(delta, cds, nil, mortal, res(cds, "b=1")), encode(delta, cds, list{"b"}, beat))
	f.Add(encode(delta, cds, list{"a"}, res(cds, "a=1"), res(cds, "a=2")), encode(delta, cds, nil, res(lds, "xdstp://x/y/z?b&a")))
	f.Add([]byte{0xff}, encode(delta, lds, nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		bubble.Test(t, func(t *testing.T) {
			conn := &pipe{responses: make(chan []byte), sent: func(m proto.Message, err error) {
				if err != nil {
					t.Errorf("encoding %v: %v", m, err)
				}
			}}
			c := must(xds.NewClient(conn, xds.Options{Delta: delta, Logger: slog.New(slog.DiscardHandler)}))
			defer c.Close()
			named := watch(t, c, cds, rawOptions{Names: list{"a", "b", "xdstp://x/y/*?a&b"}})
			must(xds.WatchRaw(c, cds, rawOptions{Wildcard: true}, func(u xds.Update[[]byte]) error {
				seen := map[string]bool{}
				for _, r := range u.Changed {
					seen[r.Name] = true
				}
				for _, name := range append(u.Unchanged, u.Removed...) {
					seen[name] = true
				}
				if len(seen) != len(u.Changed)+len(u.Unchanged)+len(u.Removed) {
					t.Errorf("a name is listed twice in %v", u)
				}
				return nil
			}))
			for _, wire := range [][]byte{first, second, encode(delta, cds, nil, res(cds, "a=final"))} {
				pass(time.Minute)
				conn.responses <- wire
			}
			pass(time.Minute)
			equal(t, "a", named.holds()["a"], "final")
		})
	})
}
