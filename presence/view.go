package presence

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

var (
	errNotRead = errors.New("presence: the store has not been read yet")
	errStale   = errors.New("presence: the store has not answered in time")
)

// view mirrors the store in memory, so that reads cost no I/O, and knows when
// the mirror may be believed. Store.Watch calls apply; all else reads.
type view struct {
	log *slog.Logger

	sessionEnded chan struct{} // signalled when any session ends

	mu       sync.Mutex
	nodes    map[Key]*node
	entries  map[string]*entry // by key
	marks    map[string]*entry // by the ID of the subscription that each hides
	doubts   doubts
	listed   sessionSet // as the store and the doubts have them
	sessions sessionSet // the same, but alive only if renewed in time
	renewals renewals
	expires  time.Time // see Update.Expires
	readErr  error
	writeErr error
	closed   bool
	changed  chan struct{} // closed and replaced at each change
}

func newView(log *slog.Logger) *view {
	return &view{
		log:          log,
		sessionEnded: make(chan struct{}, 1),
		nodes:        map[Key]*node{},
		entries:      map[string]*entry{},
		marks:        map[string]*entry{},
		doubts:       doubts{since: map[string]time.Time{}},
		readErr:      errNotRead,
		changed:      make(chan struct{}),
	}
}

func (v *view) apply(u Update) {
	changes := v.decode(u.Entries)

	v.mu.Lock()
	defer v.mu.Unlock()
	if u.Reset {
		for key := range v.entries {
			if _, kept := changes[key]; !kept {
				changes[key] = nil
			}
		}
	}
	maps.DeleteFunc(changes, func(key string, e *entry) bool { // those read again after a reset
		old := v.entries[key]
		return e != nil && old != nil && e.revision == old.revision && e.Session == old.Session
	})
	v.listed = v.doubts.judge(u, v.listed, v.entries, changes)
	renewals := renewals{at: u.Renewed, lease: u.Lease}
	sessions := renewals.doubt(v.listed, u.Expires)
	sessionsChanged := !maps.Equal(sessions, v.sessions)
	if sessionsChanged {
		v.setSessions(sessions)
	}
	v.set(changes)
	if sessionsChanged || len(changes) > 0 || v.err() != nil || renewals.revives(v.renewals, time.Now()) {
		v.notify()
	}
	v.logChange("reading", v.readErr, nil)
	v.renewals, v.expires, v.readErr = renewals, u.Expires, nil
}

// decode returns the last state of each key: nil if it is deleted or unreadable.
// What cannot be read stays in the store, since a newer version may own it.
func (v *view) decode(entries []Entry) map[string]*entry {
	changes := make(map[string]*entry, len(entries))
	for _, e := range entries {
		changes[e.Key] = nil
		if len(e.Value) == 0 {
			continue
		}
		r, err := decodeRecord(e)
		if err != nil {
			v.log.Warn("presence: ignoring an unreadable record", "key", e.Key, "error", err)
			continue
		}
		changes[e.Key] = &entry{record: r, created: e.Created, revision: e.Revision}
	}
	return changes
}

func (v *view) setSessions(sessions sessionSet) {
	for id, before := range v.sessions {
		if before == alive && sessions[id] != alive {
			select {
			case v.sessionEnded <- struct{}{}:
			default:
			}
		}
	}
	v.sessions = sessions
	for key, n := range v.nodes {
		if slices.ContainsFunc(n.entries, func(e *entry) bool { return n.sessions.of(e) != sessions.of(e) }) {
			v.nodes[key] = newNode(slices.Clone(n.entries), sessions)
		}
	}
}

