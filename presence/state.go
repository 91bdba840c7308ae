package presence

import (
	"cmp"
	"slices"
	"time"
)

// maxAncestors is how far up a chain of parents is followed. It also ends cycles.
const maxAncestors = 16

// liveness is what is known of a session, and so of a subscription or a node.
type liveness int

const (
	lost    liveness = iota
	doubted          // it may be either: see doubts
	alive
)

// sessionSet holds the sessions that are not lost. It is replaced, never changed.
type sessionSet map[string]liveness

// of is the rule on which every status rests.
func (s sessionSet) of(e *entry) liveness {
	switch {
	case !e.claimsOpen():
		return lost
	case e.Link == linkSilent:
		return min(s[e.Session], doubted)
	}
	return s[e.Session]
}

// entry is a record as the store holds it. It is immutable.
type entry struct {
	record
	created, revision int64
}

// node is the entries of one key: subscriptions, or what each link said of an
// imported node. It is immutable, so a new pointer means a change.
type node struct {
	entries  []*entry   // oldest first; never empty
	sessions sessionSet // current as far as the entries' sessions go
	liveness liveness   // the best of any entry
	newest   *entry     // the newest entry that has it
	changed  time.Time  // when this process learned of this state
	unstored bool       // made from the ledger, since the store does not have it

	// Of a zone:
	links   map[string]openLink // the open ones, by ID
	reports bool                // one of them is current
}

type openLink struct {
	state   linkState
	session string
}

func newNode(entries []*entry, sessions sessionSet) *node {
	slices.SortFunc(entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.Seq, b.Seq))
	})
	n := &node{entries: entries, sessions: sessions, changed: time.Now()}
	for _, e := range entries {
		liveness := sessions.of(e)
		if liveness >= n.liveness {
			n.newest, n.liveness = e, liveness
		}
		if e.Link != "" && liveness != lost {
			n.addLink(e, liveness)
		}
	}
	return n
}

func (n *node) addLink(e *entry, liveness liveness) {
	state := e.Link
	if liveness != alive {
		state = linkSilent
	}
	if n.links == nil {
		n.links = map[string]openLink{}
	}
	n.links[e.Subscription.ID] = openLink{state, e.Session}
	n.reports = n.reports || state == linkCurrent
}

// vouchesFor reports whether a zone's node has a current link that wrote e. A
// link writes all of its nodes again under each new session, so an entry under
// another was removed, and has come back with a backup.
func (n *node) vouchesFor(e *entry) bool {
	return n.links[e.Imported.Link] == openLink{linkCurrent, e.Session}
}

func (n *node) isOpen(e *entry) bool { return n.sessions.of(e) != lost }

func (n *node) endedCount() int {
	count := 0
	for _, e := range n.entries {
		if !n.isOpen(e) {
			count++
		}
	}
	return count
}

// state is the store's content at one moment.
type state struct {
	nodes    map[Key]*node
	sessions sessionSet
	renewals renewals
	now      time.Time
	err      error // why it cannot be believed
	exported bool  // it is for Export, so Online needs a renewal within exportShare
}

// sighting is a node as it stands in one state. Equal ones export the same Node.
type sighting struct {
	node   *node  // nil if there is no record
	shown  *entry // the one that describes it
	status Status
}

func (s state) look(n *node) sighting {
	if n.newest.Imported == nil {
		return sighting{n, n.newest, s.status(n)}
	}
	for _, e := range slices.Backward(n.entries) {
		zone := s.nodes[e.zone()]
		if zone != nil && zone.vouchesFor(e) && s.renewals.within(e.Session, importShare, s.now) && s.status(zone) == Online {
			return sighting{n, e, e.Imported.Status}
		}
	}
	return sighting{n, n.newest, Unknown}
}

// status is that of a node that is not imported.
func (s state) status(n *node) Status {
	switch {
	case s.err != nil:
		return Unknown
	case n.liveness == lost:
		return Offline
	case !s.connected(n):
		return Unknown
	}
	for range maxAncestors {
		if n.newest.Parent == "" {
			break
		}
		n = s.nodes[Key{Tenant: n.newest.Tenant, ID: n.newest.Parent}]
		if n == nil || !s.connected(n) {
			return Unknown
		}
	}
	return Online
}

// connected reports whether a node has a stream on an instance that is alive.
func (s state) connected(n *node) bool {
	if !s.exported {
		return n.liveness == alive
	}
	return slices.ContainsFunc(n.entries, func(e *entry) bool {
		return n.sessions.of(e) == alive && s.renewals.within(e.Session, exportShare, s.now)
	})
}

// export copies the node for a caller.
func (s sighting) export(history int) Node {
	n, shown := s.node, s.shown
	out := Node{ID: shown.Node, Tenant: shown.Tenant, Zone: shown.Zone, Kind: shown.Kind, Parent: shown.Parent, Status: s.status}
	if shown.Imported != nil {
		for _, sub := range shown.Imported.Subscriptions {
			out.Subscriptions = append(out.Subscriptions, sub.clone())
		}
		return out
	}
	excess := n.endedCount() - history
	for _, e := range n.entries {
		sub := e.Subscription
		if !n.isOpen(e) {
			excess--
			if excess >= 0 {
				continue
			}
			sub.Reason = cmp.Or(sub.Reason, InstanceLost)
		}
		out.Subscriptions = append(out.Subscriptions, sub.clone())
	}
	return out
}
