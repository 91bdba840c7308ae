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

// Survey follows criteria, which may be nil, as [Balancer.Pick] would after an update with these blocks. It counts nothing,
// keeps nothing, and does not call the policy.
func (b *Balancer[H]) Survey(blocks []*Block[H], a *assignment.Assignment, criteria *Criteria) Survey[H] {
	c, all := newCluster(&input[H]{blocks: narrow(b.config.random, b.zones, blocks), assignment: a}, b.config, b.zones, new(counters))
	if b.config.subsets == nil {
		return c.survey(all, NoSubsets)
	}
	found, s := c.survey(nil, NoFallback), newSubsets(c, all, nil)
	s.survey = func(chosen []*Member[H], scope Scope) error {
		found = c.survey(selectionOf(chosen), scope)
		if !slices.ContainsFunc(found.Members, found.Takes) {
			return ErrNoHost
		}
		return nil
	}
	_, _ = s.pick(&Request[H]{Subset: criteria}, nil) // found has the outcome
	return found
}

func (c *cluster[H]) survey(chosen selection[H], scope Scope) Survey[H] {
	s := Survey[H]{Scope: scope, Levels: c.levels(chosen.byPriority(len(c.places))), FailsInPanic: c.config.zone.failOnPanic && !c.config.Hashes}
	for m := range chosen.all() {
		s.Members = append(s.Members, *m)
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
