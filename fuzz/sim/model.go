package sim

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	initmgr "github.com/hearth/hearth/init"
)

// instant is a time since the start of a history.
type instant = time.Duration

const never = instant(math.MaxInt64)

// The kinds of wait that are not named after a type.
const (
	firstResponse = "response"
	shortGrace    = "1s grace"
	longGrace     = "15s grace"
	firstChecks   = "checks"
)

// model is what Hearth promises, written as plainly as possible: it has no goroutines, generations or queues, and looks
// at everything after each event. It shares no code with the server, only the names of the phases.
type model struct {
	setup
	records map[key]spec // DNS
	seen    map[string]bool

	now       instant
	phase     initmgr.Phase
	slots     map[key]*slot
	held      map[key]*holding   // the assignments, route tables and secrets in use
	followers map[key]*follower  // by the cluster or listener whose latest version is invalid
	lateEnds  map[string]instant // by cds or lds: when names that joined late stop holding up start-up
	timedOut  map[key]bool       // false where a result and its deadline tie, so that either may be reported
	lookups   int
	batch     int
	racy      bool // what comes next depends on the scheduler, or on a fault that nothing has looked for yet
	// mayHaveCut says that a guard has inherited a missed deadline, and so closed its listener at least while it was built.
	mayHaveCut bool
	// mayDistrust says that the validation context has been closed at some time since clients were last compared, and distrusted
	// that it was at that comparison.
	mayDistrust, distrusted bool
}

// slot is a cluster, a listener, or (with no name) the first response of their type.
type slot struct {
	key
	active, warming *version
	// These last for as long as something is warming, through any replacement.
	since        instant
	blocks, late bool
	overdue      bool              // a wait was given up
	clocks       map[string]*clock // by kind of wait
}

type clock struct{ start, deadline instant }

type version struct {
	spec     // what takes effect
	asSent   spec
	label    string
	phase    initmgr.Phase
	grace    string // the kind of wait if the assignment is held already; empty for none
	begun    bool
	usedHeld bool             // it began with a resource that was there already
	waits    map[string]*wait // those not yet satisfied, by kind
	hosts    map[rune]*host
	checking bool
	lookupAt instant // when the next lookup starts, or the hanging one fails
	hanging  bool

	lookedUp    bool
	refreshedAt instant // when the latest lookup but the first started
}

type wait struct {
	*clock
	on     key
	gaveUp bool
}

type host struct {
	resultAt instant // of the first check
	judged   bool
}

type holding struct {
	value           *spec // the last good one
	failed, removed bool  // by the last word from the control plane
	usedIn          int   // the last batch that began with a user, or gave it one
}

func newModel(b setup) *model {
	m := &model{
		setup: b, records: map[key]spec{}, seen: map[string]bool{}, phase: initmgr.StaticPrimary,
		slots: map[key]*slot{}, held: map[key]*holding{}, lateEnds: map[string]instant{}, timedOut: map[key]bool{},
		followers: map[key]*follower{},
	}
	m.cap = cmp.Or(m.cap, never)
	add := func(k key, s spec, phase initmgr.Phase) {
		m.slots[k] = &slot{key: k, warming: newVersion(k, s, phase), blocks: true, clocks: map[string]*clock{}}
	}
	add(key{typ: cds}, spec{}, initmgr.FirstCDS)
	add(key{typ: lds}, spec{}, initmgr.FirstLDS)
	for k, s := range b.static {
		switch {
		case k.typ == lds:
			add(k, s, initmgr.Listeners)
		case s.eds != "":
			add(k, s, initmgr.StaticSecondary)
		default:
			add(k, s, initmgr.StaticPrimary)
		}
	}
	m.settle()
	m.runTo(0)
	return m
}

func newVersion(k key, s spec, phase initmgr.Phase) *version {
	v := &version{spec: s, asSent: s, label: label(s), phase: phase, waits: map[string]*wait{}, lookupAt: never, refreshedAt: never}
	switch {
	case k.typ == cds && s.lack: // it has no hosts, and only asks for what it names (U8)
		v.spec = spec{eds: s.eds, sds: s.sds, lack: true}
	case k.typ == cds && s.eds == "" && s.dns == "":
		v.setHosts(s.hosts, 0)
	}
	return v
}

func (m *model) note(situation string, happened bool) {
	if happened {
		m.seen[situation] = true
	}
}

// versions yields those that have begun.
func (m *model) versions(yield func(*version) bool) {
	for _, s := range m.slots {
		for _, v := range [...]*version{s.active, s.warming} {
			if v != nil && v.begun && !yield(v) {
				return
			}
		}
	}
}

func (s spec) needs() []key {
	return slices.DeleteFunc([]key{{eds, s.eds}, {rds, s.rds}, {sds, s.sds}}, func(k key) bool { return k.name == "" })
}

func (s spec) uses(k key) bool {
	return k == key{eds, s.eds} || k == key{rds, s.rds} || k == key{sds, s.sds}
}

// receive applies one response as one batch (S2).
func (m *model) receive(r *response) {
	m.newBatch()
	if wildcard(r.typ) {
		m.receiveSet(r)
	}
	for k, h := range m.held {
		if value, sent := r.resources[k.name]; k.typ == r.typ && (sent || slices.Contains(r.removed, k.name)) {
			m.receiveNamed(k, h, value, !sent)
		}
	}
	m.settle()
	m.runTo(m.now)
}

