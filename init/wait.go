package initmgr

import (
	"container/heap"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrTimeout is the error of a wait that reached its deadline.
var ErrTimeout = errors.New("timed out")

// Wait is something that an entry waits for.
type Wait struct {
	Kind  string // such as "EDS"; an entry has one clock for each kind
	Name  string // such as the assignment's name; may be empty
	Grace bool   // the entry can do without it, so reaching the deadline is no failure
	// Local marks work that needs nobody's answer, such as compiling what is held. Once that is done its clock is
	// forgotten, so a later generation has time to do its own.
	Local bool
}

// Outcome sums up the waits of an entry.
type Outcome uint8

// The outcomes.
const (
	Waiting   Outcome = iota // the entry has not begun, or a wait is open, or the ticket is stale
	Satisfied                // every wait got what it asked for
	GaveUp                   // no wait is open, but one timed out or failed; it may yet be resolved
)

type waitState uint8

const (
	open waitState = iota
	failed
	resolved
)

type wait struct {
	Wait
	since    time.Time
	deadline time.Time // zero for never
	err      error     // set while failed
	slot     int32     // place in the heap, plus one; 0 when not in it
	state    waitState
}

// clock is when a name first waited for a kind of thing. It outlives replacement, so that updates that come faster than
// warming cannot postpone a deadline.
type clock struct {
	kind  string
	since time.Time
	limit time.Time // no later generation waits beyond this; zero for no limit
}

// clock returns the clock of a kind, which starts now if the name has never waited for one.
func (e *entry) clock(kind string, now time.Time) clock {
	if i := slices.IndexFunc(e.clocks, func(c clock) bool { return c.kind == kind }); i >= 0 {
		return e.clocks[i]
	}
	for i := len(e.waits) - 1; i >= 0; i-- { // from the latest, so that no stretch is searched twice for a kind
		if w := &e.waits[i]; w.Kind == kind {
			return clock{kind: kind, since: w.since}
		}
	}
	return clock{kind: kind, since: now}
}

// fixClocks limits later generations to the last deadline of each kind that this one had.
func (e *entry) fixClocks() {
	for _, w := range e.waits {
		if !slices.ContainsFunc(e.clocks, func(c clock) bool { return c.kind == w.Kind }) {
			e.clocks = append(e.clocks, clock{kind: w.Kind, since: w.since})
		}
	}
	e.clocks = slices.DeleteFunc(e.clocks, func(c clock) bool { return e.finishedLocal(c.kind) })
	for i := range e.clocks {
		c := &e.clocks[i]
		var last time.Time
		for _, w := range e.waits {
			if w.Kind != c.kind {
				continue
			}
			if w.deadline.IsZero() {
				last = time.Time{}
				break
			}
			if w.deadline.After(last) {
				last = w.deadline
			}
		}
		c.limit = earlier(c.limit, last)
	}
}

// finishedLocal says whether this generation had local waits of a kind, and all were satisfied.
func (e *entry) finishedLocal(kind string) (finished bool) {
	for _, w := range e.waits {
		if w.Kind == kind {
			finished = w.Local && w.state == resolved
			if !finished {
				break
			}
		}
	}
	return finished
}

// Await adds a wait to the ticket's entry. The timeout runs from when the name first waited for this kind, in any
// generation; 0 means for ever. Each call adds one wait, and returns the number by which to end it.
func (m *Manager) Await(t Ticket, what Wait, timeout time.Duration, now time.Time) int {
	e := t.current()
	if e == nil {
		return -1
	}
	if e.waits == nil {
		e.waits = make([]wait, 0, 3) // a mesh's cluster waits for endpoints and two secrets
	}
	c, number := e.clock(what.Kind, now), len(e.waits)
	deadline := c.limit
	if timeout > 0 {
		deadline = earlier(c.limit, c.since.Add(timeout))
	}
	e.waits = append(e.waits, wait{Wait: what, since: c.since, deadline: deadline})
	if !deadline.IsZero() {
		heap.Push(&m.deadlines, armed{e, number})
	}
	return number
}

// Resolve ends a wait. With a nil error the entry has what it waited for, even if the wait had timed out or failed.
// With an error, such as a rejected resource, it gives up as it would at the deadline.
func (m *Manager) Resolve(t Ticket, number int, err error) {
	e := t.current()
	if e == nil || number < 0 || number >= len(e.waits) || e.waits[number].state == resolved {
		return
	}
	m.end(e, &e.waits[number], err)
}

func (m *Manager) expire(e *entry, w *wait) {
	if w.Grace {
		m.end(e, w, nil)
		return
	}
	err := ErrTimeout
	if last := m.lastError(e.key, w.Wait); last != nil {
		err = fmt.Errorf("%w (last error: %w)", err, last)
	}
	m.end(e, w, err)
}

func (m *Manager) lastError(key Key, what Wait) error {
	if m.LastError == nil {
		return nil
	}
	return m.LastError(key, what)
}

func (m *Manager) end(e *entry, w *wait, err error) {
	m.disarm(w)
	w.err = err
	if err == nil {
		w.state = resolved
		return
	}
	w.state = failed
	if e.role != free {
		m.timedOut[e.key] = e.status()
	}
}

func (m *Manager) disarm(w *wait) {
	if w.slot > 0 {
		heap.Remove(&m.deadlines, int(w.slot)-1)
	}
}

// Outcome sums up the waits of the ticket's entry.
func (m *Manager) Outcome(t Ticket) Outcome {
	e := t.current()
	if e == nil || !e.started {
		return Waiting
	}
	outcome := Satisfied
	for i := range e.waits {
		switch e.waits[i].state {
		case open:
			return Waiting
		case failed:
			outcome = GaveUp
		}
	}
	return outcome
}

// Failed reports whether a wait of the ticket's entry has timed out or failed. Others may still be open.
func (m *Manager) Failed(t Ticket) bool {
	e := t.current()
	return e != nil && slices.ContainsFunc(e.waits, func(w wait) bool { return w.state == failed })
}

// armed is an open wait that has a deadline.
type armed struct {
	entry  *entry
	number int
}

func (a armed) wait() *wait { return &a.entry.waits[a.number] }

// deadlineHeap has the earliest first, and the oldest generation first among equals.
type deadlineHeap []armed

func (h deadlineHeap) Len() int { return len(h) }

func (h deadlineHeap) Less(i, j int) bool {
	if c := h[i].wait().deadline.Compare(h[j].wait().deadline); c != 0 {
		return c < 0
	}
	return h[i].entry.generation < h[j].entry.generation
}

func (h deadlineHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].wait().slot, h[j].wait().slot = int32(i+1), int32(j+1)
}

func (h *deadlineHeap) Push(x any) {
	a := x.(armed)
	*h = append(*h, a)
	a.wait().slot = int32(len(*h))
}

// Pop returns nothing, since nobody needs it.
func (h *deadlineHeap) Pop() any {
	last := len(*h) - 1
	(*h)[last].wait().slot = 0
	(*h)[last], *h = armed{}, (*h)[:last]
	return nil
}
