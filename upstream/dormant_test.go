package upstream

import (
	"sync"
	"testing"
	"time"
)

// A cluster that nobody has used must show the same as one that has had its hosts all along.
func TestDormancyDoesNotShow(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	idle, used := r.serve("idle", eds), r.serve("used", eds)
	for _, step := range []string{
		hosts(),
		hosts(at(a), at(b, "health_status: DEGRADED, load_balancing_weight: 7")),
		hosts(at(b), at(a, "health_status: DRAINING")),
		hosts(at(b), at(a, "health_status: DRAINING")),
		hosts(at(b), at(c, "health_status: UNHEALTHY")),
		hosts(at(c)),
	} {
		r.assign(idle, step)
		r.assign(used, step)
		r.Cluster("used").Hosts()
		for _, name := range []string{
			"membership_total", "membership_healthy", "membership_degraded", "membership_excluded", "max_host_weight",
			"membership_change", "update_empty", "update_no_rebuild",
		} {
			wantEqual(t, name+" after "+step, r.stat("idle", name), r.stat("used", name))
		}
		peeked, made := r.Peek("idle"), r.Cluster("used").Hosts()
		wantEqual(t, "hosts peeked at after "+step, len(peeked), len(made))
		for i := range min(len(peeked), len(made)) {
			wantEqual(t, "an address after "+step, ipOf(peeked[i].Host), ipOf(made[i].Host))
			wantEqual(t, "health after "+step, peeked[i].Health, made[i].Health)
			wantEqual(t, "having no time of change after "+step, peeked[i].Host.Since().IsZero(), made[i].Host.Since().IsZero())
		}
		got, want := r.status(idle).GetHostStatuses(), r.status(used).GetHostStatuses()
		wantEqual(t, "hosts after "+step, len(got), len(want))
		for i := range min(len(got), len(want)) {
			wantEqual(t, "a host after "+step, got[i].String(), want[i].String())
		}
	}
	wantEqual(t, "idle has hosts", idle.balanced().listed.Load() != nil, false)
	r.wantPicks("idle", c)
}

func TestDormantHostKnowsSinceWhen(t *testing.T) {
	const down = "health_status: UNHEALTHY"
	r := newRig(t, ManagerOptions{})
	times := func(list []HostStatus) map[string]time.Time {
		all := map[string]time.Time{}
		for _, h := range list {
			all[ipOf(h.Host)] = h.Host.Since()
		}
		return all
	}
	v := r.serve("idle", eds)
	r.assign(v, hosts(at(a), at(b), at(c)))
	began := time.Now()
	r.assign(v, hosts(at(a, down), at(b), at(c)))
	between := time.Now()
	last := hosts(at(c), at(b, down), at(a, down))
	r.assign(v, last)
	want := times(r.Peek("idle"))
	wantEqual(t, "the first change keeps its time", !want[a].Before(began) && !want[a].After(between), true)
	wantEqual(t, "the second has its own", want[b].Before(between), false)
	wantEqual(t, "a host that never changed has none", want[c].IsZero(), true)

	next := r.build("idle", eds, "connect_timeout: 7s")
	r.assign(next, last)
	r.loop.Do(func() {
		next.Activate()
		v.Close()
	})
	wantEqual(t, "it has hosts", next.balanced().listed.Load() != nil, false)
	got := times(r.Cluster("idle").Hosts())
	for ip, since := range want {
		wantEqual(t, "the time of "+ip+" after an update and the first use", got[ip].Equal(since), true)
	}
}

func TestWakingRacesWithUpdates(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	for range 100 {
		v := r.serve("web", eds)
		r.assign(v, hosts(at(a), at(b)))
		var wg sync.WaitGroup
		var before []HostStatus
		wg.Go(func() { before = r.Cluster("web").Hosts() })
		wg.Go(func() {
			p, err := r.Cluster("web").Pick(Hint{})
			if err != nil {
				t.Error(err)
				return
			}
			p.Done(Result{})
		})
		r.assign(v, hosts(at(a), at(c)))
		wg.Wait()
		wantEqual(t, "the host that stays is the same", before[0].Host == r.Cluster("web").Hosts()[0].Host, true)
		r.wantPicks("web", a, c)
		r.loop.Do(v.Close)
	}
}
