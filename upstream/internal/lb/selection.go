package lb

import (
	"iter"
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

// Block is members that follow each other in config order. It keeps what a balancer has worked out about them, so an update
// costs little for each block that the one before had too.
type Block[H Host] struct {
	Members []Member[H] // they must not change
	run     atomic.Pointer[run[H]]
}

// OneBlock returns the blocks of an update that shares nothing with another.
func OneBlock[H Host](members []Member[H]) []*Block[H] { return []*Block[H]{{Members: members}} }

// Flatten returns the members of the blocks, which nobody may change.
func Flatten[H Host](blocks []*Block[H]) []Member[H] {
	if len(blocks) == 1 {
		return blocks[0].Members
	}
	lists := make([][]Member[H], len(blocks))
	for i, b := range blocks {
		lists[i] = b.Members
	}
	return slices.Concat(lists...)
}

// run is some members of one block, and what holds for them as a whole. It is never empty, and never changes.
type run[H Host] struct {
	members           []*Member[H]
	hosts             []extension.Host
	level             Level
	group             *assignment.Group // of all members; nil if they differ in it
	weight            uint32            // of all members; 0 if they differ in it
	healthy, degraded *run[H]           // those that are so; nil for none
}

// newRun returns nil for no members.
func newRun[H Host](members []*Member[H]) *run[H] {
	if len(members) == 0 {
		return nil
	}
	r := &run[H]{members: members, hosts: make([]extension.Host, len(members)), group: members[0].Group, weight: members[0].Endpoint.Weight}
	for i, m := range members {
		r.hosts[i] = m.Host
		r.level.add(m.Health, m.Endpoint.Weight)
		if m.Group != r.group {
			r.group = nil
		}
		if m.Endpoint.Weight != r.weight {
			r.weight = 0
		}
	}
	r.healthy, r.degraded = r.having(Healthy, r.level.Healthy), r.having(Degraded, r.level.Degraded)
	return r
}

func (r *run[H]) having(health Health, count int) *run[H] {
	switch count {
	case 0:
		return nil
	case len(r.members):
		return r
	}
	return newRun(slices.DeleteFunc(slices.Clone(r.members), func(m *Member[H]) bool { return m.Health != health }))
}

// selection is some of a cluster's members, in config order. Most of its methods take one step for each run.
type selection[H Host] []*run[H]

func everyone[H Host](blocks []*Block[H]) selection[H] {
	s := make(selection[H], 0, len(blocks))
	for _, b := range blocks {
		r := b.run.Load()
		if r == nil {
			members := make([]*Member[H], len(b.Members))
			for i := range members {
				members[i] = &b.Members[i]
			}
			r = newRun(members)
			b.run.Store(r)
		}
		s = s.with(r)
	}
	return s
}

func selectionOf[H Host](members []*Member[H]) selection[H] {
	return selection[H]{}.with(newRun(members))
}

// with appends a run, unless that is nil.
func (s selection[H]) with(r *run[H]) selection[H] {
	if r == nil {
		return s
	}
	return append(s, r)
}

func (s selection[H]) all() iter.Seq[*Member[H]] {
	return func(yield func(*Member[H]) bool) {
		for _, r := range s {
			for _, m := range r.members {
				if !yield(m) {
					return
				}
			}
		}
	}
}

// groups yields the group of some neighbours, and how many they are. A group can come more than once.
func (s selection[H]) groups() iter.Seq2[*assignment.Group, int] {
	return func(yield func(*assignment.Group, int) bool) {
		for _, r := range s {
			for rest := r.members; len(rest) > 0; {
				g, n := r.nextGroup(rest)
				if !yield(g, n) {
					return
				}
				rest = rest[n:]
			}
		}
	}
}

// nextGroup returns the group with which the rest of the run's members begins, and how many in a row have it.
func (r *run[H]) nextGroup(rest []*Member[H]) (*assignment.Group, int) {
	if r.group != nil {
		return r.group, len(rest)
	}
	n := 1
	for n < len(rest) && rest[n].Group == rest[0].Group {
		n++
	}
	return rest[0].Group, n
}

// level counts the members. It says nothing of overprovisioning.
func (s selection[H]) level() (sum Level) {
	for _, r := range s {
		sum.merge(&r.level)
	}
	return sum
}

func (s selection[H]) equalWeights() bool {
	return !slices.ContainsFunc(s, func(r *run[H]) bool { return r.weight == 0 || r.weight != s[0].weight })
}

// priorities returns how many there are, which is at least one.
func (s selection[H]) priorities() int {
	var last uint32
	for g := range s.groups() {
		last = max(last, g.Priority)
	}
	return int(last) + 1
}

// having returns the members that are Healthy, or those that are Degraded.
func (s selection[H]) having(health Health) selection[H] {
	part := func(r *run[H]) *run[H] {
		if health == Healthy {
			return r.healthy
		}
		return r.degraded
	}
	if !slices.ContainsFunc(s, func(r *run[H]) bool { return part(r) != r }) {
		return s
	}
	var kept selection[H]
	for _, r := range s {
		kept = kept.with(part(r))
	}
	return kept
}

func (s selection[H]) byPriority(n int) []selection[H] {
	return s.split(n, func(g *assignment.Group) int { return int(g.Priority) })
}

// split sorts a selection into n parts by its members' groups, keeping the order.
func (s selection[H]) split(n int, partOf func(*assignment.Group) int) []selection[H] {
	if n == 1 {
		return []selection[H]{s}
	}
	parts := make([]selection[H], n)
	for _, r := range s {
		if r.group != nil {
			p := partOf(r.group)
			parts[p] = append(parts[p], r)
			continue
		}
		sorted := map[int][]*Member[H]{}
		for rest := r.members; len(rest) > 0; {
			g, count := r.nextGroup(rest)
			p := partOf(g)
			sorted[p], rest = append(sorted[p], rest[:count]...), rest[count:]
		}
		for p, members := range sorted {
			parts[p] = append(parts[p], newRun(members))
		}
	}
	return parts
}

func (s selection[H]) hosts() extension.Hosts {
	if len(s) == 1 {
		return extension.HostsOf(s[0].hosts)
	}
	lists := make([][]extension.Host, len(s))
	for i, r := range s {
		lists[i] = r.hosts
	}
	return extension.HostsOf(lists...)
}
