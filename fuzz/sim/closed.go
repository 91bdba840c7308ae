package sim

import (
	"cmp"

	initmgr "github.com/hearth/hearth/init"
)

// This file is the part of the model about refusals: what is closed (U8), and what a refused version still asks for (U2).

// nouns are the server's words for the types.
var nouns = map[string]string{cds: "cluster", lds: "listener", rds: "route table", sds: "secret"}

// closed says whether a cluster or listener takes no traffic: it holds a lack, or its update adds a guard and is overdue.
func (s *slot) closed() bool { return s.active.lack || s.unguarded() }

func (s *slot) unguarded() bool {
	if !s.overdue || s.active == nil || s.warming == nil || s.active.lack || s.warming.lack {
		return false
	}
	return guards(s.typ, s.warming.spec) > guards(s.typ, s.active.spec)
}

// guards counts a listener's filter that can deny, or a cluster's TLS and its check of the server.
func guards(typ string, s spec) int {
	switch {
	case typ == cds && s.sds == validation:
		return 2
	case typ == cds && s.sds != "", s.guard:
		return 1
	}
	return 0
}

// closedResources lists those of which the operator must have been warned.
func (m *model) closedResources() (list []initmgr.Key) {
	for k, s := range m.slots {
		if s.active != nil && s.closed() || s.warming != nil && s.warming.lack {
			list = append(list, initmgr.Key{Kind: nouns[k.typ], Name: k.name})
		}
	}
	for k, h := range m.held {
		if h.value != nil && h.value.lack && (k.typ == sds || m.taken(k)) { // a table's lack is found by those that take it
			list = append(list, initmgr.Key{Kind: nouns[k.typ], Name: k.name})
		}
	}
	return list
}

// follower is a rejected version. It waits for nothing, but asks for what it names, since a control plane may withhold a
// whole type until every name in it is asked for.
type follower struct {
	spec
	phase initmgr.Phase
	begun bool
}

func (m *model) reject(k key, value spec) {
	switch {
	case k.typ == lds:
		m.followers[k] = &follower{spec: value, phase: initmgr.FirstLDS}
	case value.eds != "":
		m.followers[k] = &follower{spec: value, phase: initmgr.Secondary}
	default:
		m.followers[k] = &follower{spec: value, phase: initmgr.Primary}
	}
}

func (m *model) beginFollowers() (changed bool) {
	for _, f := range m.followers {
		if f.begun || m.phase < f.phase {
			continue
		}
		f.begun, changed = true, true
		for _, k := range f.needs() {
			m.note("rejected version asks for what it names", true)
			m.hold(k)
		}
	}
	return changed
}

// hold subscribes to a resource, unless that is done.
func (m *model) hold(k key) *holding {
	h := cmp.Or(m.held[k], &holding{usedIn: m.batch})
	m.racy = m.racy || h.usedIn != m.batch // its last user left a moment ago, so it may or may not have been dropped
	m.held[k], h.usedIn = h, m.batch
	return h
}

// taken says whether some version that can serve uses a resource.
func (m *model) taken(k key) bool {
	for v := range m.versions {
		if v.uses(k) && !v.lack {
			return true
		}
	}
	return false
}

// judgedByUsers says that a route table or secret is sound in itself, so that only a version that takes it finds its fault.
func judgedByUsers(k key, s spec) bool { return k.typ != eds && (s.lack || s.bad && s.rev != "") }

// revision names the version of a route table or secret that is in force, if there is one and it is not closed.
func (m *model) revision(typ, name string) string {
	if h := m.held[key{typ, name}]; h != nil && h.value != nil && !lacksAsAWhole(typ, *h.value) {
		return revision(name, *h.value)
	}
	return ""
}

// greeting is what a version of a listener tells its clients.
func (m *model) greeting(v *version) string {
	return greeting(v.label, m.revision(rds, v.rds), m.revision(sds, v.sds))
}