// set replaces the entries under some keys; nil deletes. It rebuilds each node
// once, since a whole fleet may share one node id.
func (v *view) set(changes map[string]*entry) {
	touched := map[Key]map[string]bool{} // for each node, the keys to look at again
	touch := func(e *entry) {
		if touched[e.node()] == nil {
			touched[e.node()] = map[string]bool{}
		}
		touched[e.node()][cmp.Or(e.Forgets, e.key())] = true
	}
	for key, e := range changes {
		if old := v.entries[key]; old != nil {
			delete(v.entries, key)
			delete(v.marks, old.Forgets)
			touch(old)
		}
		if e == nil {
			continue
		}
		v.entries[key] = e
		if e.Forgets != "" {
			v.marks[e.Forgets] = e
		}
		touch(e)
	}
	for id, keys := range touched {
		var entries []*entry
		if n := v.nodes[id]; n != nil {
			entries = slices.DeleteFunc(slices.Clone(n.entries), func(e *entry) bool { return keys[e.key()] })
		}
		for key := range keys {
			if e := v.entries[key]; e != nil && e.node() == id && e.Forgets == "" && v.marks[key] == nil {
				entries = append(entries, e)
			}
		}
		if len(entries) == 0 {
			delete(v.nodes, id)
		} else {
			v.nodes[id] = newNode(entries, v.sessions)
		}
	}
}

func (v *view) readFailed(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	err = fmt.Errorf("presence: reading the store: %w", err)
	v.logChange("reading", v.readErr, err)
	v.readErr = err
	v.doubts.fault = time.Now()
	v.notify()
}

// setWriteErr notes the outcome of a write. While writes fail, the store lacks
// what this instance knows, and is not believed.
func (v *view) setWriteErr(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err != nil {
		err = fmt.Errorf("presence: writing to the store: %w", err)
	}
	if (err == nil) != (v.writeErr == nil) {
		v.notify()
	}
	v.logChange("writing", v.writeErr, err)
	v.writeErr = err
}

func (v *view) writesFail() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.writeErr != nil
}

// logChange logs the start and the end of an outage, and nothing between.
func (v *view) logChange(doing string, before, after error) {
	outage := func(err error) bool {
		return err != nil && !errors.Is(err, errNotRead) && !errors.Is(err, ErrSessionLost)
	}
	switch {
	case v.closed:
	case !outage(before) && outage(after):
		v.log.Warn("presence: the store fails, so every status is unknown", "error", after)
	case outage(before) && !outage(after):
		v.log.Info("presence: the store works again", "for", doing)
	}
}

func (v *view) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	v.notify()
}

func (v *view) notify() {
	close(v.changed)
	v.changed = make(chan struct{})
}

// err says why the mirror cannot be believed. Expiry is judged at each read and
// not by a timer, so it also holds in a process that was just resumed.
func (v *view) err() error {
	switch {
	case v.closed:
		return ErrClosed
	case v.readErr != nil:
		return v.readErr
	case v.writeErr != nil:
		return v.writeErr
	case !v.expires.IsZero() && !time.Now().Before(v.expires):
		return errStale
	}
	return nil
}

// snapshot returns the present state, with a map of nodes that the caller owns.
func (v *view) snapshot() state {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.state()
	s.nodes = maps.Clone(s.nodes)
	return s
}

func (v *view) state() state {
	return state{nodes: v.nodes, sessions: v.sessions, renewals: v.renewals, now: time.Now(), err: v.err()}
}

// lookup returns one node, if there is one, and why the view cannot be believed.
func (v *view) lookup(key Key) (sighting, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.state()
	if n := v.nodes[key]; n != nil {
		return s.look(n), s.err
	}
	return sighting{}, s.err
}

// forgotten reports whether a mark hides a subscription.
func (v *view) forgotten(subscription string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.marks[subscription] != nil
}

// storeLease returns the last Update.Lease.
func (v *view) storeLease() time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.renewals.lease
}

// next returns a channel that is closed at the next change, and the time at
// which the view, or a part of it, expires if it is not renewed.
func (v *view) next() (<-chan struct{}, time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.changed, v.renewals.nextLapse(time.Now(), v.expires)
}
