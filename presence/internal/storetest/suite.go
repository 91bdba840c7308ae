// Package storetest is the test suite that every presence.Store must pass.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/presence"
)

// Run tests the contract of presence.Store. open returns a new, empty store.
func Run(t *testing.T, open func(*testing.T) presence.Store) {
	for name, test := range map[string]func(*testing.T, presence.Store){
		"WatchersSeeWrites":       watchersSeeWrites,
		"RevisionsOrderWrites":    revisionsOrderWrites,
		"StaleWritesAreSkipped":   staleWritesAreSkipped,
		"EndedSessionCannotWrite": endedSessionCannotWrite,
		"SessionsAreIndependent":  sessionsAreIndependent,
		"LargeWrites":             largeWrites,
		"IdleWatchStaysFresh":     idleWatchStaysFresh,
		"WatchEndsWithItsContext": watchEndsWithItsContext,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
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
	if first := m.expiry(); !first.IsZero() {
		Eventually(t, func() string {
			if m.expiry().After(first) {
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

// Eventually waits until check returns "", and otherwise fails with what it
// last returned. The deadline is long only for the sake of a busy machine.
func Eventually(t testing.TB, check func() string) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(25 * time.Millisecond) {
		late := time.Now().After(deadline)
		problem := check()
		if problem == "" {
			return
		}
		if late {
			t.Fatal(problem)
		}
	}
}
