package presence

import (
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

	mu       sync.Mutex
	nodes    map[string]*node  // by node id
	entries  map[string]*entry // by key
	live     sessionSet
	expires  time.Time // see Update.Expires
	readErr  error
	writeErr error
	closed   bool
	changed  chan struct{} // closed and replaced at each change
}

func newView(log *slog.Logger) *view {
	return &view{
		log:     log,
		nodes:   map[string]*node{},
		entries: map[string]*entry{},
		readErr: errNotRead,
		changed: make(chan struct{}),
	}
}

func (v *view) apply(u Update) {
	changes := v.decode(u.Entries)
	live := sessionSet{}
	for _, id := range u.Sessions {
		live[id] = true
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	if u.Reset {
		for key := range v.entries {
			if _, kept := changes[key]; !kept {
				changes[key] = nil
			}
		}
	}
	sessionsChanged := !maps.Equal(live, v.live)
	if sessionsChanged {
		v.setLive(live)
	}
	v.set(changes)
	if sessionsChanged || len(changes) > 0 || v.err() != nil {
		v.notify()
	}
	v.logChange("reading", v.readErr, nil)
	v.expires, v.readErr = u.Expires, nil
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

func (v *view) setLive(live sessionSet) {
	v.live = live
	for id, n := range v.nodes {
		if slices.ContainsFunc(n.entries, func(e *entry) bool { return !e.ended() && n.live[e.Session] != live[e.Session] }) {
			v.nodes[id] = newNode(slices.Clone(n.entries), live)
		}
	}
}

// set replaces the entries under some keys; nil deletes. It rebuilds each node
// once, since a whole fleet may share one node id.
func (v *view) set(changes map[string]*entry) {
	added := map[string][]*entry{} // by node id, with a key for every node touched
	for key, e := range changes {
		if old := v.entries[key]; old != nil {
			if e != nil && e.revision == old.revision && e.Session == old.Session {
				continue // read again after a reset
			}
			delete(v.entries, key)
			if _, touched := added[old.Node]; !touched {
				added[old.Node] = nil
			}
		}
		if e != nil {
			v.entries[key] = e
			added[e.Node] = append(added[e.Node], e)
		}
	}
	for id, fresh := range added {
		var entries []*entry
		if n := v.nodes[id]; n != nil {
			entries = slices.DeleteFunc(slices.Clone(n.entries), func(e *entry) bool { return v.entries[e.Subscription.ID] != e })
		}
		if entries = append(entries, fresh...); len(entries) == 0 {
			delete(v.nodes, id)
		} else {
			v.nodes[id] = newNode(entries, v.live)
		}
	}
}

func (v *view) readFailed(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	err = fmt.Errorf("presence: reading the store: %w", err)
	v.logChange("reading", v.readErr, err)
	v.readErr = err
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
	return state{nodes: maps.Clone(v.nodes), live: v.live, err: v.err()}
}

// lookup returns one node, or nil, and why the view cannot be believed.
func (v *view) lookup(id string) (*node, Status, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	n, s := v.nodes[id], state{nodes: v.nodes, err: v.err()}
	if n == nil {
		return nil, Unknown, s.err
	}
	return n, s.status(n), s.err
}

// next returns a channel that is closed at the next change, and the time at
// which the view expires if it is not renewed.
func (v *view) next() (<-chan struct{}, time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.changed, v.expires
}
