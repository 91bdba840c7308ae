package upstream

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/test/bubble"
)

const a, b, c = "10.0.0.1", "10.0.0.2", "10.0.0.3"

func TestHandleFollowsItsName(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	web := r.Cluster("web")
	_, err := web.Pick(Hint{})
	wantError(t, err, ErrUnknownCluster)

	r.serve("web", static(at(a)))
	warming := r.build("web", eds)
	r.assign(warming, hosts(at(c)))
	r.loop.Do(warming.Close)
	r.wantPicks("web", a)
	last := r.serve("web", static(at(b)))
	r.wantPicks("web", b)
	r.wantStats("web", counts{"upstream_rq_total": 400, "upstream_rq_active": 0, "membership_total": 1})

	r.loop.Do(last.Close)
	r.assign(warming, hosts(at(c)))
	r.loop.Do(warming.Activate)
	_, err = web.Pick(Hint{})
	wantError(t, err, ErrUnknownCluster)
	runtime.GC()
	r.serve("web", "alt_stat_name: other", static(at(c)))
	if !web.Exists() || web != r.Cluster("web") {
		t.Error("the handle lost its name")
	}
	r.wantStats("other", counts{"upstream_rq_total": 0})
}

func TestUnknownNamesDoNotLeak(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	for i := range 20_000 {
		if r.Cluster(fmt.Sprint("ghost", i)); i%1000 == 0 {
			runtime.GC()
		}
	}
	if n := len(r.absent); n > 4000 {
		t.Errorf("%d names are kept", n)
	}
}

func TestHostsKeepTheirIdentity(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", eds)
	r.assign(v, hosts(at(a), at(b), at(a, "load_balancing_weight: 9")))
	before := r.Cluster("web").Hosts()
	if len(before) != 2 || before[0].Weight != 1 {
		t.Fatalf("of duplicates the first must win: %v", before)
	}
	r.wantPicks("web", a, b)

	moved := groups(group("", at(c)), group("priority: 1, locality: {zone: west}", at(a, "load_balancing_weight: 2, health_status: DEGRADED")))
	r.assign(v, moved)
	want := HostStatus{Host: before[0].Host, Health: Degraded, Priority: 1, Weight: 2, Zone: "west"}
	if got := r.Cluster("web").Hosts(); len(got) != 2 || got[1] != want {
		t.Errorf("got %v, want %v second", got, want)
	}
	wantEqual(t, "counters of the host that stayed", hostStats(r.status(v).GetHostStatuses()[1]), counts{"rq_total": 100})

	updates := v.balanced().balancer.Version()
	r.assign(v, moved)
	wantEqual(t, "balancer updates", v.balanced().balancer.Version(), updates)
	r.assign(v)
	r.wantPicks("web")
	r.wantStats("web", counts{"membership_change": 3, "update_no_rebuild": 1, "update_empty": 1, "upstream_cx_none_healthy": 200, "upstream_rq_total": 200})
}

func TestShortWayKeepsTheOrderAndEnds(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		v, web := r.serve("web", eds), r.Cluster("web")
		r.assign(v, hosts(at(a), at(b), at(c)))
		var order []string
		for i := range 12 {
			hint := Hint{}
			if i%4 == 0 {
				hint.Avoid = new(Avoid)
			}
			p, err := web.Pick(hint)
			must(t, err)
			order = append(order, ipOf(p.Host()))
			pass(0)
		}
		wantEqual(t, "short way open", web.shortcut.Load() != nil, true)
		wantEqual(t, "order", order[3:], order[:9])
		r.assign(v, hosts(at(a), at(b), at(c)), "policy: {drop_overloads: [{category: all, drop_percentage: {numerator: 100}}]}")
		_, err := web.Pick(Hint{})
		wantError(t, err, ErrDropped)
		r.assign(v, hosts(at(a), at(b)))
		r.loop.Do(v.Close)
		_, err = web.Pick(Hint{})
		wantError(t, err, ErrUnknownCluster)
	})
}

func TestDropOverloads(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.assign(r.serve("web", eds), hosts(at(a)), "policy: {drop_overloads: [{category: lb, drop_percentage: {numerator: 30}}]}")
	var dropped uint64
	for range 10_000 {
		if p, err := r.Cluster("web").Pick(Hint{}); errors.Is(err, ErrDropped) {
			dropped++
		} else {
			p.Done(Result{})
		}
	}
	if dropped < 2700 || dropped > 3300 {
		t.Errorf("dropped %d of 10000, want 30%%", dropped)
	}
	load := loads{r.Manager}.Loads(func(string) bool { return true })[0]
	if load.Dropped != dropped || load.DropCategory != "lb" || load.Hosts[0].Totals.Succeeded != 10_000-dropped {
		t.Errorf("load is %+v after %d drops", load, dropped)
	}
}

