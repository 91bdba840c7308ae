package presence

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"
)

// watchPause spaces a watcher's passes over the nodes.
const watchPause = 20 * time.Millisecond

// Err returns nil while the store works. Otherwise it says why every node's
// status is Unknown.
func (t *Tracker) Err() error {
	_, _, err := t.view.lookup("")
	return err
}

// Get returns a node, and whether there is a record of it. Without one, the
// Node has only its ID and the status Unknown.
func (t *Tracker) Get(id string) (Node, bool) {
	n, status, _ := t.lookup(id)
	if n == nil {
		return Node{ID: id, Status: Unknown}, false
	}
	return n.export(status, t.opts.History), true
}

// lookup is state for one node.
func (t *Tracker) lookup(id string) (*node, Status, error) {
	n, status, err := t.view.lookup(id)
	if n == nil && err != nil {
		n = t.ledger.node(id)
	}
	return n, status, err
}

// List returns the nodes of all instances, ordered by id. While the store fails
// it returns those last read and those connected to this instance, all Unknown.
func (t *Tracker) List() []Node {
	return t.list(t.state(), func(*node, Status) bool { return true })
}

func (t *Tracker) list(s state, keep func(*node, Status) bool) []Node {
	nodes := []Node{}
	for _, n := range s.nodes {
		if status := s.status(n); keep(n, status) {
			nodes = append(nodes, n.export(status, t.opts.History))
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.ID, b.ID) })
	return nodes
}

// state is the view, with this instance's own nodes added while the store fails.
func (t *Tracker) state() state {
	s := t.view.snapshot()
	if s.err == nil {
		return s
	}
	for _, id := range t.ledger.nodeIDs() {
		if s.nodes[id] == nil {
			if n := t.ledger.node(id); n != nil {
				s.nodes[id] = n
			}
		}
	}
	return s
}

// Event is a change to one node.
type Event struct {
	Node Node
	// Removed says that the node is no longer listed, as when it was pruned.
	// Node then has only its ID and the status Unknown.
	Removed bool
}

// Watch yields every node, then each node that changes, until ctx ends or the
// Tracker closes. Each event holds the node's state at the moment it is
// yielded. A slow consumer holds nobody up: it misses the states in between.
func (t *Tracker) Watch(ctx context.Context) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		told := map[string]sighting{}
		for ctx.Err() == nil {
			changed, expires := t.view.next()
			s := t.state()
			if errors.Is(s.err, ErrClosed) {
				return
			}
			for _, id := range s.differences(told) {
				if event, ok := t.tell(id, told); ok && (ctx.Err() != nil || !yield(event)) {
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

// sighting is what a watcher was last told of a node.
type sighting struct {
	node   *node // nil if unstored, since such a node is made anew at each look
	status Status
}

func sight(n *node, status Status) sighting {
	if n.unstored {
		n = nil
	}
	return sighting{n, status}
}

// differences lists, in order, the nodes that are not as a watcher was told.
func (s state) differences(told map[string]sighting) []string {
	var ids []string
	for id, n := range s.nodes {
		if told[id] != sight(n, s.status(n)) {
			ids = append(ids, id)
		}
	}
	for id := range told {
		if s.nodes[id] == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// tell returns the event for a node, if there is still news. It looks the node
// up afresh, so that a slow consumer is never told an Online that has lapsed.
func (t *Tracker) tell(id string, told map[string]sighting) (Event, bool) {
	n, status, err := t.lookup(id)
	before, known := told[id]
	switch {
	case errors.Is(err, ErrClosed):
		return Event{}, false
	case n == nil:
		delete(told, id)
		return Event{Node: Node{ID: id, Status: Unknown}, Removed: true}, known
	}
	told[id] = sight(n, status)
	return Event{Node: n.export(status, t.opts.History)}, told[id] != before
}
