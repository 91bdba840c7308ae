// Package storetest tests that a presence.Store keeps its contract. A control
// plane that writes a store on its own database runs it from a test:
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T, lease time.Duration) presence.Store {
//			return openEmptyStore(t, lease)
//		})
//	}
//
// It cannot crash or restore the database. Test by yourself that a write which
// timed out never lands after a later one, and that a lost write ends its session.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/testrig"
)

const (
	// longLease outlasts the tests that renew nothing.
	longLease = 5 * time.Minute
	// realLease is for the tests that wait for one.
	realLease = 10 * time.Second
)

// Run tests the contract of presence.Store, in subtests that all run at once and
// take about ten seconds. open returns a new, empty store, apart from all others,
// which believes a dead process for at most lease. A store whose sessions need no
// renewal ignores lease.
func Run(t *testing.T, open func(t *testing.T, lease time.Duration) presence.Store) {
	with := func(lease time.Duration, test func(*testing.T, presence.Store)) func(*testing.T) {
		return func(t *testing.T) { test(t, open(t, lease)) }
	}
	testrig.Together(t, map[string]func(*testing.T){
		"WatchersSeeWrites":       with(longLease, watchersSeeWrites),
		"KeysAndValuesAreData":    with(longLease, keysAndValuesAreData),
		"RevisionsOrderWrites":    with(longLease, revisionsOrderWrites),
		"DeletedKeyStartsAfresh":  with(longLease, deletedKeyStartsAfresh),
		"StaleWritesAreSkipped":   with(longLease, staleWritesAreSkipped),
		"EndedSessionCannotWrite": with(longLease, endedSessionCannotWrite),
		"SessionsAreIndependent":  with(longLease, sessionsAreIndependent),
		"ConcurrentWritesAreSeen": with(longLease, concurrentWritesAreSeen),
		"LargeWrites":             with(longLease, largeWrites),
		"WatchEndsWithItsContext": with(longLease, watchEndsWithItsContext),
		"IdleWatchStaysFresh":     with(realLease, idleWatchStaysFresh),
		"OnlyRenewedSessionsLast": with(realLease, onlyRenewedSessionsLast),
	})
}

func put(key, value string) presence.Write { return presence.Write{Key: key, Value: []byte(value)} }

func join(t *testing.T, s presence.Store) string {
	t.Helper()
	session, err := s.Join(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return session.ID
}

func write(t *testing.T, s presence.Store, session string, writes ...presence.Write) {
	t.Helper()
	if err := s.Write(t.Context(), session, writes); err != nil {
		t.Fatal(err)
	}
}

func watchersSeeWrites(t *testing.T, s presence.Store) {
	early, session := watch(t, s), join(t, s)
	write(t, s, session, put("a", "1"), put("b/ü c", "2"), put("gone", "3"))
	write(t, s, session, put("a", "4"), presence.Write{Key: "gone"}, presence.Write{Key: "never there"})
	want := map[string]string{"a": "4", "b/ü c": "2"}
	seen := early.await(t, want, session)
	if diff := cmp.Diff(seen, watch(t, s).await(t, want, session)); diff != "" {
		t.Errorf("an early and a late watcher differ:\n%s", diff)
	}
}

func revisionsOrderWrites(t *testing.T, s presence.Store) {
	m, one, two := watch(t, s), join(t, s), join(t, s)
	write(t, s, one, put("z", "1"))
	write(t, s, two, put("a", "1"))
	write(t, s, one, put("z", "2"))
	got := m.await(t, map[string]string{"z": "2", "a": "1"}, one, two)
	if z, a := got["z"], got["a"]; z.Created <= 0 || a.Created <= z.Created || a.Revision != a.Created || z.Revision <= a.Revision {
		t.Errorf("revisions are not in the order of writing: %+v", got)
	}
}

func staleWritesAreSkipped(t *testing.T, s presence.Store) {
	m, session := watch(t, s), join(t, s)
	write(t, s, session, put("a", "1"), put("b", "1"), put("c", "1"), put("d", "1"), put("e", "1"))
	old := m.await(t, map[string]string{"a": "1", "b": "1", "c": "1", "d": "1", "e": "1"}, session)
	write(t, s, session, put("a", "2"), put("b", "2"), presence.Write{Key: "c"})
	write(t, s, session,
		presence.Write{Key: "a", Value: []byte("late"), IfRevision: old["a"].Revision},
		presence.Write{Key: "b", IfRevision: old["b"].Revision},
		presence.Write{Key: "c", Value: []byte("late"), IfRevision: old["c"].Revision},
		presence.Write{Key: "d", Value: []byte("in time"), IfRevision: old["d"].Revision},
		presence.Write{Key: "e", IfRevision: old["e"].Revision},
	)
	m.await(t, map[string]string{"a": "2", "b": "2", "d": "in time"}, session)
}

func endedSessionCannotWrite(t *testing.T, s presence.Store) {
	old := join(t, s)
	write(t, s, old, put("a", "old"))
	for range 2 {
		if err := s.Leave(t.Context(), old); err != nil {
			t.Fatal(err)
		}
	}
	current := join(t, s)
	write(t, s, current, put("a", "new"))
	for what, err := range map[string]error{
		"Write":                       s.Write(t.Context(), old, []presence.Write{put("a", "late")}),
		"Write of nothing":            s.Write(t.Context(), old, nil),
		"Renew":                       s.Renew(t.Context(), old),
		"Write by an unknown session": s.Write(t.Context(), "nobody", []presence.Write{put("b", "1")}),
	} {
		if !errors.Is(err, presence.ErrSessionLost) {
			t.Errorf("%s = %v, want ErrSessionLost", what, err)
		}
	}
	watch(t, s).await(t, map[string]string{"a": "new"}, current)
}

func sessionsAreIndependent(t *testing.T, s presence.Store) {
	m, one, two := watch(t, s), join(t, s), join(t, s)
	write(t, s, one, put("a", "1"))
	m.await(t, map[string]string{"a": "1"}, one, two)
	if err := errors.Join(s.Leave(t.Context(), one), s.Renew(t.Context(), two), s.Write(t.Context(), two, nil)); err != nil {
		t.Fatal(err)
	}
	m.await(t, map[string]string{"a": "1"}, two)
}

// largeWrites passes what etcd takes in one transaction or gives in one page.
func largeWrites(t *testing.T, s presence.Store) {
	early, session := watch(t, s), join(t, s)
	want := map[string]string{}
	var writes []presence.Write
	for i := range 5200 {
		w := put(fmt.Sprint("key", i), fmt.Sprint(i))
		if i < 8 {
			w.Value = bytes.Repeat([]byte("x"), 400<<10)
		}
		writes, want[w.Key] = append(writes, w), string(w.Value)
	}
	write(t, s, session, writes...)
	early.await(t, want, session)
	writes = nil
	for key, e := range watch(t, s).await(t, want, session) {
		if len(writes) < 300 {
			writes = append(writes, presence.Write{Key: key, IfRevision: e.Revision})
			delete(want, key)
		}
	}
	write(t, s, session, writes...)
	early.await(t, want, session)
}

func idleWatchStaysFresh(t *testing.T, s presence.Store) {
	m := watch(t, s)
	m.await(t, map[string]string{})
	if first := m.lastUpdate().Expires; !first.IsZero() {
		testrig.Eventually(t, func() string {
			if m.lastUpdate().Expires.After(first) {
				return ""
			}
			return "the state is never confirmed"
		})
	}
}

func watchEndsWithItsContext(t *testing.T, s presence.Store) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var resets []bool
	err := s.Watch(ctx, func(u presence.Update) {
		resets = append(resets, u.Reset)
		cancel()
	})
	if err == nil || len(resets) == 0 || !resets[0] {
		t.Errorf("Watch = %v after updates with Reset %v; want an error, after a reset", err, resets)
	}
}