func TestHints(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	label := func(version string) string {
		return "metadata: {filter_metadata: {envoy.lb: {version: " + version + "}}}"
	}
	r.assign(r.serve("web", eds, "lb_subset_config: {fallback_policy: ANY_ENDPOINT, subset_selectors: [{keys: [version]}]}"),
		groups(group("", at(a, label("v1")), at(b, label("v2"))), group("priority: 1", at(c))))
	v2 := &structpb.Struct{Fields: map[string]*structpb.Value{"version": structpb.NewStringValue("v2")}}
	isV2 := func(h *Host) bool { return h.Metadata("envoy.lb").GetFields()["version"].GetStringValue() == "v2" }
	for want, hint := range map[string]Hint{
		a: {Avoid: &Avoid{Host: isV2, Repicks: 1}},
		b: {Subset: NewSubset(v2)},
		c: {Avoid: &Avoid{Priorities: []uint32{0}}},
	} {
		for range 10 {
			p, err := r.Cluster("web").Pick(hint)
			must(t, err)
			wantEqual(t, "host", p.Host().Addr().String(), want+":80")
			wantEqual(t, "at priority 1", p.Priority() == 1, want == c)
			p.Done(Result{})
		}
	}
}

func TestBoundedLoadSpills(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("web", "lb_policy: MAGLEV, common_lb_config: {consistent_hashing_lb_config: {hash_balance_factor: 150}}", static(at(a), at(b)))
	most := int64(0)
	for range 100 {
		p, err := r.Cluster("web").Pick(Hint{Hash: 7, HasHash: true})
		must(t, err)
		most = max(most, p.Host().ActiveRequests())
	}
	if most < 70 || most > 77 {
		t.Errorf("the key's host has %d of 100 requests, want 1.5 times its half", most)
	}
}

func TestZoneAwareRoutingFollowsTheLocalCluster(t *testing.T) {
	r := newRig(t, ManagerOptions{LocalCluster: "self", Locality: &corev3.Locality{Zone: "east"}})
	both := groups(group("locality: {zone: east}", at(a)), group("locality: {zone: west}", at(b)))
	r.assign(r.serve("web", eds, "common_lb_config: {zone_aware_lb_config: {min_cluster_size: 2}}"), both)
	r.wantPicks("web", a, b)
	self := r.serve("self", eds)
	r.assign(self, both)
	r.wantPicks("web", a)
	r.loop.Do(self.Close)
	r.wantPicks("web", a, b)
}

func TestWatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, ManagerOptions{})
		ctx, cancel := context.WithCancel(t.Context())
		seen := make(chan int)
		go func() {
			defer close(seen)
			for list := range r.Cluster("all").Watch(ctx) {
				seen <- len(list)
			}
		}()
		wantEqual(t, "hosts of an unknown cluster", <-seen, 0)
		v := r.serve("web", eds)
		r.serve("all", aggregateOf("web, all, web"))
		wantEqual(t, "hosts of an empty member", <-seen, 0)
		r.assign(v, hosts(at(a)))
		synctest.Wait()
		r.assign(v, hosts(at(a), at(b))) // the watcher is blocked, and delays nothing
		r.assign(v, hosts(at(a), at(b), at(c)))
		wantEqual(t, "hosts before and after the stall", []int{<-seen, <-seen}, []int{2, 6})
		r.loop.Do(v.Close)
		wantEqual(t, "hosts after removal", <-seen, 0)
		cancel()
		if _, more := <-seen; more {
			t.Error("the watch outlived its context")
		}
	})
}

func TestStaticClusterKeepsRepeatedAddresses(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	stage := func(name string) string { return "metadata: {filter_metadata: {envoy.lb: {stage: " + name + "}}}" }
	r.serve("web", static(at(a, stage("prod")), at(b, stage("prod")), at(a, stage("canary"))),
		"lb_subset_config: {fallback_policy: DEFAULT_SUBSET, default_subset: {stage: canary}, subset_selectors: [{keys: [stage]}]}")
	r.wantPicks("web", a)
	r.wantStats("web", counts{"membership_total": 3})
}
