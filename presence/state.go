package presence

import (
	"cmp"
	"slices"
	"time"
)

// maxAncestors is how far up a chain of parents is followed. It also ends cycles.
const maxAncestors = 16

// sessionSet holds the IDs of the live sessions. It is replaced, never changed.
type sessionSet map[string]bool

// entry is a record as the store holds it. It is immutable.
type entry struct {
	record
	created, revision int64
}

// node is the entries of one node id. It is immutable, so a new pointer means
// a change.
type node struct {
	entries   []*entry   // oldest first; never empty
	live      sessionSet // current as far as the entries' sessions go
	newest    *entry     // the newest open entry, or else the newest
	connected bool       // some entry is open
	changed   time.Time  // when this process learned of this state
	unstored  bool       // made from the ledger, since the store does not have it
}

func newNode(entries []*entry, live sessionSet) *node {
	slices.SortFunc(entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.Seq, b.Seq))
	})
	n := &node{entries: entries, live: live, changed: time.Now()}
	for _, e := range entries {
		if open := n.isOpen(e); open || !n.connected {
			n.newest, n.connected = e, open
		}
	}
	return n
}

// isOpen is the rule on which every status rests.
func (n *node) isOpen(e *entry) bool { return !e.ended() && n.live[e.Session] }

func (n *node) endedCount() int {
	count := 0
	for _, e := range n.entries {
		if !n.isOpen(e) {
			count++
		}
	}
	return count
}

// export copies the node for a caller.
func (n *node) export(status Status, history int) Node {
	out := Node{ID: n.newest.Node, Kind: n.newest.Kind, Parent: n.newest.Parent, Status: status}
	excess := n.endedCount() - history
	for _, e := range n.entries {
		sub := e.Subscription
		if !n.isOpen(e) {
			if excess--; excess >= 0 {
				continue
			}
			sub.Reason = cmp.Or(sub.Reason, InstanceLost)
		}
		sub.Types = slices.Clone(sub.Types)
		out.Subscriptions = append(out.Subscriptions, sub)
	}
	return out
}

// state is the store's content at one moment.
type state struct {
	nodes map[string]*node
	live  sessionSet
	err   error // why it cannot be believed
}

func (s state) status(n *node) Status {
	switch {
	case s.err != nil:
		return Unknown
	case !n.connected:
		return Offline
	}
	for range maxAncestors {
		if n.newest.Parent == "" {
			break
		}
		if n = s.nodes[n.newest.Parent]; n == nil || !n.connected {
			return Unknown
		}
	}
	return Online
}
