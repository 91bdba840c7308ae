package xds_test

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/xds"
)

func TestSeveralWatchesOfOneName(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		first := watch(t, c, eds, rawOptions{Names: list{"a", "b"}})
		p.send(eds, "a=1")
		equal(t, "synced without b", first.isSynced(), false)
		p.heard()
		second := watch(t, c, eds, rawOptions{Names: list{"a"}})
		second.saw("first a=1")
		equal(t, "the second is synced", second.isSynced(), true)
		first.Unsubscribe("a")
		p.expect()
		p.send(eds, "a=2", "b=1")
		first.saw("first a=1", "b=1")
		second.saw("a=2")
		equal(t, "synced", first.isSynced(), true)
	})
}

func TestRemovalOfAnAwaitedName(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		w := watch(t, c, eds, rawOptions{Names: list{"a"}})
		p.send(eds, "-a", "-unwanted")
		w.saw("first -a")
		equal(t, "synced", w.isSynced(), true)
		watch(t, c, eds, rawOptions{Names: list{"a"}}).saw("first -a")
	})
}

func TestInitialVersions(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		w := watch(t, c, cds, rawOptions{Wildcard: true, InitialVersions: versions{"kept": "1", "gone": "1"}})
		p.expect(request{Type: cds, Held: versions{"kept": "1", "gone": "1"}})
		if !p.delta {
			p.send(cds, "kept=1")
			w.saw("first -gone kept=1")
			return
		}
		p.send(cds, "-gone")
		w.saw("first -gone")
		// The client has never had the bytes of kept, so a second watch needs the server to send them.
		p.heard()
		late := watch(t, c, cds, rawOptions{Names: list{"kept"}})
		pass(time.Second)
		p.expect(request{Type: cds, Names: list{"kept", "*"}, Held: versions{"kept": ""}})
		p.send(cds, "kept=1")
		late.saw("first kept=1")
	})
}

func TestSlowCallbackCoalescesAndEachNonceIsAnswered(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		w.during(func() error { time.Sleep(time.Minute); return nil })
		p.heard()
		p.send(cds, "a=1")
		p.send(cds, "a=2", "b=bad")
		p.send(cds, "-a", "c=1")
		p.expect()
		pass(2 * time.Minute)
		w.saw("first a=1", "-a b=bad c=1")
		p.expect(request{Type: cds, Nonce: "n1"}, request{Type: cds, Nonce: "n2", Error: "b: is bad"}, request{Type: cds, Nonce: "n3"})
	})
}

func TestWhatIsQueuedIsClaimed(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		w.during(func() error { time.Sleep(time.Minute); return nil })
		p.send(cds, "a=2", "b=1")
		p.restart()
		p.expect(request{Type: cds, Held: versions{"a": "", "b": ""}})
	})
}

func TestOrderedWatches(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		clusters := watch(t, c, cds, rawOptions{Wildcard: true, Ordered: true})
		routes := watch(t, c, rds, rawOptions{Names: list{"r"}, Ordered: true})
		free := watch(t, c, eds, rawOptions{Names: list{"e"}})
		for _, w := range []*watcher{clusters, routes} {
			w.during(func() error { time.Sleep(100 * time.Millisecond); return nil })
		}
		p.send(cds, "old=1")
		p.send(cds, "old=1", "new=1")
		p.send(rds, "r=new")
		p.send(cds, "-old", "new=1")
		p.send(eds, "e=1")
		free.saw("first e=1")
		pass(150 * time.Millisecond)
		clusters.saw("first old=1", "new=1 old")
		routes.saw()
		pass(100 * time.Millisecond)
		routes.saw("first r=new")
		clusters.saw()
		pass(time.Second)
		clusters.saw("-old new")

		clusters.during(func() error { time.Sleep(time.Hour); return nil })
		p.send(cds, "new=2")
		p.send(rds, "r=2")
		pass(999 * time.Millisecond)
		routes.saw()
		pass(time.Millisecond)
		routes.saw("r=2")
	})
}

func TestPanicRejectsTheUpdate(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{BackoffBase: time.Millisecond}) // so that the new stream comes before the update is offered again
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "old=1")
		w.during(func() error { panic("oh no") })
		p.send(cds, "-old", "a=1")
		contains(t, p.last().Error, "panic: oh no")
		w.during(nil)
		// The watch may still hold old, so its removal must come again.
		p.restart()
		p.expect(request{Type: cds, Held: versions{"old": ""}})
		p.send(cds, "-old", "a=1")
		w.saw("first old=1", "-old a=1", "-old a=1")
	})
}

func TestRejectLater(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), lds, rawOptions{Wildcard: true})
		p.send(lds, "a=1", "b=1")
		p.heard()
		w.Reject("a", &xds.ResourceError{Name: "a", Err: errors.New("port in use"), Final: true})
		p.expect(request{Type: lds, Nonce: "n1", Error: "a: port in use"})
		p.restart()
		p.expect(request{Type: lds, Held: versions{"a": "", "b": "1"}})
		p.send(lds, "a=1", "b=1")
		w.saw("first a=1 b=1", "a=1 b")
	})
}

