package presence_test

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/etcdtest"
	"github.com/hearth/hearth/presence/internal/pgtest"
	"github.com/hearth/hearth/presence/internal/testrig"
)

func TestEndOfASessionIsDoubted(t *testing.T) {
	type rig struct {
		owner, reader *link
		a, b          *presence.Tracker
	}
	crash := func(t *testing.T, r rig) {
		r.owner.refuse.Store(true)
		r.owner.expire(t)
	}
	// Each cause is followed by a pause that would outlast the grace of a steady store.
	survives := func(cause func(rig)) func(*testing.T, rig) {
		return func(t *testing.T, r rig) {
			stop := watchFor(t, r.b, offline)
			cause(r)
			crash(t, r)
			time.Sleep(8 * time.Second)
			r.owner.refuse.Store(false)
			wantStatuses(t, r.b, statuses{"dp": online})
			wantHistory(t, r.b, "dp", "a:")
			stop()

			cause(r)
			crash(t, r)
			time.Sleep(9 * time.Second)
			wantStatuses(t, r.b, statuses{"dp": offline})
		}
	}
	for name, test := range map[string]func(*testing.T, rig){
		"for a moment on a steady store": func(t *testing.T, r rig) {
			crash(t, r)
			time.Sleep(time.Second)
			if n, _ := r.b.Get("dp"); n.Status != unknown {
				t.Errorf("dp is %s", n.Status)
			}
			time.Sleep(1800 * time.Millisecond)
			if n, _ := r.b.Get("dp"); n.Status != offline {
				t.Errorf("dp is %s", n.Status)
			}
		},
		"by an instance that starts after it": func(t *testing.T, r rig) {
			crash(t, r)
			late := track(t, leased(r.reader.Store), presence.Options{})
			watchFor(t, late, offline)
			time.Sleep(time.Second)
			r.owner.refuse.Store(false)
			wantStatuses(t, late, statuses{"dp": online})
		},
		"for as long as its owner is registering again": func(t *testing.T, r rig) {
			want := statuses{"dp": online}
			for i := range 2500 {
				connect(t, r.a, newNode(fmt.Sprint(i), "", ""))
				want[fmt.Sprint(i)] = online
			}
			settle()
			watchFor(t, r.b, offline)
			r.owner.expire(t)
			synctest.Wait()
			r.owner.slow.Store(true)
			time.Sleep(6 * time.Second)
			wantStatuses(t, r.b, want)
			r.owner.slow.Store(false)
		},
		"for a lease after a stall": survives(func(r rig) {
			r.reader.deaf.Store(true)
			time.Sleep(2500 * time.Millisecond) // the view does not even expire
			r.reader.deaf.Store(false)
		}),
		"for a lease after the store was unsteady": survives(func(r rig) {
			r.reader.unsteady.Store(true)
			time.Sleep(time.Second)
			r.reader.unsteady.Store(false)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				store := openBolt(t)
				r := rig{owner: leased(store), reader: leased(store)}
				r.a, r.b = track(t, r.owner, presence.Options{Instance: "a"}), track(t, r.reader, presence.Options{})
				connect(t, r.a, newNode("dp", "", ""))
				wantStatuses(t, r.b, statuses{"dp": online})
				test(t, r)
			})
		})
	}
}

func TestNodeIsNotOfflineWhereItsStreamAwaitsTheStore(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t)}
		tracker := track(t, store, presence.Options{})
		connect(t, tracker, newNode("dp", "", ""))()
		wantStatuses(t, tracker, statuses{"dp": offline})
		store.hang.Store(true)
		connect(t, tracker, newNode("dp", "", ""))
		wantStatuses(t, tracker, statuses{"dp": unknown})
		store.hang.Store(false)
		settle()
		wantStatuses(t, tracker, statuses{"dp": online})
	})
}

// A store that freezes for longer than its sessions last ends them when it
// wakes. HEARTH_FREEZES sets the number of rounds, as "make freezes" does.
func TestConnectedNodesAreNeverOfflineUnderAFrozenStore(t *testing.T) {
	long(t)
	rounds := 3
	if n, err := strconv.Atoi(os.Getenv("HEARTH_FREEZES")); err == nil {
		rounds = n
	}
	play := func(t *testing.T, s spec, freeze func() (thaw func())) {
		trackers, want := []*presence.Tracker{s.track(t), s.track(t), s.track(t)}, statuses{}
		for i := range 30 {
			connect(t, trackers[i%len(trackers)], newNode(fmt.Sprint(i), "", ""))
			want[fmt.Sprint(i)] = online
		}
		allOnline := func() {
			for _, tracker := range trackers {
				testrig.Eventually(t, func() string { return cmp.Diff(want, statusesOf(tracker.List())) })
			}
		}
		allOnline()
		for _, tracker := range trackers {
			watchFor(t, tracker, offline)
		}
		for round := range rounds {
			thaw := freeze()
			time.Sleep(8 * time.Second)
			thaw()
			time.Sleep(time.Duration(round%3) * time.Second)
		}
		allOnline()
	}
	testrig.Together(t, map[string]func(*testing.T){
		"etcd": func(t *testing.T) {
			members := etcdtest.StartCluster(t, 3)
			play(t, spec{Etcd: members[0].Endpoint + "," + members[1].Endpoint + "," + members[2].Endpoint}, func() func() {
				leader := members[leaderOf(t, members)]
				leader.Signal(syscall.SIGSTOP)
				return func() { leader.Signal(syscall.SIGCONT) }
			})
		},
		"postgres": func(t *testing.T) {
			pg := pgtest.Start(t)
			play(t, spec{Postgres: pg.DSN}, func() func() {
				pg.Freeze()
				return pg.Thaw
			})
		},
	})
}
