package initmgr

import (
	"container/heap"
	"slices"
	"time"
)

// EventKind says what happened.
type EventKind uint8

// The kinds of event.
const (
	Begin   EventKind = iota + 1 // the entry's phase has come: it may start to warm
	Expired                      // one of the entry's waits has reached its deadline
	Entered                      // a phase has begun
)

// Event is something that the owner must act on before it calls [Manager.Next] again.
type Event struct {
	Kind   EventKind
	Ticket Ticket // for Begin and Expired
	Wait   Wait   // for Expired
	Phase  Phase  // for Entered
}

// Next returns the next event that is due. Call it only between batches.
func (m *Manager) Next(now time.Time) (Event, bool) {
	if m.phase == Loading {
		return Event{}, false
	}
	if e := m.nextUnstarted(); e != nil {
		e.started = true
		return Event{Kind: Begin, Ticket: e.ticket()}, true
	}
	if m.phase < Ready && due(m.capped, now) {
		m.applyCap()
	}
	if len(m.deadlines) > 0 && due(m.deadlines[0].wait().deadline, now) {
		first := m.deadlines[0]
		m.expire(first.entry, first.wait())
		return Event{Kind: Expired, Ticket: first.entry.ticket(), Wait: first.wait().Wait}, true
	}
	if m.phase == Ready {
		return Event{}, false
	}
	if due(m.windows[m.phase.closes()].until, now) {
		m.releaseLate()
	}
	for _, held := range m.holding[:m.phase+1] {
		if len(held) > 0 {
			return Event{}, false
		}
	}
	m.phase++
	return Event{Kind: Entered, Phase: m.phase}, true
}

func (m *Manager) nextUnstarted() *entry {
	for p := range m.phase + 1 {
		for queue := &m.unstarted[p]; len(*queue) > 0; {
			t := (*queue)[0]
			*queue = (*queue)[1:]
			if len(*queue) == 0 {
				*queue = nil
			}
			if !t.stale() {
				return t.entry
			}
		}
	}
	return nil
}

// applyCap brings forward the deadline of every wait that holds up start-up. A late entry in a grace is released
// instead: it may be replacing a serving version, which the start timeout must not displace.
func (m *Manager) applyCap() {
	if len(m.deadlines) > 0 && !m.deadlines[0].wait().deadline.After(m.capped) {
		return // those come first anyway, and looking only when they are gone keeps the work linear
	}
	for _, held := range m.holding {
		for _, e := range slices.Clone(held) {
			if e.role == late && slices.ContainsFunc(e.waits, func(w wait) bool { return w.Grace && w.state == open }) {
				m.leaveBehind(e)
				continue
			}
			for i := range e.waits {
				if w := &e.waits[i]; w.state == open {
					m.disarm(w)
					w.deadline = m.capped
					heap.Push(&m.deadlines, armed{e, i})
				}
			}
		}
	}
}

// releaseLate stops waiting for the names that joined the current phase late. They go on warming.
func (m *Manager) releaseLate() {
	closing := m.phase.closes()
	for _, held := range m.holding[:closing+1] {
		for _, e := range slices.Clone(held) {
			if e.role == late {
				m.leaveBehind(e)
			}
		}
	}
	m.windows[closing] = window{closed: true}
}

func (m *Manager) leaveBehind(e *entry) {
	m.Release(e.ticket())
	s := e.status()
	for i := range s.Waits {
		if w := &s.Waits[i]; w.Err == nil {
			w.Err = m.lastError(s.Key, w.Wait)
		}
	}
	m.timedOut[s.Key] = s
}

func due(deadline, now time.Time) bool { return !deadline.IsZero() && !deadline.After(now) }

// Deadline is when [Manager.Next] may have an event although nothing else has happened. It is zero for never.
func (m *Manager) Deadline() time.Time {
	var next time.Time
	if len(m.deadlines) > 0 {
		next = m.deadlines[0].wait().deadline
	}
	if m.phase < Ready {
		next = earlier(earlier(next, m.capped), m.windows[m.phase.closes()].until)
	}
	return next
}

// earlier returns the earlier of two deadlines, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
