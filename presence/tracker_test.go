package presence_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

const (
	online  = presence.Online
	offline = presence.Offline
	unknown = presence.Unknown
)

func TestBadOptions(t *testing.T) {
	store := openBolt(t)
	for _, opts := range []presence.Options{{History: -1}, {Retention: -1}} {
		if _, err := presence.New(store, opts); err == nil {
			t.Errorf("New accepted %+v", opts)
		}
	}
	if _, err := presence.New(nil, presence.Options{}); err == nil {
		t.Error("New accepted no store")
	}
}

func TestLateCloseOfAnOldStreamChangesNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		a, b := track(t, store, presence.Options{Instance: "a"}), track(t, store, presence.Options{Instance: "b"})
		closeOld := connect(t, a, newNode("dp", "Old", ""))
		settle()
		closeNew := connect(t, b, newNode("dp", "New", ""))
		settle()
		closeOld()
		if n := wantHistory(t, a, "dp", "a:closed", "b:"); n.Status != online || n.Kind != "New" {
			t.Errorf("got %+v", n)
		}
		closeNew()
		wantStatuses(t, a, statuses{"dp": offline})
	})
}

func TestF25_ChildrenOfALostParentAreUnknown(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		toGlobal := &link{Store: store}
		global, zonal := track(t, toGlobal, presence.Options{}), track(t, store, presence.Options{})
		connect(t, zonal, newNode("ingress", "ZoneIngress", "east"))
		connect(t, zonal, newNode("dp1", "Dataplane", "ingress"))
		connect(t, zonal, newNode("dp2", "Dataplane", "east"))()
		lost := statuses{"ingress": unknown, "dp1": unknown, "dp2": offline}
		wantStatuses(t, zonal, lost) // the parent was never seen

		all := statuses{"east": online, "ingress": online, "dp1": online, "dp2": offline}
		lost["east"] = offline
		closeZone := connect(t, global, newNode("east", "Zone", ""))
		wantStatuses(t, zonal, all)
		closeZone()
		wantStatuses(t, zonal, lost)
		connect(t, global, newNode("east", "Zone", ""))
		wantStatuses(t, zonal, all)
		toGlobal.refuse.Store(true)
		toGlobal.expire(t)
		wantStatuses(t, zonal, lost)
	})
}

func TestParentsInACycle(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{})
		connect(t, tracker, newNode("self", "", "self"))
		connect(t, tracker, newNode("a", "", "b"))
		closeB := connect(t, tracker, newNode("b", "", "a"))
		wantStatuses(t, tracker, statuses{"self": online, "a": online, "b": online})
		closeB()
		wantStatuses(t, tracker, statuses{"self": online, "a": unknown, "b": offline})
	})
}

func stored(t *testing.T, s presence.Store) (count int) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_ = s.Watch(ctx, func(u presence.Update) {
		if u.Reset {
			count = len(u.Entries)
		}
		cancel()
	})
	return count
}

func TestHistoryIsBoundedAndKeepsOpenStreams(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		tracker := track(t, store, presence.Options{Instance: "cp", History: 2})
		connect(t, tracker, newNode("dp", "", ""))
		var last time.Time
		for range 20 {
			time.Sleep(100 * time.Millisecond)
			last = time.Now()
			connect(t, tracker, newNode("dp", "", ""))()
			if n, _ := tracker.Get("dp"); len(n.Subscriptions) > 3 {
				t.Fatalf("history: %q", history(n))
			}
		}
		n := wantHistory(t, tracker, "dp", "cp:", "cp:closed", "cp:closed")
		if count := stored(t, store); count != 3 || !n.Subscriptions[2].Started.Equal(last) {
			t.Errorf("%d records are stored, for %+v", count, n)
		}
	})
}

