package presence

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

// watchPause spaces a watcher's passes over the nodes.
const watchPause = 20 * time.Millisecond

// Err returns nil while the store works. Otherwise it says why every node's
// status is Unknown.
func (t *Tracker) Err() error {
	_, err := t.view.lookup(Key{})
	return err
}

// Get is Lookup for a node that has no tenant and no zone.
func (t *Tracker) Get(id string) (Node, bool) { return t.Lookup(Key{ID: id}) }

// Lookup returns a node, and whether there is a record of it. Without one, the
// Node has only its key and the status Unknown.
func (t *Tracker) Lookup(key Key) (Node, bool) {
	seen, _ := t.lookup(key)
	if seen.node == nil {
		return key.unlisted(), false
	}
	return seen.export(t.opts.History), true
}

// lookup is state and look for one node.
func (t *Tracker) lookup(key Key) (sighting, error) {
	seen, err := t.view.lookup(key)
	if seen.node == nil && err != nil {
		if n := t.ownNode(key); n != nil {
			seen = sighting{n, n.newest, Unknown}
		}
	}
	return t.correct(seen), err
}

// correct keeps a node from being Offline while it has a stream on this
// instance that the store has yet to hear of.
func (t *Tracker) correct(seen sighting) sighting {
	if seen.status == Offline && t.ownNode(seen.shown.node()) != nil {
		seen.status = Unknown
	}
	return seen
}

// ownNode describes a node by its streams on this instance alone, or returns
// nil if it has none.
func (t *Tracker) ownNode(key Key) *node {
	var entries []*entry
	for _, r := range t.ledger.records(key) {
		if !t.view.forgotten(r.key()) {
			entries = append(entries, &entry{record: r})
		}
	}
	if entries == nil {
		return nil
	}
	n := newNode(entries, sessionSet{"": alive})
	n.unstored = true
	return n
}

// List returns the nodes of all instances, ordered by zone, tenant and id. While
// the store fails it returns those last read and those connected to this
// instance, all Unknown.
func (t *Tracker) List() []Node {
	return t.list(t.state(), func(sighting) bool { return true })
}

func (t *Tracker) list(s state, keep func(sighting) bool) []Node {
	nodes := []Node{}
	for _, n := range s.nodes {
		if seen := t.correct(s.look(n)); keep(seen) {
			nodes = append(nodes, seen.export(t.opts.History))
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return a.Key().compare(b.Key()) })
	return nodes
}

// state is the view, with this instance's own nodes added while the store fails.
func (t *Tracker) state() state {
	s := t.view.snapshot()
	if s.err == nil {
		return s
	}
	for _, key := range t.ledger.keys() {
		if s.nodes[key] == nil {
			if n := t.ownNode(key); n != nil {
				s.nodes[key] = n
			}
		}
	}
	return s
}

// Event is a change to one node.
type Event struct {
	Node Node
	// Removed says that the node is no longer listed, as when it was pruned or
	// forgotten. Node then has only its key and the status Unknown.
	Removed bool
}

// Watch yields every node, then each node that changes, until ctx ends or the
// Tracker closes. Each event holds the node's state at the moment it is
// yielded. A slow consumer holds nobody up: it misses the states in between.
func (t *Tracker) Watch(ctx context.Context) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		told := map[Key]sighting{}
		for ctx.Err() == nil {
			changed, expires := t.view.next()
			s := t.state()
			if errors.Is(s.err, ErrClosed) {
				return
			}
			for _, key := range t.differences(s, told) {
				if event, ok := t.tell(key, told); ok && (ctx.Err() != nil || !yield(event)) {
					return
				}
			}
			var timeout <-chan time.Time
			if s.err != nil {
				timeout = time.After(retryPause) // the ledger's nodes come and go unannounced
			} else if !expires.IsZero() {
				timeout = time.After(time.Until(expires))
			}
			select {
			case <-changed:
				sleep(ctx, watchPause)
			case <-timeout:
			case <-ctx.Done():
			}
		}
	}
}

// remembered is what a watcher keeps of a sighting. An unstored node is made
// anew at each look, so only its status can be compared.
func (s sighting) remembered() sighting {
	if s.node.unstored {
		return sighting{status: s.status}
	}
	return s
}

// differences lists, in order, the nodes that are not as a watcher was told.
func (t *Tracker) differences(s state, told map[Key]sighting) []Key {
	var keys []Key
	for key, n := range s.nodes {
		if told[key] != t.correct(s.look(n)).remembered() {
			keys = append(keys, key)
		}
	}
	for key := range told {
		if s.nodes[key] == nil {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, Key.compare)
	return keys
}

// tell returns the event for a node, if there is still news. It looks the node
// up afresh, so that a slow consumer is never told an Online that has lapsed.
func (t *Tracker) tell(key Key, told map[Key]sighting) (Event, bool) {
	seen, err := t.lookup(key)
	before, known := told[key]
	switch {
	case errors.Is(err, ErrClosed):
		return Event{}, false
	case seen.node == nil:
		delete(told, key)
		return Event{Node: key.unlisted(), Removed: true}, known
	}
	told[key] = seen.remembered()
	return Event{Node: seen.export(t.opts.History)}, told[key] != before
}
