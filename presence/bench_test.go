package presence_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/etcdstore"
	"github.com/hearth/hearth/presence/internal/etcdtest"
	"github.com/hearth/hearth/presence/internal/storetest"
)

// BenchmarkConnect10000 opens 10,000 ADS streams at once on go-control-plane's
// server, over 100 loopback connections; each gets a response and ACKs it. The
// time runs until all are online, for etcd as a second instance sees them. Then
// it counts the calls on the store while the nodes are idle.
func BenchmarkConnect10000(b *testing.B) {
	b.Run("bbolt", func(b *testing.B) {
		for b.Loop() {
			connectAll(b, openBolt(b), nil)
		}
	})
	b.Run("etcd", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			cfg := clientv3.Config{Endpoints: []string{etcdtest.Start(b, "--unsafe-no-fsync=false").Endpoint}}
			var stores [2]*etcdstore.Store
			for i := range stores {
				s, err := etcdstore.Open(cfg, etcdstore.Options{})
				must(b, err)
				b.Cleanup(func() { must(b, s.Close()) })
				stores[i] = s
			}
			connectAll(b, stores[0], stores[1])
		}
	})
}

func connectAll(b *testing.B, store, other presence.Store) {
	const nodes, idle = 10_000, 6 * time.Second
	b.StopTimer()
	defer b.StartTimer()
	counted := &link{Store: store}
	tracker := track(b, counted, presence.Options{})
	observer := tracker
	if other != nil {
		observer = track(b, other, presence.Options{})
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	cp := newControlPlane(tracker.Callbacks(nil), presence.ServerOptions(presence.Keepalive{})...)
	cp.start(b, l)
	defer cp.Stop()
	defer tracker.Close()
	var conns [100]*grpc.ClientConn
	for i := range conns {
		conns[i] = dial(b, l.Addr().String())
	}
	storetest.Eventually(b, func() string {
		if err := errors.Join(tracker.Err(), observer.Err()); err != nil {
			return err.Error()
		}
		return ""
	})
	ctx, cancel := context.WithTimeout(b.Context(), 2*time.Minute)
	defer cancel()

	b.StartTimer()
	start := time.Now()
	var clients errgroup.Group
	for i := range nodes {
		clients.Go(func() error {
			stream, resp, err := subscribe(ctx, conns[i%len(conns)], newNode(fmt.Sprint("node-", i), "Dataplane", ""))
			if err != nil {
				return err
			}
			return stream.Send(ack(resp))
		})
	}
	await := func(done func(presence.Node) bool) {
		seen := map[string]bool{}
		for e := range observer.Watch(ctx) {
			if e.Node.Status == online && done(e.Node) {
				if seen[e.Node.ID] = true; len(seen) == nodes {
					return
				}
			}
		}
		b.Fatalf("only %d nodes were seen", len(seen))
	}
	await(func(presence.Node) bool { return true })
	visible := time.Since(start)
	b.StopTimer()
	must(b, clients.Wait())

	await(func(n presence.Node) bool {
		types := n.Subscriptions[0].Types
		return len(types) == 1 && types[0].Acked.Info == "1"
	})
	counted.writes.Store(0)
	counted.renewals.Store(0)
	time.Sleep(idle)
	writes := counted.writes.Load()
	b.ReportMetric(visible.Seconds(), "s-until-visible")
	b.ReportMetric(float64(writes), "idle-writes")
	b.ReportMetric(float64(counted.renewals.Load())/idle.Seconds(), "idle-renewals/s")
	if visible > 5*time.Second || writes > 0 {
		b.Errorf("visible after %v, then %d idle writes; the targets are 5s and none", visible, writes)
	}
}
