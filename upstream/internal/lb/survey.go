package lb

import (
	"slices"

	"github.com/hearth/hearth/upstream/assignment"
)

// Scope says which hosts a request's criteria have led to.
type Scope uint8

// The scopes.
const (
	NoSubsets     Scope = iota // the cluster has none, so criteria do not count
	NoFallback                 // no subset has the criteria, and nothing takes its place
	MatchedSubset              // a subset has all of them, or those that its selector falls back to
	SingleHost                 // the same, under single_host_per_subset
	DefaultSubset              // by a fallback
	AnyEndpoint                // by a fallback
)

// Survey is where the picks of a request could go.
type Survey[H Host] struct {
	Scope   Scope
	Members []Member[H] // those within the scope
	Levels  []Level     // theirs, by priority
	Load    Load
	// FailsInPanic says that a priority in panic refuses its share.
	FailsInPanic bool
}

// Survey follows criteria, which may be nil, as [Balancer.Pick] would after an update with these members. It counts nothing,
// keeps nothing, and does not call the policy.
func (b *Balancer[H]) Survey(members []Member[H], a *assignment.Assignment, criteria *Criteria) Survey[H] {
	c := newCluster(&input[H]{members: narrow(b.config.random, b.zones, members), assignment: a}, b.config, b.zones, new(counters))
	if b.config.subsets == nil {
		return c.survey(c.everyone(), NoSubsets)
	}
	found, s := c.survey(nil, NoFallback), newSubsets(c, nil)
	s.survey = func(chosen selection, scope Scope) bool {
		found = c.survey(chosen, scope)
		return slices.ContainsFunc(found.Members, found.Takes)
	}
	s.pick(&Request[H]{Subset: criteria})
	return found
}

func (c *cluster[H]) survey(chosen selection, scope Scope) Survey[H] {
	s := Survey[H]{Scope: scope, Levels: c.emptyLevels(len(c.places)), FailsInPanic: c.config.zone.failOnPanic && !c.config.Hashes}
	for _, i := range chosen {
		m := c.members[i]
		s.Members = append(s.Members, m)
		s.Levels[m.Group.Priority].add(m.Health, m.Endpoint.Weight)
	}
	s.Load = PriorityLoad(s.Levels, c.config.PanicThreshold())
	return s
}

// Takes reports whether one of the survey's members can be picked.
func (s *Survey[H]) Takes(m Member[H]) bool {
	p := m.Group.Priority
	switch {
	case s.Scope == SingleHost:
		return true
	case s.Load.Panic[p]:
		return !s.FailsInPanic && s.Load.Healthy[p]+s.Load.Degraded[p] > 0
	case m.Health == Degraded:
		return s.Load.Degraded[p] > 0
	}
	return m.Health == Healthy && s.Load.Healthy[p] > 0
}

func (s *subsets[H]) scopeOf(leaf *subset[H]) Scope {
	switch leaf {
	case &s.all:
		return AnyEndpoint
	case &s.byDefault:
		return DefaultSubset
	}
	return MatchedSubset
}

// panicking is false for a nil pool.
func (p *pool[H]) panicking() bool {
	if p == nil {
		return false
	}
	for i := range p.tiers {
		if p.load.Panic[i] && p.tiers[i].level.Hosts > 0 && p.load.Healthy[i]+p.load.Degraded[i] > 0 {
			return true
		}
	}
	return false
}

// panicking is false for nil subsets.
func (s *subsets[H]) panicking() bool {
	if s == nil {
		return false
	}
	found := s.all.panicking() || s.byDefault.panicking()
	for n := range s.roots {
		found = found || s.roots[n].panicking()
	}
	return found
}

func (node *subset[H]) panicking() bool {
	for _, child := range node.children {
		if child.panicking() {
			return true
		}
	}
	return node.pool.value.Load().panicking()
}
