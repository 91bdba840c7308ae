package lb

import (
	"cmp"
	"slices"

	"github.com/hearth/hearth/upstream/assignment"
)

// cluster is one update, laid out by priority and locality. All of its subsets share it.
type cluster[H Host] struct {
	*input[H]
	config   *Config
	zones    *Zones
	counters *counters
	places   [][]place // by priority; the node's own locality comes first, and then the others by name
	placeOf  []int32   // by member, an index into the places of its priority
	tables   int       // the most hash tables that picks can need
}

// place is a locality that has hosts in one priority.
type place struct {
	locality assignment.Locality
	weight   uint32
	hosts    int
}

type placeKey struct {
	priority uint32
	locality assignment.Locality
}

func newCluster[H Host](in *input[H], config *Config, zones *Zones, counters *counters) *cluster[H] {
	c := &cluster[H]{input: in, config: config, zones: zones, counters: counters}
	c.places, c.placeOf = make([][]place, in.priorities()), make([]int32, len(in.members))

	c.tables = len(c.places)

	// Members of one group are neighbours, so only the first of each run needs a look-up.
	startsRun := func(i int) bool { return i == 0 || in.members[i].Group != in.members[i-1].Group }
	index := map[placeKey]int32{}
	for i := range in.members {
		if g := in.members[i].Group; startsRun(i) {
			if _, known := index[placeKey{g.Priority, g.Locality}]; !known {
				index[placeKey{g.Priority, g.Locality}] = 0
				c.places[g.Priority] = append(c.places[g.Priority], place{locality: g.Locality})
			}
		}
	}
	for priority, places := range c.places {
		slices.SortFunc(places, func(a, b place) int {
			return cmp.Or(cmp.Compare(zones.distance(a.locality), zones.distance(b.locality)), a.locality.Compare(b.locality))
		})
		for i, p := range places {
			index[placeKey{uint32(priority), p.locality}] = int32(i)
		}
	}
	weigh := func(g *assignment.Group) {
		if i, ok := index[placeKey{g.Priority, g.Locality}]; ok && g.Weight > 0 {
			c.places[g.Priority][i].weight = g.Weight
		}
	}
	var at int32
	for i := range in.members {
		g := in.members[i].Group
		if startsRun(i) {
			at = index[placeKey{g.Priority, g.Locality}]
			if in.assignment == nil {
				weigh(g)
			}
		}
		c.placeOf[i] = at
		c.places[g.Priority][at].hosts++
	}
	if in.assignment != nil {
		for i := range in.assignment.Groups {
			weigh(&in.assignment.Groups[i])
		}
	}
	return c
}

// priorities returns how many there are, which is at least one.
func (in *input[H]) priorities() int {
	var last uint32
	for i := range in.members {
		last = max(last, in.members[i].Group.Priority)
	}
	return int(last) + 1
}

func (in *input[H]) emptyLevels(n int) []Level {
	level := Level{Overprovisioning: assignment.DefaultOverprovisioning}
	if a := in.assignment; a != nil {
		level = Level{Overprovisioning: a.Overprovisioning, ByWeight: a.WeightedPriorityHealth}
	}
	return slices.Repeat([]Level{level}, n)
}

// selection is some of a cluster's members, as indexes in config order.
type selection []int32

func (c *cluster[H]) everyone() selection {
	all := make(selection, len(c.members))
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

// split sorts a selection into n parts, keeping the order.
func (s selection) split(n int, part func(member int32) int) []selection {
	parts := make([]selection, n)
	if n == 1 {
		parts[0] = s
		return parts
	}
	sizes := make([]int, n)
	for _, i := range s {
		sizes[part(i)]++
	}
	free := make(selection, len(s))
	for p, size := range sizes {
		parts[p], free = free[:0:size], free[size:]
	}
	for _, i := range s {
		p := part(i)
		parts[p] = append(parts[p], i)
	}
	return parts
}

// having returns the members of s that are in one state.
func (c *cluster[H]) having(health Health, s selection) selection {
	other := func(i int32) bool { return c.members[i].Health != health }
	if !slices.ContainsFunc(s, other) {
		return s
	}
	var kept selection
	for _, i := range s {
		if !other(i) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (c *cluster[H]) byPlace(priority int, s selection) []selection {
	return s.split(len(c.places[priority]), func(i int32) int { return int(c.placeOf[i]) })
}

func (c *cluster[H]) hosts(s selection) []H {
	hosts := make([]H, len(s))
	for n, i := range s {
		hosts[n] = c.members[i].Host
	}
	return hosts
}
