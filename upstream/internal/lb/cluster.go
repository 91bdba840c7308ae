package lb

import (
	"cmp"
	"slices"

	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/upstream/assignment"
)

// cluster is one update, laid out by priority and locality. All of its subsets share it.
type cluster[H Host] struct {
	*input[H]
	config   *Config
	zones    *Zones
	counters *counters
	// By priority, and each nil unless localities matter. The node's own comes first, and then the others by name.
	places [][]place
	tables int // the most hash tables that picks can need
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

// noPlaces is shared by the clusters that have one priority, and to which localities do not matter.
var noPlaces = make([][]place, 1)

// newCluster also returns all of the members.
func newCluster[H Host](in *input[H], config *Config, zones *Zones, counters *counters) (*cluster[H], selection[H]) {
	c, all := &cluster[H]{input: in, config: config, zones: zones, counters: counters}, everyone(in.blocks)
	c.tables, c.places = all.priorities(), noPlaces
	byLocality := config.localityWeighted || c.routesByZone()
	if byLocality || c.tables > 1 {
		c.places = make([][]place, c.tables)
	}
	if byLocality {
		c.findPlaces(all)
	}
	return c, all
}

func (c *cluster[H]) findPlaces(all selection[H]) {
	found := map[placeKey]*place{}
	weigh := func(g *assignment.Group) {
		if p := found[placeKey{g.Priority, g.Locality}]; p != nil && g.Weight > 0 {
			p.weight = g.Weight
		}
	}
	for g, hosts := range all.groups() {
		key := placeKey{g.Priority, g.Locality}
		if found[key] == nil {
			found[key] = &place{locality: g.Locality}
		}
		found[key].hosts += hosts
		if c.assignment == nil {
			weigh(g)
		}
	}
	if c.assignment != nil {
		for i := range c.assignment.Groups {
			weigh(&c.assignment.Groups[i])
		}
	}
	for key, p := range found {
		c.places[key.priority] = append(c.places[key.priority], *p)
	}
	for _, places := range c.places {
		order.Sort(places, func(a, b place) int { return c.comparePlace(a, b.locality) })
	}
}

func (c *cluster[H]) comparePlace(p place, l assignment.Locality) int {
	return cmp.Or(cmp.Compare(c.zones.distance(p.locality), c.zones.distance(l)), p.locality.Compare(l))
}

func (c *cluster[H]) byPlace(priority int, s selection[H]) []selection[H] {
	return s.split(len(c.places[priority]), func(g *assignment.Group) int {
		i, _ := slices.BinarySearchFunc(c.places[priority], g.Locality, c.comparePlace)
		return i
	})
}

// overprovisioning is in percent.
func (in *input[H]) overprovisioning() uint32 {
	if in.assignment == nil {
		return assignment.DefaultOverprovisioning
	}
	return in.assignment.Overprovisioning
}

// levels counts the members of each priority.
func (in *input[H]) levels(byPriority []selection[H]) []Level {
	levels := make([]Level, len(byPriority))
	for i, s := range byPriority {
		levels[i] = s.level()
		levels[i].Overprovisioning, levels[i].ByWeight = in.overprovisioning(), in.assignment != nil && in.assignment.WeightedPriorityHealth
	}
	return levels
}
