package xds_test

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/xds"
)

// A client reconnects to a server with gRPC's own limit on requests, and learns of each change made meanwhile.
func TestLargeDeltaClientReconnects(t *testing.T) {
	for name, c := range map[string]struct {
		count, limit, goneEvery, streams int // streams counts those after the cut
		wildcard                         bool
	}{
		"22,000 names":                 {22_000, 0, 100, 1, false},
		"40,000 names":                 {40_000, 0, 100, 2, false},
		"40,000 under a wildcard":      {40_000, 0, 100, 1, true},
		"ten times the limit":          {1000, 6400, 100, 2, true},
		"more removals than the limit": {1000, 6400, 4, 4, true},
		"names, and many removals":     {1000, 6400, 4, 7, false},
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && c.limit == 0 {
				t.Skip("it takes many names to reach gRPC's default limit; run make test-long")
			}
			bubble.Test(t, func(t *testing.T) {
				state, want := map[string]types.Resource{}, versions{}
				set := func(name, content string) {
					state[name], want[name] = &clusterv3.Cluster{Name: name, AltStatName: content}, content
				}
				for i := range c.count {
					set(fmt.Sprintf("outbound|8080||service-%05d.production.svc.cluster.local", i), "1")
				}
				names := slices.Sorted(maps.Keys(state))
				resources, net := cache.NewLinearCache(cds), new(link)
				resources.SetResources(maps.Clone(state))
				limits := []grpc.ServerOption{grpc.StreamInterceptor(net.intercept)}
				if c.limit > 0 {
					limits = append(limits, grpc.MaxRecvMsgSize(c.limit))
				}
				client := must(xds.NewClient(serve(t, server.NewServer(t.Context(), resources, nil), limits...),
					xds.Options{Delta: true, MaxRequestSize: c.limit, Logger: slog.New(slog.DiscardHandler)}))
				defer client.Close()
				opts := rawOptions{Wildcard: c.wildcard}
				if !c.wildcard {
					opts.Names = names
				}
				w := watch(t, client, cds, opts)
				pass(time.Second)
				equal(t, "held at first", len(w.holds()), c.count)

				net.cut(true)
				for i := 0; i < c.count; i += c.goneEvery {
					delete(state, names[i])
					delete(want, names[i])
					set(names[i+1], "2")
				}
				resources.SetResources(state)
				net.mend()
				pass(time.Hour)
				equal(t, "exact", maps.Equal(w.holds(), want), true)
				if n := net.opened(); n > c.streams {
					t.Errorf("it took %d streams, want at most %d", n, c.streams)
				}
				for _, update := range w.seen() {
					for word := range strings.FieldsSeq(update) {
						if name, removed := strings.CutPrefix(word, "-"); removed && want[name] != "" {
							t.Fatalf("%s was removed, though the server has it", name)
						}
					}
				}
			})
		})
	}
}

// A server may spread what it resends over many responses. What has yet to come is not taken for removed.
func TestSlowResendRemovesNothing(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{MaxRequestSize: 400}), cds, rawOptions{Wildcard: true})
		all := many(100)
		p.push(cds, nil, all...)
		p.restart()
		if n := len(p.last().Held); n == 0 || n >= 50 {
			t.Fatalf("%d claims", n)
		}
		for part := range slices.Chunk(all, 10) {
			p.push(cds, nil, part...)
			pass(1500 * time.Millisecond)
		}
		pass(time.Minute)
		equal(t, "held and streams", []int{len(w.holds()), p.opened()}, []int{100, 2})
	})
}