func (m *model) receiveSet(r *response) {
	if first := m.slots[key{typ: r.typ}]; first != nil {
		clear(first.warming.waits)
	}
	for _, name := range names[r.typ] {
		k := key{r.typ, name}
		value, sent := r.resources[name]
		removed := !sent && (!m.delta || slices.Contains(r.removed, name))
		if sent || removed || r.first && m.slots[k] == nil { // a name that was only rejected is not claimed, and so would have come
			delete(m.followers, k)
		}
		switch s := m.slots[k]; {
		case removed: // U6
			m.note("removal while warming", s != nil && s.warming != nil)
			delete(m.slots, k)
			delete(m.timedOut, k)
		case !sent:
		case value.bad: // U4
			m.note("rejection that keeps a good version", s != nil)
			m.reject(k, value)
		case s != nil && s.warming != nil && s.warming.asSent == value: // U1
			m.note("repeat while warming", true)
		case s != nil && s.active != nil && s.active.asSent == value: // U1
			m.note("revert to the active version", s.warming != nil)
			s.warming = nil
		default:
			m.note("lack closes a serving "+nouns[k.typ], value.lack && s != nil && s.active != nil && !s.active.lack)
			m.note("update of a closed "+nouns[k.typ], s != nil && s.active != nil && s.closed())
			m.replace(k, value)
		}
	}
}

// replace makes a version the warming one. Whatever the name had been waiting under stays as it is (S1, S3).
func (m *model) replace(k key, value spec) {
	s := cmp.Or(m.slots[k], &slot{key: k})
	m.slots[k] = s
	v := newVersion(k, value, initmgr.Primary)
	first, last := initmgr.FirstCDS, initmgr.Secondary
	if k.typ == lds {
		v.phase, first, last = initmgr.Listeners, initmgr.FirstLDS, initmgr.Listeners
	} else if value.eds != "" {
		v.phase = initmgr.Secondary
	}
	switch serving := s.active != nil && !s.active.lack && s.active.eds == value.eds; { // U3
	case serving && (s.active.sds != value.sds || value.sds != "" && s.active.timeout != value.timeout):
		v.grace = longGrace
	case serving, s.warming != nil && !s.warming.lack && s.warming.eds == value.eds:
		v.grace = shortGrace
	}
	if s.warming != nil {
		m.note("replacement while warming", true)
		m.note("replacement that holds up start-up", s.blocks)
		m.note("move between primary and secondary", s.blocks && s.warming.phase != v.phase)
		s.warming = v
		m.mayHaveCut = m.mayHaveCut || k.typ == lds && s.unguarded()
		return
	}
	s.warming, s.since, s.clocks, s.overdue = v, m.now, map[string]*clock{}, false
	s.blocks, s.late = m.phase <= last, m.phase > first
	if s.blocks && s.late {
		if m.lateEnds[k.typ] == 0 {
			m.lateEnds[k.typ] = m.now + lateAllowance(value)
		}
		s.blocks = m.now < m.lateEnds[k.typ]
		m.note("late join", s.blocks)
	}
}

// lateAllowance is how long the first late name, and all after it, are waited for.
func lateAllowance(s spec) time.Duration {
	if len(s.needs()) == 0 || s.lack || s.dns != "" || s.fetchTimeout() == 0 {
		return 15 * time.Second
	}
	return s.fetchTimeout()
}

func (m *model) receiveNamed(k key, h *holding, value spec, removed bool) {
	m.note("removal of a resource in use", removed && h.value != nil)
	m.note("rejection that keeps a good version", value.bad && h.value != nil)
	m.note("lack in a "+nouns[k.typ], value.lack && m.taken(k))
	m.racy = m.racy || judgedByUsers(k, value) && !m.taken(k)
	h.failed = removed || value.bad
	if !value.bad {
		h.removed = removed
	}
	if !h.failed {
		h.value = &value
		m.mayDistrust = m.mayDistrust || k == key{sds, validation} && value.lack
	}
	for _, s := range m.slots {
		if s.warming == nil {
			continue
		}
		for kind, w := range s.warming.waits {
			switch {
			case w.on != k:
			case !h.failed:
				m.note("arrival after the timeout", w.gaveUp)
				m.note("grace ended by a fresh assignment", kind != k.typ)
				delete(s.warming.waits, kind)
			case h.value == nil:
				m.note("wait ended by a rejection or removal", true)
				m.giveUp(s, w)
			}
		}
	}
	for v := range m.versions {
		if k == (key{eds, v.eds}) && !h.failed && !v.lack {
			before := maps.Clone(v.hosts)
			v.setHosts(value.hosts, m.now)
			for id, h := range v.hosts {
				m.note("checked host outlives an update", h.judged && before[id] == h && !maps.Equal(before, v.hosts))
			}
		}
	}
}

// setHosts keeps all that is known of the hosts that stay (U5).
func (v *version) setHosts(ids string, now instant) {
	next := map[rune]*host{}
	for _, id := range ids {
		next[id] = v.hosts[id]
		if next[id] == nil {
			next[id] = &host{resultAt: now + checkDelay[id]}
		}
	}
	v.hosts = next
}

func (m *model) editDNS(s step) {
	m.records[s.key] = s.spec
	if s.op == "delete" {
		delete(m.records, s.key)
		return
	}
	for v := range m.versions {
		if v.hanging && v.dns == s.name {
			v.lookupAt = m.now
		}
	}
	m.runTo(m.now)
}
