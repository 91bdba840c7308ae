package presence_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/etcdtest"
	"github.com/hearth/hearth/presence/internal/pgtest"
	"github.com/hearth/hearth/presence/internal/testrig"
)

// BenchmarkConnect10000 opens 10,000 ADS streams at once on go-control-plane's
// server, over 100 loopback connections; each gets a response and ACKs it. The
// time runs until all are online, for a shared store as a second instance sees
// them. Then it counts the calls on the store while the nodes are idle.
func BenchmarkConnect10000(b *testing.B) {
	var onEtcd time.Duration
	b.Run("bbolt", func(b *testing.B) {
		for b.Loop() {
			connectAll(b, openBolt(b), nil)
		}
	})
	for _, shared := range []struct {
		name  string
		start func(*testing.B) spec
	}{
		{"etcd", func(b *testing.B) spec { return spec{Etcd: etcdtest.Start(b, "--unsafe-no-fsync=false").Endpoint} }},
		{"postgres", func(b *testing.B) spec { return spec{Postgres: pgtest.Start(b, "fsync=on").DSN} }},
	} {
		b.Run(shared.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				spec := shared.start(b)
				var stores [2]presence.Store
				for i := range stores {
					s, err := spec.open()
					must(b, err)
					b.Cleanup(func() { must(b, s.Close()) })
					stores[i] = s
				}
				took := connectAll(b, stores[0], stores[1])
				if shared.name == "etcd" {
					onEtcd = took
				} else if onEtcd > 0 {
					ratio := float64(took) / float64(onEtcd)
					b.ReportMetric(ratio, "times-etcd")
					if ratio > 3 {
						b.Errorf("it took %.1f times as long as on etcd; the target is 3", ratio)
					}
				}
			}
		})
	}
}

// BenchmarkIdlePostgres measures what one instance makes the database do each
// second while its nodes are idle: statements, and pages of tables and indexes
// that they touch.
func BenchmarkIdlePostgres(b *testing.B) {
	const idle = 10 * time.Second
	for _, nodes := range []int{100, 10_000, 50_000} {
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			pg := pgtest.Start(b, "shared_preload_libraries=pg_stat_statements")
			pg.SQL(b, "CREATE EXTENSION pg_stat_statements")
			tracker := spec{Postgres: pg.DSN}.track(b)
			for i := range nodes {
				connect(b, tracker, newNode(fmt.Sprint("node-", i), "Dataplane", ""))
			}
			testrig.Eventually(b, func() string {
				if n, _ := tracker.Get(fmt.Sprint("node-", nodes-1)); n.Status != online {
					return "the nodes are not online"
				}
				return ""
			})
			for b.Loop() {
				pg.SQL(b, "SELECT pg_stat_statements_reset()")
				time.Sleep(idle)
				var statements, pages float64
				_, err := fmt.Sscan(pg.SQL(b, "SELECT sum(calls), sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements WHERE query LIKE '%hearth_presence%'"), &statements, &pages)
				must(b, err)
				b.ReportMetric(statements/idle.Seconds(), "statements/s")
				b.ReportMetric(pages/idle.Seconds(), "pages/s")
			}
		})
	}
}

func connectAll(b *testing.B, store, other presence.Store) time.Duration {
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
	testrig.Eventually(b, func() string {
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
				seen[e.Node.ID] = true
				if len(seen) == nodes {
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
	return visible
}
