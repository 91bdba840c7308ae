package lb

import (
	"cmp"
	"slices"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

// class is the healthy or the degraded hosts of one priority. An empty list is nil.
type class[H Host] struct {
	all    *List[H]
	placed *placed[H] // nil if localities do not matter
}

// placed is a class by locality.
type placed[H Host] struct {
	byPlace []*List[H]
	// With locality weights, order chooses among byPlace. Otherwise zone-aware routing does.
	order *extension.Rotation
}

// newClass carries lineages over from the previous class, whose lists were for the places wasAt.
func (p *pool[H]) newClass(priority int, health Health, previous *class[H], wasAt []place) class[H] {
	eligible := p.tiers[priority].selection.having(health)
	c := class[H]{all: newList(p.cluster, eligible, previous.all)}
	weights := p.localityWeights(priority)
	if c.all == nil || len(p.places[priority]) < 2 || weights == nil && !p.zoneAware(priority) {
		return c
	}
	parts, before := p.byPlace(priority, eligible), cmp.Or(previous.placed, new(placed[H]))
	var order *extension.Rotation
	if weights != nil {
		p.scaleByHealth(weights, priority, parts)
		if slices.Max(weights) == 0 {
			return c
		}
		order = extension.NewRotation(weights, before.order)
	}
	was := make(map[assignment.Locality]*List[H], len(before.byPlace))
	for i, l := range before.byPlace {
		was[wasAt[i].locality] = l
	}
	c.placed = &placed[H]{make([]*List[H], len(parts)), order}
	for i, part := range parts {
		c.placed.byPlace[i] = newList(p.cluster, part, was[p.places[priority][i].locality])
	}
	return c
}

// scaleByHealth lowers the weight of each locality that has too few eligible hosts, even after overprovisioning.
func (p *pool[H]) scaleByHealth(weights []float64, priority int, eligible []selection[H]) {
	for i, listed := range p.byPlace(priority, p.tiers[priority].selection) {
		level := listed.level()
		available := float64(eligible[i].level().Hosts) / float64(max(1, level.Hosts-level.Excluded))
		weights[i] *= min(1, float64(p.overprovisioning())/100*available)
	}
}
