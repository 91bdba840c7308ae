package xds_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/xds"
)

var histories = flag.Int("histories", 150, "seeded histories for each variant; -short takes a fifth of them")

// After any history, each watch holds exactly what go-control-plane's server has of what it asks for.
func TestHoldsExactlyWhatTheServerHas(t *testing.T) {
	seeds := uint64(*histories)
	if testing.Short() {
		seeds /= 5
	}
	for _, delta := range []bool{false, true} {
		t.Run(fmt.Sprint("delta=", delta), func(t *testing.T) {
			for seed := range seeds {
				bubble.Test(t, func(t *testing.T) { history(t, delta, seed) })
			}
		})
	}
}

// link is the server's end of the network: it can cut every stream, and delay responses.
type link struct {
	mu    sync.Mutex
	cuts  []context.CancelFunc
	down  bool
	delay time.Duration
}

type linkedStream struct {
	grpc.ServerStream
	delay time.Duration
}

func (s linkedStream) SendMsg(m any) error {
	time.Sleep(s.delay)
	return s.ServerStream.SendMsg(m)
}

func (l *link) intercept(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	ctx, cut := context.WithCancel(ss.Context())
	defer cut()
	l.mu.Lock()
	l.cuts = append(l.cuts, cut)
	down := l.down
	l.mu.Unlock()
	if !down {
		go func() {
			defer cut()
			_ = handle(srv, linkedStream{ss, l.delay})
		}()
		<-ctx.Done()
	}
	return status.Error(codes.Unavailable, "cut")
}

func (l *link) cut(stayDown bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cut := range l.cuts {
		cut()
	}
	l.cuts, l.down = nil, stayDown
}

// opened counts the streams since the last cut.
func (l *link) opened() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.cuts)
}

func (l *link) mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

// model is one watch, and what it has asked for.
type model struct {
	*watcher
	typ      string
	wildcard bool
	names    map[string]bool
}

func history(t *testing.T, delta bool, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	var script list
	note := func(args ...any) { script = append(script, strings.TrimSpace(fmt.Sprintln(args...))) }
	snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	state, version := map[string]versions{cds: {}, eds: {}}, 0
	publish := func() {
		version++
		all := map[string][]types.Resource{cds: nil, eds: nil}
		for name, content := range state[cds] {
			all[cds] = append(all[cds], &clusterv3.Cluster{Name: name, AltStatName: content})
		}
		for name, content := range state[eds] { // with the content where a watcher looks for it
			a := &endpointv3.ClusterLoadAssignment{ClusterName: name}
			a.ProtoReflect().SetUnknown(must(proto.Marshal(&clusterv3.Cluster{AltStatName: content})))
			all[eds] = append(all[eds], a)
		}
		if err := snapshots.SetSnapshot(t.Context(), "node", must(cache.NewSnapshot(fmt.Sprint(version), all))); err != nil {
			t.Fatal(err)
		}
	}
	publish()
	net := &link{delay: time.Duration(rng.IntN(2)) * 10 * time.Millisecond}
	conn := serve(t, server.NewServer(t.Context(), snapshots, nil), grpc.StreamInterceptor(net.intercept))
	c := must(xds.NewClient(conn, xds.Options{
		Node: &corev3.Node{Id: "node"}, Delta: delta, BackoffBase: 100 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
		MaxRequestSize: []int{0, 1, 200}[seed%3], // the smaller have room for one name, and for a few
	}))
	defer func() {
		c.Close()
		pass(time.Second) // for the server's delayed sends
	}()

	var models []*model
	for range 60 {
		typ, name := []string{cds, eds}[rng.IntN(2)], string(rune('a'+rng.IntN(4)))
		short := typ[strings.LastIndexByte(typ, '.')+1:]
		i := rng.IntN(len(models) + 1)
		switch op := rng.IntN(12); {
		case op < 3:
			state[typ][name] = list{"1", "2", "3", "bad", "bad for now"}[rng.IntN(5)]
			note("set", short, name, state[typ][name])
			publish()
		case op == 3:
			note("delete", short, name)
			delete(state[typ], name)
			publish()
		case op == 4:
			down := rng.IntN(2) == 0
			note("cut; stay down:", down)
			net.cut(down)
		case op == 5:
			note("mend")
			net.mend()
		case i == len(models):
			m := &model{typ: typ, wildcard: typ == cds && rng.IntN(2) == 0, names: map[string]bool{}}
			opts, slow := rawOptions{Wildcard: m.wildcard, Ordered: rng.IntN(2) == 0}, time.Duration(rng.IntN(2))*30*time.Millisecond
			note("watch", i, short, "wildcard:", m.wildcard, "callback:", slow)
			m.watcher = watch(t, c, typ, opts)
			m.during(func() error { time.Sleep(slow); return nil })
			models = append(models, m)
		case op == 6:
			note("cancel", i)
			models[i].Cancel()
			models = slices.Delete(models, i, i+1)
		case op < 10:
			note("subscribe", i, name)
			models[i].names[name] = true
			models[i].Subscribe(name)
		default:
			note("unsubscribe", i, name)
			m := models[i]
			delete(m.names, name)
			m.Unsubscribe(name)
			if !m.wildcard {
				m.forget(name)
			}
		}
		if d := []time.Duration{-1, -1, 0, 5 * time.Millisecond, 400 * time.Millisecond}[rng.IntN(5)]; d >= 0 {
			note("pass", d)
			pass(d)
		}
	}
	// No change and no new stream helps the client from here on, except that what is bad is corrected.
	net.mend()
	for _, resources := range state {
		for name, content := range resources {
			if strings.HasPrefix(content, "bad") {
				resources[name] = "corrected"
				publish()
			}
		}
	}
	pass(10 * time.Minute)
	for i, m := range models {
		unwanted := func(name, _ string) bool { return !m.wildcard && !m.names[name] }
		got, want := m.holds(), maps.Clone(state[m.typ])
		maps.DeleteFunc(want, unwanted)
		maps.DeleteFunc(got, func(name, content string) bool {
			_, exists := state[m.typ][name]
			// A callback may run after its name is dropped. And SotW cannot say that an assignment has gone.
			return unwanted(name, content) || !delta && m.typ == eds && !exists
		})
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d, delay %v: watch %d holds %v, want %v, after:\n%s", seed, net.delay, i, got, want, strings.Join(script, "\n"))
		}
	}
}

// forget drops a name that has just been unsubscribed from, after any callback that was already on its way.
func (w *watcher) forget(name string) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.held, name)
}
