package initcheck

import (
	"cmp"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

const (
	nameCount = 3
	never     = 1000 * time.Hour
)

// model is start-up from the first CDS response on, for clusters that each wait for one thing. Times run from 0.
type model struct {
	now, cap, lateEnd time.Duration // lateEnd is 0 before the first late join
	phase             initmgr.Phase
	items             [nameCount]item
}

type item struct {
	pending, begun, blocks, late bool
	phase                        initmgr.Phase
	timeout                      time.Duration // of the latest version
	since                        time.Duration
	waitedSince, deadline        time.Duration // never, until some version has begun
	timedOut                     bool
}

// add leaves a pending name's standing and clock as they are.
func (m *model) add(name int, phase initmgr.Phase, timeout time.Duration) {
	it := &m.items[name]
	if !it.pending {
		*it = item{pending: true, since: m.now, waitedSince: never, deadline: never, timedOut: it.timedOut}
		it.blocks, it.late = m.phase < initmgr.Ready, m.phase > initmgr.FirstCDS
		if it.blocks && it.late {
			m.lateEnd = cmp.Or(m.lateEnd, m.now+cmp.Or(timeout, 15*time.Second))
			it.blocks = m.now < m.lateEnd
		}
	}
	it.phase, it.timeout, it.begun = phase, timeout, false
}

func (m *model) remove(name int) { m.items[name] = item{} }

func (m *model) complete(name int) { m.items[name] = item{timedOut: m.items[name].timedOut} }

// endBatch is the only place where anything begins or expires, or a phase ends.
func (m *model) endBatch() {
	for m.phase = max(m.phase, initmgr.Primary); ; {
		held := false
		for name := range m.items {
			it := &m.items[name]
			if it.pending && !it.begun && it.phase <= m.phase {
				if it.begun, it.waitedSince = true, min(it.waitedSince, m.now); it.timeout > 0 {
					it.deadline = min(it.deadline, it.waitedSince+it.timeout)
				}
			}
			if it.begun && (it.deadline <= m.now || it.blocks && m.cap <= m.now) {
				it.timedOut = it.timedOut || it.blocks
				m.complete(name)
			}
			if it.blocks && it.late && m.lateEnd <= m.now {
				it.blocks, it.timedOut = false, true
			}
			held = held || it.blocks && it.phase <= m.phase
		}
		switch {
		case held || m.phase == initmgr.Ready:
			return
		case m.phase == initmgr.Primary:
			m.phase = initmgr.Secondary
		default:
			m.phase = initmgr.Ready
		}
	}
}

// next is when something will happen by itself.
func (m *model) next() time.Duration {
	next := never
	for _, it := range m.items {
		if it.begun {
			next = min(next, it.deadline)
		}
		if it.blocks {
			next = min(next, m.cap)
		}
	}
	if m.phase < initmgr.Ready && m.lateEnd > m.now {
		next = min(next, m.lateEnd)
	}
	return next
}
