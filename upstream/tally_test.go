package upstream

import (
	"cmp"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestOnlyFastPicksFromSeveralProcessorsMakeLanes(t *testing.T) {
	for _, c := range []struct {
		name     string
		lanes    []lane // of the processor at each look
		gap      time.Duration
		policy   string
		admitted bool // the picks at the looks are carried, and no others come between them
		want     bool
	}{
		{name: "two processors", lanes: []lane{1, 2, 1}, gap: lookWithin - 1, want: true},
		{name: "calm again", lanes: []lane{1, 2, 1, 1, 1}, want: true},
		{name: "not for long", lanes: []lane{1, 2}},
		{name: "slowly", lanes: []lane{1, 2, 1, 2, 1, 2}, gap: lookWithin},
		{name: "one goroutine that moves now and then", lanes: []lane{1, 1, 2, 2, 1, 1, 2, 1, 1}},
		{name: "least request", lanes: []lane{1, 2, 1, 2, 1, 2}, policy: "LEAST_REQUEST"},
		{name: "carried picks at one count", lanes: []lane{1, 2, 1, 2, 1, 2}, admitted: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				r := newRig(t, ManagerOptions{})
				web := r.serveFleet("web", 1, "lb_policy: "+cmp.Or(c.policy, "ROUND_ROBIN"))
				var p Pick
				for i, l := range c.lanes {
					for n := 1; n < lookEvery && (i == 0 || !c.admitted); n++ {
						p, _ = web.Pick(Hint{})
						p.Done(Result{})
						synctest.Wait()
					}
					time.Sleep(c.gap)
					r.processors.held = sync.Pool{New: func() any { return &l }}
					p, _ = web.Pick(Hint{})
					if !c.admitted {
						p.Done(Result{})
						continue
					}
					admitted, err := p.Admit(Hint{})
					must(t, err)
					admitted.Done(Result{})
				}
				wantEqual(t, "the host has lanes", p.Host().lanes() != nil, c.want)
				p, _ = web.Pick(Hint{})
				wantEqual(t, "a pick counts in a lane", p.place.lane != 0, c.want)
			})
		})
	}
}

func TestProcessorsAreDealtEveryLane(t *testing.T) {
	var p processors
	seen := map[lane]bool{}
	for range laneCount {
		seen[p.lane()] = true
		p.held = sync.Pool{}
	}
	for l := lane(1); l <= laneCount; l++ {
		wantEqual(t, fmt.Sprint("lane ", l), seen[l], true)
	}
}

// crowd gives the only host of a cluster its lanes, and picks until a pick counts in one. It returns how many picks it ended.
func crowd(t *testing.T, r rig, c *Cluster) (ended uint64) {
	t.Helper()
	for ended < 2*lookEvery {
		p, err := c.Pick(Hint{})
		must(t, err)
		ensure(&p.Host().usage().crowding.lanes, zero[lanes])
		p.Done(Result{})
		r.loop.Do(func() {}) // the first pick opens the shortcut there
		if ended++; p.place.lane != 0 {
			return ended
		}
	}
	t.Fatal("no pick counts in a lane")
	return 0
}

func TestPicksInLanesCountAsAnyOther(t *testing.T) {
	const workers, each = 4, 500
	r := newRig(t, ManagerOptions{ReportsLoad: true})
	c := r.serveFleet("web", 1)
	early, err := c.Pick(Hint{})
	must(t, err)
	host, total := early.Host(), crowd(t, r, c)

	open := make(chan Pick, workers*each)
	var g sync.WaitGroup
	for range workers {
		g.Go(func() {
			for range each {
				p, _ := c.Pick(Hint{})
				open <- p
			}
		})
	}
	g.Wait()
	close(open)
	wantEqual(t, "active requests", host.ActiveRequests(), workers*each+1)
	r.wantStats("web", counts{"upstream_rq_active": workers*each + 1, "upstream_rq_total": total})

	admitted, err := (<-open).Admit(Hint{})
	must(t, err)
	wantEqual(t, "active requests with one admitted", host.ActiveRequests(), workers*each+1)
	admitted.Done(Result{})
	early.Done(Result{})
	twice := <-open
	twice.Done(Result{Status: 503})
	wantEqual(t, "busy with picks in lanes alone", c.serving.Load().busy(), true)
	for range workers {
		g.Go(func() {
			for p := range open {
				p.Done(Result{})
			}
		})
	}
	g.Wait()
	twice.Done(Result{})
	total += workers*each + 2
	wantEqual(t, "active requests at the end", host.ActiveRequests(), 0)
	r.wantStats("web", counts{"upstream_rq_active": 0, "upstream_rq_total": total})

	r.loop.Do(func() { _ = c.serving.Load().Assign(fleet(1, 1)) })
	r.wantStats("web", counts{"upstream_rq_total": total})
	load := loads{r.Manager}.Loads(func(string) bool { return true })[0].Hosts[0].Totals
	wantEqual(t, "load of the host that left", [3]uint64{load.Issued, load.Succeeded, load.Failed}, [3]uint64{total, total - 1, 1})
}

func TestPickInALaneAllocatesNothing(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	c := r.serveFleet("web", 1)
	crowd(t, r, c)
	wantEqual(t, "allocations", testing.AllocsPerRun(1000, func() {
		p, _ := c.Pick(Hint{})
		p.Done(Result{})
	}), 0)
}

func TestLeastRequestSeesLanesAndFillsNone(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	host := static(at("10.0.0.1"))
	r.serve("web", host)
	c := r.Cluster("web")
	crowd(t, r, c)
	held, err := c.Pick(Hint{})
	must(t, err)
	r.serve("web", host, "lb_policy: LEAST_REQUEST")
	for range 2 * lookEvery {
		p, err := c.Pick(Hint{})
		must(t, err)
		if p.place.lane != 0 || p.Host().ActiveRequests() != 2 {
			t.Fatalf("a pick in lane %d, with %d active requests; want none and 2", p.place.lane, p.Host().ActiveRequests())
		}
		p.Done(Result{})
		r.loop.Do(func() {})
	}
	held.Done(Result{})
	wantEqual(t, "active requests", held.Host().ActiveRequests(), 0)
}
