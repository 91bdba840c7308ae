package storetest

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hearth/hearth/presence"
)

// mirror is the sum of one Watch's updates.
type mirror struct {
	mu       sync.Mutex
	entries  map[string]presence.Entry // nil until the first reset
	sessions []string
	expires  time.Time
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
	Eventually(t, func() string {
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
		if m.entries[e.Key] = e; len(e.Value) == 0 {
			delete(m.entries, e.Key)
		}
	}
	m.sessions, m.expires = slices.Sorted(slices.Values(u.Sessions)), u.Expires
}

func (m *mirror) expiry() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.expires
}

// await waits for exactly these values and sessions, and returns the entries.
func (m *mirror) await(t *testing.T, values map[string]string, sessions ...string) (entries map[string]presence.Entry) {
	t.Helper()
	slices.Sort(sessions)
	Eventually(t, func() string {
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
