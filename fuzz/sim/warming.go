package sim

import (
	"cmp"
	"strings"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

// This file is the half of the model that time drives.

const lookupLimit = time.Minute

// settle draws every conclusion that the present instant allows.
func (m *model) settle() {
	for m.beginFollowers() || m.each(m.begin) || m.each(m.finish) || m.each(m.expire) || m.each(m.applyCap) || m.each(m.releaseLate) || m.nextPhase() {
		continue
	}
}

// each applies a rule to all that is warming, and reports whether it changed anything.
func (m *model) each(rule func(*slot, *version) bool) (changed bool) {
	for _, s := range m.slots {
		if s.warming != nil && rule(s, s.warming) {
			changed = true
		}
	}
	return changed
}

// begin starts a version's waits once its phase has come (S5). Nothing waits for what is held (U3).
func (m *model) begin(s *slot, v *version) bool {
	if v.begun || m.phase < min(v.phase, initmgr.FirstLDS) {
		return false
	}
	v.begun = true
	if s.name == "" {
		m.await(s, firstResponse, key{}, m.fetch)
	}
	if v.dns != "" {
		m.await(s, dns, key{}, 15*time.Second)
		v.lookupAt = m.now
	}
	for _, k := range v.needs() {
		h := m.hold(k)
		v.usedHeld = v.usedHeld || h.value != nil
		switch {
		case v.lack: // a closed chain or cluster waits for nothing (U8)
		case h.value == nil:
			if w := m.await(s, k.typ, k, v.fetchTimeout()); h.failed {
				m.giveUp(s, w)
			}
		case k.typ == eds && v.grace != "":
			m.await(s, v.grace, k, map[string]time.Duration{shortGrace: time.Second, longGrace: 15 * time.Second}[v.grace])
		default:
			m.note("held resource used at once", true)
			if k.typ != rds { // the clock starts all the same
				m.await(s, k.typ, k, v.fetchTimeout())
				delete(v.waits, k.typ)
			}
		}
		if k.typ == eds && h.value != nil && !v.lack {
			v.setHosts(h.value.hosts, m.now)
		}
	}
	return true
}

// await adds a wait. Its deadline runs from the name's first wait of the kind, and only ever comes closer (S3).
func (m *model) await(s *slot, kind string, on key, timeout time.Duration) *wait {
	c := cmp.Or(s.clocks[kind], &clock{m.now, never})
	if timeout > 0 {
		c.deadline = min(c.deadline, c.start+timeout)
	}
	m.note("deadline inherited by a replacement", c.start < m.now && c.deadline != never)
	w := &wait{clock: c, on: on}
	s.clocks[kind], s.warming.waits[kind] = c, w
	return w
}

func (m *model) giveUp(s *slot, w *wait) {
	w.gaveUp, s.overdue = true, true
	m.note("overdue guard closes a serving "+nouns[s.typ], s.unguarded())
	if s.blocks {
		m.timedOut[s.key] = true
	}
}

// finish activates a version whose waits have ended, unless one gave up and another version serves (U1).
func (m *model) finish(s *slot, v *version) bool {
	if v.checking && v.unjudged() == 0 {
		delete(v.waits, firstChecks)
	}
	for _, w := range v.waits {
		if !w.gaveUp {
			return false
		}
	}
	switch {
	case !v.begun:
		return false
	case len(v.waits) > 0 && s.active != nil:
		m.note("timeout that leaves the old version serving", true)
		blocked := s.blocks
		s.blocks = false
		return blocked
	case v.checked && !v.checking:
		v.checking = true
		for id, h := range v.hosts {
			h.resultAt = m.now + checkDelay[id]
		}
		m.note("wait for health checks", len(v.hosts) > 0)
		m.await(s, firstChecks, key{}, checkTimeout)
	case s.name == "":
		delete(m.slots, s.key)
	default:
		if old := s.active; old != nil && (old.refreshedAt == m.now || old.lookupAt == m.now && !old.hanging) {
			m.racy = true // the old version's timer fires as it is closed, so that lookup may or may not be made
		}
		s.active, s.warming = v, nil
	}
	return true
}

func (v *version) unjudged() (n int) {
	for _, h := range v.hosts {
		if v.checking && !h.judged {
			n++
		}
	}
	return n
}

func isGrace(kind string) bool { return kind == shortGrace || kind == longGrace }

func (m *model) expire(s *slot, v *version) (changed bool) {
	for kind, w := range v.waits {
		if w.gaveUp || w.deadline > m.now {
			continue
		}
		changed = true
		if isGrace(kind) {
			m.note("grace ran out", true)
			delete(v.waits, kind)
			continue
		}
		m.note("wait timed out", true)
		certain := m.timedOut[s.key]
		m.giveUp(s, w)
		if h := v.hosts['4']; kind == firstChecks && s.blocks && h != nil && h.resultAt == m.now {
			m.timedOut[s.key] = certain
		}
	}
	return changed
}

// applyCap ends every wait that holds up start-up at the start timeout. It does not cut short the grace of a late name,
// which may be replacing a serving version (U1).
func (m *model) applyCap(s *slot, v *version) (changed bool) {
	if !s.blocks || m.now < m.cap {
		return false
	}
	if s.late && (v.waits[shortGrace] != nil || v.waits[longGrace] != nil) {
		m.note("start timeout during a grace", true)
		s.blocks, m.timedOut[s.key] = false, true
		return true
	}
	for _, w := range v.waits {
		if !w.gaveUp {
			m.note("start timeout", true)
			w.deadline, changed = m.cap, true
		}
	}
	return changed
}

func (m *model) releaseLate(s *slot, _ *version) bool {
	if !s.blocks || !s.late || m.now < m.lateEnds[s.typ] {
		return false
	}
	m.note("late name left behind", true)
	s.blocks, m.timedOut[s.key] = false, true
	return true
}

func (m *model) nextPhase() bool {
	if m.phase == initmgr.Ready || m.each(func(s *slot, v *version) bool { return s.blocks && v.phase <= m.phase }) {
		return false
	}
	m.phase++
	return true
}

// nextEvent is when something will happen if the control plane stays silent.
func (m *model) nextEvent() instant {
	next := never
	for v := range m.versions {
		next = min(next, v.lookupAt)
		for _, h := range v.hosts {
			if v.checking && !h.judged {
				next = min(next, h.resultAt)
			}
		}
	}
	m.each(func(s *slot, v *version) bool {
		for _, w := range v.waits {
			if !w.gaveUp {
				next = min(next, w.deadline)
			}
		}
		if s.blocks {
			next = min(next, m.cap)
			if s.late {
				next = min(next, m.lateEnds[s.typ])
			}
		}
		return false
	})
	return next
}

// runTo goes to an instant before which nothing happens, and through all that happens in it. What has lost its last
// user by then is forgotten.
func (m *model) runTo(now instant) {
	for m.now = now; m.nextEvent() <= now; {
		m.newBatch()
		m.settle()
		m.newBatch()
		m.results()
		m.settle()
	}
	m.newBatch()
	for k, h := range m.held {
		if h.usedIn != m.batch {
			delete(m.held, k)
		}
	}
}

func (m *model) newBatch() {
	m.batch++
	for k, h := range m.held {
		for v := range m.versions {
			if v.uses(k) {
				h.usedIn = m.batch
			}
		}
		for _, f := range m.followers {
			if f.begun && f.uses(k) {
				h.usedIn = m.batch
			}
		}
	}
}

// results takes the health checks and lookups that are due.
func (m *model) results() {
	for v := range m.versions {
		for _, h := range v.hosts {
			h.judged = h.judged || v.checking && h.resultAt <= m.now
		}
		if v.lookupAt > m.now {
			continue
		}
		record, exists := m.records[key{dns, v.dns}]
		if !v.hanging {
			m.lookups++
			if v.lookedUp {
				v.refreshedAt = m.now
			}
			v.lookedUp = true
		}
		v.hanging = !v.hanging && !exists
		if v.hanging {
			v.lookupAt = m.now + lookupLimit
			continue
		}
		v.lookupAt = m.now + dnsRefresh
		if exists && !record.bad {
			v.setHosts(record.hosts, m.now)
			delete(v.waits, dns)
			continue
		}
		m.each(func(s *slot, warming *version) bool {
			if w := v.waits[dns]; warming == v && w != nil {
				m.note("failed lookup while warming", true)
				m.giveUp(s, w)
			}
			return false
		})
	}
}

// omittedFrom returns a name that is pending or waited for, and that the text of /init_dump lacks, if there is one (S4).
func (m *model) omittedFrom(page string) (omitted string) {
	page = strings.ReplaceAll(page, `\`, "")
	m.each(func(s *slot, v *version) bool {
		names := []string{s.name}
		for _, w := range v.waits {
			names = append(names, w.on.name)
		}
		for _, name := range names {
			if !strings.Contains(page, name+`"`) {
				omitted = max(omitted, name)
			}
		}
		return false
	})
	return omitted
}