// No single process lives for as long as the retention.
func TestLongOfflineNodesArePrunedAcrossRestarts(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		var tracker *presence.Tracker
		run := func(minutes time.Duration, visitors ...string) {
			if tracker != nil {
				must(t, tracker.Close())
			}
			tracker = track(t, store, presence.Options{Retention: 8 * time.Minute})
			connect(t, tracker, newNode("stays", "", ""))
			for _, id := range visitors {
				connect(t, tracker, newNode(id, "", ""))()
			}
			time.Sleep(minutes*time.Minute + 10*time.Second)
		}
		run(3, "gone", "returns")
		run(4, "returns")
		wantStatuses(t, tracker, statuses{"stays": online, "gone": offline, "returns": offline})
		run(1)
		wantStatuses(t, tracker, statuses{"stays": online, "returns": offline})
		run(9)
		wantStatuses(t, tracker, statuses{"stays": online})
		if count := stored(t, store); count != 4 {
			t.Errorf("%d records are stored, want the 4 of the node that stays", count)
		}
	})
}

func TestIdleNodesCauseNoWrites(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t), trust: 2 * time.Second}
		tracker := track(t, store, presence.Options{})
		for i := range 5 {
			connect(t, tracker, newNode(fmt.Sprint(i), "", ""))
		}
		settle()
		store.writes.Store(0)
		store.renewals.Store(0)
		time.Sleep(time.Minute)
		if w, r := store.writes.Load(), store.renewals.Load(); w != 0 || r != 30 {
			t.Errorf("%d writes and %d renewals in an idle minute, want 0 and 30", w, r)
		}
	})
}

func TestInstanceRegistersAgainAfterLosingItsSession(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		cut := &link{Store: store}
		a, b := track(t, cut, presence.Options{Instance: "a"}), track(t, store, presence.Options{})
		connect(t, a, newNode("stays", "", ""))
		leave := connect(t, a, newNode("leaves", "", ""))
		settle()
		cut.refuse.Store(true)
		cut.expire(t)
		leave()
		wantStatuses(t, b, statuses{"stays": offline, "leaves": offline})
		cut.refuse.Store(false)
		wantStatuses(t, b, statuses{"stays": online, "leaves": offline})
		wantHistory(t, b, "stays", "a:")
		wantHistory(t, b, "leaves", "a:closed")

		cut.expire(t) // an idle instance notices too
		wantStatuses(t, b, statuses{"stays": online, "leaves": offline})
	})
}

func TestInstanceThatCannotWriteStopsRenewing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t), trust: time.Second}
		tracker := track(t, store, presence.Options{})
		leave := connect(t, tracker, newNode("dp", "", ""))
		settle()
		store.refuse.Store(true)
		leave()
		wantStatuses(t, tracker, statuses{"dp": unknown})
		store.renewals.Store(0)
		if settle(); store.renewals.Load() != 0 || !errors.Is(tracker.Err(), errDown) {
			t.Errorf("%d renewals; Err = %v", store.renewals.Load(), tracker.Err())
		}
		store.refuse.Store(false)
		wantStatuses(t, tracker, statuses{"dp": offline})
		if store.renewals.Load() == 0 || tracker.Err() != nil {
			t.Errorf("no recovery: %d renewals; Err = %v", store.renewals.Load(), tracker.Err())
		}
	})
}

func TestStoreDownFromTheStart(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t)}
		store.refuse.Store(true)
		tracker := track(t, store, presence.Options{})
		connect(t, tracker, newNode("dp", "", ""))
		wantStatuses(t, tracker, statuses{"dp": unknown})
		if n, ok := tracker.Get("other"); ok || n.Status != unknown {
			t.Errorf("Get = %+v, %v", n, ok)
		}
		store.refuse.Store(false)
		wantStatuses(t, tracker, statuses{"dp": online})
	})
}

func TestOutageBlocksNoCallbackAndKeepsABoundedBacklog(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t)}
		tracker := track(t, store, presence.Options{})
		leave := connect(t, tracker, newNode("known", "", ""))
		settle()
		store.hang.Store(true)
		for round := range 3 {
			start := time.Now()
			for i := range 5000 {
				connect(t, tracker, newNode(fmt.Sprint(round, "-", i), "", ""))()
			}
			if waited := time.Since(start); waited != 0 {
				t.Fatalf("the callbacks waited %v", waited)
			}
			time.Sleep(6 * time.Second)
		}
		leave() // with the backlog full, this end must still be kept
		connect(t, tracker, newNode("new", "", ""))
		store.hang.Store(false)
		time.Sleep(6 * time.Second)
		synctest.Wait()
		got := statusesOf(tracker.List())
		if got["known"] != offline || got["new"] != online || len(got) != 10_000+500+2 { // the backlog, and the batch being tried
			t.Errorf("known is %s and new is %s, among %d nodes", got["known"], got["new"], len(got))
		}
	})
}