func TestTypedWatch(t *testing.T) {
	variant(t, false, func(t *testing.T, p *plane) {
		var named atomic.Int32
		got, refused := make(chan string, 1000), make(chan error, 10)
		must(xds.Watch(p.client(xds.Options{}), xds.WatchOptions[*clusterv3.Cluster]{
			Wildcard: true, OnError: func(err error) { refused <- err },
			Name: func(c *clusterv3.Cluster) string { named.Add(1); return c.GetAltStatName() + "/" + c.GetName() },
		}, func(u xds.Update[*clusterv3.Cluster]) error {
			for _, r := range u.Changed {
				got <- fmt.Sprint(r.Name, " ", r.Version, " ", r.Value.GetName())
			}
			return nil
		}))
		invalid := res(cds, "x")
		invalid.Resource.Value = must(proto.Marshal(&clusterv3.Cluster{Name: "x", AltStatName: "ns", ConnectTimeout: durationpb.New(-1)}))
		all := append(many(200), invalid)
		p.push(cds, nil, all...)
		contains(t, p.last().Error, "ns/x", "ConnectTimeout")
		contains(t, (<-refused).Error(), "ns/x")
		equal(t, "decoded", len(got), 200)
		equal(t, "the first", <-got, "1/c0 v1 c0")
		p.push(cds, nil, all...)
		equal(t, "calls of Name", named.Load(), 201)
	})
}

func TestGate(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		var holds atomic.Int32
		start := make(chan struct{})
		c := p.client(xds.Options{Start: start, Gate: func(_ string, timeout time.Duration) func() {
			equal(t, "the timeout", timeout, time.Minute)
			holds.Add(1)
			return func() { holds.Add(-1) }
		}})
		synced := watch(t, c, cds, rawOptions{Wildcard: true, HoldReady: time.Minute})
		cancelled := watch(t, c, lds, rawOptions{Wildcard: true, HoldReady: time.Minute})
		watch(t, c, rds, rawOptions{Wildcard: true})
		equal(t, "streams before the start", p.opened(), 0)
		equal(t, "holds", holds.Load(), 2)
		close(start)
		p.send(cds)
		equal(t, "holds", holds.Load(), 1)
		synced.Cancel()
		cancelled.Cancel()
		equal(t, "holds", holds.Load(), 0)
	})
}

func TestMisuse(t *testing.T) {
	variant(t, false, func(t *testing.T, p *plane) {
		c, accept := p.client(xds.Options{}), func(xds.Update[[]byte]) error { return nil }
		fails := func(_ *xds.Subscription, err error) string { return fmt.Sprint(err) }
		contains(t, fails(xds.WatchRaw(nil, cds, rawOptions{}, accept)), "ads_config")
		contains(t, fails(xds.WatchRaw(c, "Cluster", rawOptions{}, accept)), "type URL")
		contains(t, fails(xds.WatchRaw(c, cds, rawOptions{Names: list{"*"}}, accept)), "a name must be")
		contains(t, fails(xds.Watch(c, xds.WatchOptions[*dynamicpb.Message]{}, func(xds.Update[*dynamicpb.Message]) error { return nil })), "generated")
		w := watch(t, c, eds, rawOptions{})
		w.Subscribe("\xff", "a")
		p.expect(request{Type: eds, Names: list{"a"}})
		equal(t, "errors", len(w.errors()), 1)
		w.saw()
		c.Close()
		w.Subscribe("b")
		_, err := xds.WatchRaw(c, cds, rawOptions{}, accept)
		equal(t, "is ErrClosed", errors.Is(err, xds.ErrClosed), true)
	})
}

func TestLinksNoClusterOrListenerCode(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Skip("needs the go command:", err)
	}
	heavy := regexp.MustCompile(`(?m)^.*(etcd|envoy/config/(cluster|listener)/|hearth/(upstream|server|proxy|[cel]ds)$).*`)
	equal(t, "dependencies", heavy.FindAllString(string(deps), -1), nil)
}

func TestNamedWatchHearsOnlyOfItsNames(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		a, b := watch(t, c, eds, rawOptions{Names: list{"a"}}), watch(t, c, eds, rawOptions{Names: list{"b"}})
		p.send(eds, "a=1")
		p.send(eds)
		equal(t, "the last answer", p.last().Nonce, "n2")
		a.saw("first a=1")
		b.saw()
		p.send(eds, "b=1")
		a.saw()
		b.saw("first b=1")
	})
}

// Some servers send nothing more of a type until its last response is answered.
func TestStuckCallbackDoesNotStarveOtherWatches(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c, resume := p.client(xds.Options{}), make(chan struct{})
		stuck, other := watch(t, c, cds, rawOptions{Wildcard: true}), watch(t, c, cds, rawOptions{Wildcard: true})
		stuck.during(func() error { <-resume; return &xds.ResourceError{Name: "a", Err: errors.New("no room"), Final: true} })
		release := sync.OnceFunc(func() { close(resume) })
		defer release()
		p.heard()
		p.send(cds, "a=1")
		pass(4 * time.Second)
		p.expect()
		pass(time.Second)
		p.expect(request{Type: cds, Version: "v1", Nonce: "n1"})
		p.send(cds, "a=2")
		p.expect(request{Type: cds, Version: "v2", Nonce: "n2"})
		other.saw("first a=1", "a=2")

		release()
		pass(time.Second)
		equal(t, "the late answer", p.last(), request{Type: cds, Nonce: "n2", Error: "a: no room", Node: true})
		stuck.saw("first a=1", "a=2")
	})
}

func TestSyncedCountsWhatTheClientRejects(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), eds, rawOptions{Names: list{"a"}})
		p.push(eds, nil, res(cds, "a=1"))
		contains(t, p.last().Error, "a: has type")
		equal(t, "synced", w.isSynced(), true)
	})
}
