// Package initmgr tracks what is warming and decides when each phase of start-up ends.
//
// It is a plain state machine: it has no goroutine, reads no clock and does no I/O. Pending work is a set keyed by kind
// and name, and each entry has a generation. So replacing an entry is one step, and a late completion of the replaced
// one does nothing.
package initmgr

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// DefaultTimeout is how long names that join a phase late are waited for, when the first has no timeout of its own.
const DefaultTimeout = 15 * time.Second

// Key names a piece of pending work, such as the cluster "web".
type Key struct{ Kind, Name string }

// Ticket is one generation of a key. Methods that are given the ticket of a replaced, removed or completed generation
// do nothing.
type Ticket struct {
	Key
	Generation uint64

	entry *entry // spares each call a look-up
}

// current returns the ticket's entry, or nil if its generation is over.
func (t Ticket) current() *entry {
	if t.entry == nil || t.entry.generation != t.Generation {
		return nil
	}
	return t.entry
}

// role says whether an entry holds up start-up.
type role uint8

const (
	free   role = iota // it does not
	member             // it came with its phase's first batch, and does until its own waits end
	late               // it came afterwards, and does until the deadline that all late entries share
)

type entry struct {
	key        Key
	generation uint64 // 0 once it is no longer pending
	phase      Phase
	role       role
	started    bool
	slot       int32     // place in Manager.holding, unless its role is free
	since      time.Time // when the name became pending; replacement keeps it
	waits      []wait    // of this generation
	clocks     []clock   // of earlier generations, one for each kind of wait
}

func (e *entry) ticket() Ticket { return Ticket{e.key, e.generation, e} }

// turn is a generation's place in the line for Begin events.
type turn struct {
	entry      *entry
	generation uint64
}

func (t turn) stale() bool { return t.entry.generation != t.generation }

// window is the time for which a phase waits for the names that join it late.
type window struct {
	until  time.Time // zero before the first late join, and once closed
	closed bool
}

// Manager is the state machine. It is for one goroutine.
//
// Its owner applies one update as a batch of calls to Add and Remove, then calls Next until it has no more events.
// Phases end only inside Next, so no batch can signal ready half way. On a Begin event the owner declares the entry's
// waits with Await. Once Outcome is no longer Waiting, it calls Complete or Release. It calls Next again at Deadline.
type Manager struct {
	// LastError, if set, says what has kept an open wait from ending, or returns nil. It is asked when the manager stops
	// waiting, for [Manager.TimedOut], and must not call the manager.
	LastError func(Key, Wait) error

	phase      Phase
	generation uint64
	entries    map[Key]*entry
	holding    [Ready][]*entry   // by phase, the entries whose role is not free
	unstarted  [Ready + 1][]turn // by the phase that opens them; some may be stale
	deadlines  deadlineHeap
	windows    [Ready]window // by closing phase
	capped     time.Time     // the end of the start timeout; zero without one
	timedOut   map[Key]Status
}

// New returns a manager in the Loading phase.
func New() *Manager {
	return &Manager{entries: map[Key]*entry{}, timedOut: map[Key]Status{}}
}

// Start leaves the Loading phase. Unless timeout is 0, every wait that still holds up start-up then expires after it.
func (m *Manager) Start(timeout time.Duration, now time.Time) {
	if m.phase != Loading {
		return
	}
	m.phase = StaticPrimary
	if timeout > 0 {
		m.capped = now.Add(timeout)
	}
}

// Phase is the current phase.
func (m *Manager) Phase() Phase { return m.phase }

// Opened reports whether the entries of a phase may have begun.
func (m *Manager) Opened(phase Phase) bool { return m.phase >= phase.opens() }

// Grow makes room for n more entries, ahead of a large batch.
func (m *Manager) Grow(n int) {
	entries := make(map[Key]*entry, len(m.entries)+n)
	maps.Copy(entries, m.entries)
	m.entries = entries
}

// Add makes key pending in a phase, in place of any earlier generation. The fetch timeout counts only if this is the
// first name to join the phase late: it then limits the wait for all such names.
func (m *Manager) Add(key Key, phase Phase, fetchTimeout time.Duration, now time.Time) Ticket {
	phase = min(max(phase, StaticPrimary), Ready)
	e := m.entries[key]
	if e == nil {
		e = &entry{key: key, since: now, role: m.join(phase, fetchTimeout, now)}
		m.entries[key] = e
	} else {
		e.fixClocks()
		m.detach(e)
	}
	m.generation++
	e.generation, e.phase, e.started = m.generation, phase, false
	if m.over(phase) {
		e.role = free
	}
	if e.role != free {
		e.slot, m.holding[phase] = int32(len(m.holding[phase])), append(m.holding[phase], e)
	}
	m.enqueue(e)
	return e.ticket()
}

// AddAside is [Manager.Add] for work that begins at once, and holds up no phase.
func (m *Manager) AddAside(key Key, now time.Time) Ticket {
	if m.entries[key] == nil {
		m.entries[key] = &entry{key: key, since: now, role: free}
	}
	return m.Add(key, m.phase, 0, now)
}

func (m *Manager) over(phase Phase) bool { return phase == Ready || m.phase > phase.closes() }

func (m *Manager) join(phase Phase, fetchTimeout time.Duration, now time.Time) role {
	switch {
	case m.over(phase):
		return free
	case m.phase <= phase.fills():
		return member
	}
	w := &m.windows[phase.closes()]
	if w.closed {
		return free
	}
	if w.until.IsZero() {
		w.until = now.Add(cmp.Or(fetchTimeout, DefaultTimeout))
	}
	return late
}

// enqueue lines e up for its Begin event. A queue that cannot open yet is swept as it doubles, so that endless
// replacement does not grow it.
func (m *Manager) enqueue(e *entry) {
	queue := &m.unstarted[e.phase.opens()]
	if len(*queue) > 2*len(m.entries) {
		*queue = slices.DeleteFunc(*queue, turn.stale)
	}
	*queue = append(*queue, turn{e, e.generation})
}

// detach ends the waits of e's generation, and its hold on its phase.
func (m *Manager) detach(e *entry) {
	for i := range e.waits {
		m.disarm(&e.waits[i])
	}
	e.waits = nil
	m.unhold(e)
}

func (m *Manager) unhold(e *entry) {
	if e.role == free {
		return
	}
	held := m.holding[e.phase]
	last := len(held) - 1
	held[e.slot], held[last].slot = held[last], e.slot
	held[last], m.holding[e.phase] = nil, held[:last]
}

func (m *Manager) drop(e *entry) {
	m.detach(e)
	delete(m.entries, e.key)
	e.generation = 0
	if len(m.entries) == 0 { // a map never shrinks, and a cold start may have made these large
		m.entries, m.holding, m.deadlines = map[Key]*entry{}, [Ready][]*entry{}, nil
	}
}

// Remove forgets key, whatever its generation.
func (m *Manager) Remove(key Key) {
	if e := m.entries[key]; e != nil {
		m.drop(e)
	}
	delete(m.timedOut, key)
}

// Complete ends the ticket's entry. It reports whether the ticket was current.
func (m *Manager) Complete(t Ticket) bool {
	e := t.current()
	if e != nil {
		m.drop(e)
	}
	return e != nil
}

// Release keeps the ticket's entry pending, but lets start-up go on without it.
func (m *Manager) Release(t Ticket) {
	if e := t.current(); e != nil {
		m.unhold(e)
		e.role = free
	}
}
