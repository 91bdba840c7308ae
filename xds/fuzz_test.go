package xds_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/test/bubble"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/xds"
)

// pipe is a transport that passes on encoded responses, and encodes the requests.
type pipe struct {
	responses chan []byte
	sent      func(m proto.Message, err error)
}

type pipeStream struct {
	*pipe
	ctx context.Context
}

func (p *pipe) Open(ctx context.Context) (xds.Stream, error) { return pipeStream{p, ctx}, nil }

func (s pipeStream) Send(m proto.Message) error {
	_, err := proto.Marshal(m)
	s.sent(m, err)
	return err
}

func (s pipeStream) Recv() ([][]byte, error) {
	select {
	case wire := <-s.responses:
		half := len(wire) / 2 // as gRPC's frames are, so that the client must copy
		return [][]byte{wire[:half], wire[half:]}, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

func encode(delta bool, typ string, removed list, resources ...*discoveryv3.Resource) []byte {
	if delta {
		return must(proto.Marshal(&discoveryv3.DeltaDiscoveryResponse{TypeUrl: typ, Nonce: "n", Resources: resources, RemovedResources: removed}))
	}
	return must(proto.Marshal(&discoveryv3.DiscoveryResponse{TypeUrl: typ, VersionInfo: "v", Nonce: "n", Resources: testplane.Unwrap(resources)}))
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
			c := must(xds.NewTransportClient(conn, xds.Options{Delta: delta, Logger: slog.New(slog.DiscardHandler)}))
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
