package storetest

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/testrig"
)

// mirror is the sum of one Watch's updates.
type mirror struct {
	mu       sync.Mutex
	entries  map[string]presence.Entry // nil until the first reset
	sessions []string
	last     presence.Update // without its entries
	err      error
}

// watch returns once the mirror has had its first update.
func watch(t *testing.T, s presence.Store) *mirror {
	t.Helper()
	m := &mirror{}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		err := s.Watch(t.Context(), m.apply)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.err = err
	})
	testrig.Eventually(t, func() string {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.entries == nil {
			return fmt.Sprint("no first update; Watch returned ", m.err)
		}
		return ""
	})
	return m
}

func (m *mirror) apply(u presence.Update) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u.Reset {
		m.entries = map[string]presence.Entry{}
	}
	for _, e := range u.Entries {
		m.entries[e.Key] = e
		if len(e.Value) == 0 {
			delete(m.entries, e.Key)
		}
	}
	m.sessions = slices.Sorted(slices.Values(u.Sessions))
	m.last = presence.Update{Sessions: m.sessions, Renewed: u.Renewed, Expires: u.Expires, Lease: u.Lease}
}

func (m *mirror) lastUpdate() presence.Update {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last
}

// await waits for exactly these values and sessions, and returns the entries.
func (m *mirror) await(t *testing.T, values map[string]string, sessions ...string) (entries map[string]presence.Entry) {
	t.Helper()
	slices.Sort(sessions)
	testrig.Eventually(t, func() string {
		m.mu.Lock()
		defer m.mu.Unlock()
		entries = maps.Clone(m.entries)
		if !slices.Equal(m.sessions, sessions) || len(entries) != len(values) {
			return fmt.Sprintf("got sessions %q and %d entries, want %q and %d; Watch returned %v", m.sessions, len(entries), sessions, len(values), m.err)
		}
		for key, want := range values {
			if got := entries[key].Value; string(got) != want {
				return fmt.Sprintf("%q is %.40q, want %.40q", key, got, want)
			}
		}
		return ""
	})
	return entries
}
