package presence

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
)

// maxBacklog is how many ended streams wait for the store before those that it
// never heard of are forgotten. That loses history, and never a status.
const maxBacklog = 10_000

// ledger holds this instance's open streams, and knows which streams the store
// has yet to hear about. Callbacks change it and the writer drains it. Its lock
// is never held across I/O or the user's code.
type ledger struct {
	instance    string
	incarnation string        // random, so that no other process makes the same IDs
	wake        chan struct{} // signalled when a stream begins or ends

	mu      sync.Mutex
	seq     uint64
	open    map[string]map[*stream]struct{} // by node id
	dirty   map[*stream]bool                // true if it began or ended, false if only versions moved
	backlog int                             // ended streams in dirty
	dropped int                             // streams forgotten since the last report
	closed  bool
}

func newLedger(instance string) *ledger {
	return &ledger{
		instance:    instance,
		incarnation: rand.Text()[:16],
		wake:        make(chan struct{}, 1),
		open:        map[string]map[*stream]struct{}{},
		dirty:       map[*stream]bool{},
	}
}

// begin returns nil once the ledger is closed.
func (l *ledger) begin(node, kind, parent string, delta bool) *stream {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	l.seq++
	s := &stream{rec: record{
		Format: recordFormat, Node: node, Kind: kind, Parent: parent, Seq: l.seq,
		Subscription: Subscription{
			ID:       l.incarnation + "-" + strconv.FormatUint(l.seq, 10),
			Instance: l.instance,
			Delta:    delta,
			Started:  now(),
		},
	}}
	if l.open[node] == nil {
		l.open[node] = map[*stream]struct{}{}
	}
	l.open[node][s] = struct{}{}
	l.markUrgent(s)
	return s
}

// change runs edit, which reports whether it changed s, if s is still open.
func (l *ledger) change(s *stream, edit func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !s.rec.ended() && edit() && !l.dirty[s] {
		l.dirty[s] = false
	}
}

// end ends s, unless it has ended.
func (l *ledger) end(s *stream, reason Reason, message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !s.rec.ended() {
		l.endLocked(s, reason, message)
	}
}

func (l *ledger) endLocked(s *stream, reason Reason, message string) {
	sub := &s.rec.Subscription
	sub.Ended, sub.Reason, sub.Error = now(), reason, clip(message, maxErrorBytes)
	s.unanswered = nil
	delete(l.open[s.rec.Node], s)
	if len(l.open[s.rec.Node]) == 0 {
		delete(l.open, s.rec.Node)
	}
	l.queueEnded(s)
}

func (l *ledger) queueEnded(s *stream) {
	if !s.offered && l.backlog >= maxBacklog {
		delete(l.dirty, s)
		l.dropped++
		return
	}
	l.backlog++
	l.markUrgent(s)
}

func (l *ledger) markUrgent(s *stream) {
	l.dirty[s] = true
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// close ends all streams, and refuses new ones.
func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, streams := range l.open {
		for s := range streams {
			l.endLocked(s, Shutdown, "")
		}
	}
}

// empty reports whether the store has nothing to hear about.
func (l *ledger) empty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.dirty) == 0
}

// due lists, oldest first, the streams that began or ended, or all that
// changed. It also returns how many were forgotten since the last call.
func (l *ledger) due(all bool) (streams []*stream, dropped int) {
	l.mu.Lock()
	for s, urgent := range l.dirty {
		if urgent || all {
			streams = append(streams, s)
		}
	}
	dropped, l.dropped = l.dropped, 0
	l.mu.Unlock()
	// Seq never changes, so it needs no lock.
	slices.SortFunc(streams, func(a, b *stream) int { return cmp.Compare(a.rec.Seq, b.rec.Seq) })
	return streams, dropped
}

// offer returns the present records of streams and counts them as stored. The
// caller must write them, or hand the streams to sessionLost.
func (l *ledger) offer(streams []*stream) []record {
	records := make([]record, len(streams))
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, s := range streams {
		if _, queued := l.dirty[s]; queued && s.rec.ended() {
			l.backlog--
		}
		delete(l.dirty, s)
		s.offered = true
		records[i] = s.snapshot()
	}
	return records
}

// sessionLost queues every open stream for the next session, and the streams
// that were offered but not written.
func (l *ledger) sessionLost(unwritten []*stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, streams := range l.open {
		for s := range streams {
			s.offered = false
			l.markUrgent(s)
		}
	}
	for _, s := range unwritten {
		if _, queued := l.dirty[s]; !queued {
			s.offered = false
			l.queueEnded(s)
		}
	}
}

// nodeIDs lists the nodes that have an open stream.
func (l *ledger) nodeIDs() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	ids := make([]string, 0, len(l.open))
	for id := range l.open {
		ids = append(ids, id)
	}
	return ids
}

// node describes a node by its open streams alone, or returns nil if it has none.
func (l *ledger) node(id string) *node {
	l.mu.Lock()
	defer l.mu.Unlock()
	var entries []*entry
	for s := range l.open[id] {
		entries = append(entries, &entry{record: s.snapshot()})
	}
	if entries == nil {
		return nil
	}
	n := newNode(entries, sessionSet{"": true})
	n.unstored = true
	return n
}
