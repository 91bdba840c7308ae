package presence

import (
	"crypto/rand"
	"maps"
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
	open    map[Key]map[*stream]struct{}
	links   map[*stream]struct{} // the open streams that import a zone
	dirty   map[*stream]bool     // true if it began or ended, false if only versions moved
	backlog int                  // ended streams in dirty
	dropped int                  // streams forgotten since the last report
	closed  bool
}

func newLedger(instance string) *ledger {
	return &ledger{
		instance:    instance,
		incarnation: rand.Text()[:16],
		wake:        make(chan struct{}, 1),
		open:        map[Key]map[*stream]struct{}{},
		links:       map[*stream]struct{}{},
		dirty:       map[*stream]bool{},
	}
}

// begin opens a subscription of the node that r describes. It returns nil once
// the ledger is closed.
func (l *ledger) begin(r record) *stream {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	r.Seq, r.Subscription.ID = l.nextKey()
	r.Subscription.Instance, r.Subscription.Started = l.instance, now()
	s, key := &stream{rec: r}, r.node()
	if l.open[key] == nil {
		l.open[key] = map[*stream]struct{}{}
	}
	l.open[key][s] = struct{}{}
	if r.Link != "" {
		s.nodes = map[Key]*stream{}
		l.links[s] = struct{}{}
	}
	l.markUrgent(s)
	return s
}

func (l *ledger) nextKey() (seq uint64, key string) {
	l.seq++
	return l.seq, l.incarnation + "-" + strconv.FormatUint(l.seq, 10)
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
	l.dropImports(s)
	delete(l.open[s.rec.node()], s)
	if len(l.open[s.rec.node()]) == 0 {
		delete(l.open, s.rec.node())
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
	l.wakeWriter()
}

func (l *ledger) wakeWriter() {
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

// due lists, in the order of writing, the streams that began or ended, or all that
// changed. It also returns how many were forgotten since the last call.
func (l *ledger) due(all bool) (streams []*stream, dropped int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.promoteLinks()
	for s, urgent := range l.dirty {
		if urgent || all {
			streams = append(streams, s)
		}
	}
	dropped, l.dropped = l.dropped, 0
	slices.SortFunc(streams, writeOrder)
	return streams, dropped
}

// offer returns the writes that store streams under a session, and counts them
// as stored. The caller must write them, or hand the streams to sessionLost.
func (l *ledger) offer(streams []*stream, session string) []Write {
	writes := make([]Write, len(streams))
	records := make([]record, len(streams))
	l.mu.Lock()
	for i, s := range streams {
		if _, queued := l.dirty[s]; queued && s.rec.ended() {
			l.backlog--
		}
		delete(l.dirty, s)
		s.offered = true
		if s.removed {
			writes[i].Key = s.rec.key()
		} else {
			records[i] = s.snapshot()
		}
	}
	l.mu.Unlock()
	for i, r := range records {
		if writes[i].Key == "" {
			r.Session = session
			writes[i] = r.write(0)
		}
	}
	return writes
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
	l.requeueLinks()
	for _, s := range unwritten {
		switch _, queued := l.dirty[s]; {
		case queued:
		case s.rec.Imported != nil:
			l.markUrgent(s)
		default:
			s.offered = false
			l.queueEnded(s)
		}
	}
}

// keys lists the nodes that have an open stream.
func (l *ledger) keys() []Key {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.open))
}

// records returns a node's open streams.
func (l *ledger) records(key Key) []record {
	l.mu.Lock()
	defer l.mu.Unlock()
	var records []record
	for s := range l.open[key] {
		records = append(records, s.snapshot())
	}
	return records
}