func TestCloseEndsSubscriptions(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		a, b := track(t, store, presence.Options{Instance: "a"}), track(t, store, presence.Options{})
		leave := connect(t, a, newNode("dp", "", ""))
		must(t, a.Close())
		leave()
		connect(t, a, newNode("late", "", ""))
		wantStatuses(t, b, statuses{"dp": offline})
		wantHistory(t, b, "dp", "a:shutdown")
		if err := a.Err(); !errors.Is(err, presence.ErrClosed) {
			t.Errorf("Err = %v", err)
		}
	})
}

func TestCloseEndsTheSessionEvenIfWritesFail(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		full := &link{Store: store}
		tracker := track(t, full, presence.Options{})
		connect(t, tracker, newNode("dp", "", ""))
		settle()
		full.refuse.Store(true)
		if err := tracker.Close(); !errors.Is(err, errDown) {
			t.Errorf("Close = %v", err)
		}
		wantStatuses(t, track(t, store, presence.Options{}), statuses{"dp": offline})
	})
}

func TestCloseGivesUpOnAStuckStore(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t)}
		store.hang.Store(true)
		tracker := track(t, store, presence.Options{})
		connect(t, tracker, newNode("dp", "", ""))
		start := time.Now()
		if err := tracker.Close(); err == nil || time.Since(start) > 5*time.Second {
			t.Errorf("Close = %v after %v", err, time.Since(start))
		}
	})
}

// absent is a store that never lets anyone join.
type absent struct{ presence.Store }

func (absent) Join(ctx context.Context) (presence.Session, error) {
	<-ctx.Done()
	return presence.Session{}, ctx.Err()
}

func TestCloseWithNothingToStoreDoesNotWait(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, absent{openBolt(t)}, presence.Options{})
		start := time.Now()
		if err := tracker.Close(); err != nil || time.Since(start) > 0 {
			t.Errorf("Close = %v after %v", err, time.Since(start))
		}
	})
}

func TestWatch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t), trust: 2 * time.Second}
		tracker := track(t, store, presence.Options{Retention: 4 * time.Minute})
		leaveZone := connect(t, tracker, newNode("zone", "", ""))
		settle()
		events := make(chan string, 100)
		go func() {
			defer close(events)
			for e := range tracker.Watch(t.Context()) {
				if e.Removed {
					e.Node.Status = "removed"
				}
				events <- fmt.Sprint(e.Node.ID, " ", e.Node.Status)
			}
		}()
		drain := func() (got []string) {
			for settle(); len(events) > 0; {
				got = append(got, <-events)
			}
			return got
		}
		want := func(want ...string) {
			t.Helper()
			if diff := cmp.Diff(want, drain()); diff != "" {
				t.Fatalf("events (-want +got):\n%s", diff)
			}
		}
		want("zone online")
		connect(t, tracker, newNode("dp", "", "zone"))
		want("dp online")
		want()
		store.deaf.Store(true) // nothing reports this: the view runs out
		want("dp unknown", "zone unknown")
		store.deaf.Store(false)
		want("dp online", "zone online")
		leaveZone()
		want("dp unknown", "zone offline")
		time.Sleep(4 * time.Minute)
		if got := drain(); len(got) == 0 || got[len(got)-1] != "zone removed" {
			t.Errorf("events: %q", got)
		}
		must(t, tracker.Close())
		if e, open := <-events; open {
			t.Errorf("after Close: %q", e)
		}
	})
}

func TestSlowWatcherIsNotToldALapsedStatus(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{})
		connect(t, tracker, newNode("a", "", ""))
		leave := connect(t, tracker, newNode("b", "", ""))
		settle()
		for e := range tracker.Watch(t.Context()) {
			if e.Node.ID == "b" {
				if e.Node.Status != offline {
					t.Errorf("b is %s", e.Node.Status)
				}
				break
			}
			leave()
			wantStatuses(t, tracker, statuses{"a": online, "b": offline})
		}
	})
}
