package lb

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/assignment"
)

// Zones is where the node runs, and where its peers in the local cluster do. All balancers of a node share one, and
// each notices a change at its next pick. It is safe for concurrent use.
type Zones struct {
	node  assignment.Locality
	local atomic.Pointer[localCluster] // nil if there is none
	alone bool                         // there never will be one
	seed  uint64                       // sets the node's random subsets apart from those of its peers
}

// localCluster counts the hosts at priority 0 of the local cluster.
type localCluster struct {
	all        Level
	byLocality map[assignment.Locality]*Level
}

// NewZones returns the zones of a node that has no local cluster yet.
func NewZones(node assignment.Locality) *Zones { return &Zones{node: node, seed: rand.Uint64()} }

// NewLoneZones returns the zones of a node that will never have a local cluster. Its balancers prepare no zone-aware routing.
func NewLoneZones(node assignment.Locality) *Zones {
	return &Zones{node: node, alone: true, seed: rand.Uint64()}
}

// Clear forgets the local cluster, which turns zone-aware routing off.
func (z *Zones) Clear() { z.local.Store(nil) }

// distance is 0 for the node's own locality and 1 for any other.
func (z *Zones) distance(l assignment.Locality) int {
	if z != nil && l == z.node && l != (assignment.Locality{}) {
		return 0
	}
	return 1
}

// Publish makes the balancer's present hosts those of the local cluster.
func (b *Balancer[H]) Publish(z *Zones) {
	local := &localCluster{byLocality: map[assignment.Locality]*Level{}}
	for m := range everyone(b.current().blocks).all() {
		if m.Group.Priority != 0 {
			continue
		}
		level := local.byLocality[m.Group.Locality]
		if level == nil {
			level = new(Level)
			local.byLocality[m.Group.Locality] = level
		}
		level.add(m.Health, m.Endpoint.Weight)
		local.all.add(m.Health, m.Endpoint.Weight)
	}
	z.local.Store(local)
}

// wholeShare is 100%, in the unit of zone-aware routing.
const wholeShare = 10_000

// zonePlan is how priority 0 of one pool is divided among localities, given one state of the local cluster.
type zonePlan struct {
	local      *localCluster
	on         bool
	localPanic bool
	stay       uint64   // the share of picks that stay in the node's locality, which is place 0
	spare      []uint64 // by place, the running sum of capacity that local callers leave unused; nil if all picks stay
}

func (c *cluster[H]) routesByZone() bool {
	return c.zones != nil && !c.zones.alone && !c.config.localityWeighted && !c.config.Hashes
}

func (p *pool[H]) zoneAware(priority int) bool {
	return priority == 0 && p.routesByZone() && len(p.places[0]) > 1
}

// zonePlan returns nil if there is no local cluster.
func (p *pool[H]) zonePlan() *zonePlan {
	local := p.zones.local.Load()
	if local == nil {
		return nil
	}
	plan := p.zoned.Load()
	if plan == nil || plan.local != local {
		plan = p.newZonePlan(local)
		p.zoned.Store(plan)
	}
	return plan
}

func (p *pool[H]) newZonePlan(local *localCluster) *zonePlan {
	p.counters.add(recalculateZones)
	config, t, places := &p.config.zone, &p.tiers[0], p.places[0]
	plan, level := &zonePlan{local: local}, t.selection.level()
	switch {
	case len(local.byLocality) < 2 && config.forceLocal == 0:
		return plan
	case local.byLocality[p.zones.node] == nil || p.zones.distance(p.zones.node) > 0:
		p.counters.add(localClusterNotOK)
		return plan
	case uint64(level.Healthy) < p.config.runtime.Uint(zoneSizeKey, config.minClusterSize):
		p.counters.add(zoneClusterTooSmall)
		return plan
	case t.healthy.placed == nil:
		return plan
	}
	plan.on, plan.localPanic = true, local.all.below(p.config.PanicThreshold())

	share := func(part, whole *Level) uint64 {
		switch {
		case part == nil || whole.Healthy == 0:
			return 0
		case config.byWeight:
			return uint64(wholeShare * float64(part.HealthyWeight) / float64(whole.HealthyWeight))
		}
		return wholeShare * uint64(part.Healthy) / uint64(whole.Healthy)
	}
	var spare uint64
	for i, part := range t.healthy.placed.byPlace {
		here := part.level()
		supply, demand := share(&here, &level), share(local.byLocality[places[i].locality], &local.all)
		switch {
		case p.zones.distance(places[i].locality) > 0:
			spare += supply - min(supply, demand)
		case supply > 0 && supply >= demand, config.forceLocal > 0 && here.Healthy >= config.forceLocal:
			return plan
		case demand > 0:
			plan.stay = supply * wholeShare / demand
		}
		plan.spare = append(plan.spare, spare)
	}
	return plan
}

func (p *pool[H]) chooseZone(c *class[H]) *List[H] {
	plan, config := p.zonePlan(), &p.config.zone
	if plan == nil || !plan.on || !p.config.runtime.Chance(zonePercentKey, config.chance).Hit() {
		return c.all
	}
	if plan.localPanic {
		p.counters.add(localClusterNotOK)
		if config.failOnPanic {
			return nil
		}
		return c.all
	}
	if l := c.placed.byPlace[plan.choose(p.counters)]; l != nil {
		return l
	}
	return c.all // the plan counts healthy hosts, so it can name a locality with no degraded one
}

func (plan *zonePlan) choose(counters *counters) (place int) {
	if plan.spare == nil {
		counters.add(zoneAllDirectly)
		return 0
	}
	if rand.Uint64N(wholeShare) < plan.stay {
		counters.add(zoneSampled)
		return 0
	}
	counters.add(zoneCrossZone)
	total := plan.spare[len(plan.spare)-1]
	if total == 0 {
		counters.add(zoneNoCapacityLeft)
		return rand.IntN(len(plan.spare))
	}
	place, _ = slices.BinarySearch(plan.spare, rand.Uint64N(total)+1)
	return place
}