func keysAndValuesAreData(t *testing.T, s presence.Store) {
	early, session := watch(t, s), join(t, s)
	want := map[string]string{
		"'; DROP TABLE entries; --": `"{a,b}" \x00 $1 %s`,
		"NULL":                      "NULL",
		"null":                      " ",
		"a\x00b":                    "\x00\xff\xfe",
		strings.Repeat("ü", 32):     "the longest key",
	}
	for key, value := range want {
		write(t, s, session, put(key, value))
	}
	early.await(t, want, session)
	watch(t, s).await(t, want, session)
}

func deletedKeyStartsAfresh(t *testing.T, s presence.Store) {
	m, session := watch(t, s), join(t, s)
	write(t, s, session, put("a", "1"))
	write(t, s, session, presence.Write{Key: "a"})
	write(t, s, session, put("a", "2"))
	if e := m.await(t, map[string]string{"a": "2"}, session)["a"]; e.Created != e.Revision {
		t.Errorf("the new entry is %+v, and was created at its revision", e)
	}
}

// concurrentWritesAreSeen finds a store whose watchers skip a write that commits
// after one with a higher revision.
func concurrentWritesAreSeen(t *testing.T, s presence.Store) {
	m, want := watch(t, s), map[string]string{}
	sessions := []string{join(t, s), join(t, s), join(t, s)}
	var writing sync.WaitGroup
	for _, session := range sessions {
		var writes []presence.Write
		for range 30 {
			key := fmt.Sprint(len(want))
			writes, want[key] = append(writes, put(key, session)), session
		}
		writing.Go(func() {
			for one := range slices.Chunk(writes, 1) {
				if err := s.Write(t.Context(), session, one); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	m.await(t, want, sessions...)
}

func onlyRenewedSessionsLast(t *testing.T, s presence.Store) {
	m := watch(t, s)
	kept, err := s.Join(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if kept.RenewEvery == 0 {
		t.Skip("the store's sessions need no renewal")
	}
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for {
			select {
			case <-time.After(kept.RenewEvery / 2):
				_ = s.Renew(t.Context(), kept.ID) // the watcher judges the outcome
			case <-t.Context().Done():
				return
			}
		}
	})
	abandoned := join(t, s)
	died := time.Now()
	bound := died.Add(realLease)
	m.await(t, nil, kept.ID, abandoned)
	testrig.Eventually(t, func() string {
		now := time.Now()
		last := m.lastUpdate()
		if !slices.Contains(last.Sessions, abandoned) {
			return ""
		}
		if late := last.Renewed[abandoned].Sub(died); late > 0 {
			t.Fatalf("Update.Renewed is %v after the session's only sign of life", late)
		}
		if now.After(bound) && (last.Expires.IsZero() || now.Before(last.Expires)) {
			t.Fatalf("a session that is not renewed is still believed %v after its lease", now.Sub(bound))
		}
		return "a session that is not renewed never ends"
	})
	m.await(t, nil, kept.ID)
	testrig.Eventually(t, func() string {
		if m.lastUpdate().Renewed[kept.ID].After(died) {
			return ""
		}
		return "Update.Renewed never shows a renewal"
	})
	if last := m.lastUpdate(); last.Lease != realLease {
		t.Errorf("Update.Lease is %v, want %v", last.Lease, realLease)
	}
	for what, err := range map[string]error{"Write": s.Write(t.Context(), abandoned, nil), "Renew": s.Renew(t.Context(), abandoned)} {
		if !errors.Is(err, presence.ErrSessionLost) {
			t.Errorf("%s of a lapsed session = %v, want ErrSessionLost", what, err)
		}
	}
}
