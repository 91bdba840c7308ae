package lb

import (
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/internal/stats"
)

type statistic int

// In the order of [Columns].
const (
	healthyPanic statistic = iota
	localClusterNotOK
	recalculateZones
	zoneClusterTooSmall
	zoneNoCapacityLeft
	zoneAllDirectly
	zoneSampled
	zoneCrossZone
	subsetsActive
	subsetsCreated
	subsetsRemoved
	subsetsSelected
	subsetsFallback
	subsetsFallbackPanic
	statistics
)

// counters exist once a balancer has been picked from.
type counters struct {
	values  atomic.Pointer[[statistics]atomic.Uint64] // nil until there is something to count
	gauges  atomic.Pointer[[]uint64]                  // as the policy last set them
	account account
}

func (c *counters) of(s statistic) *atomic.Uint64 {
	if c.values.Load() == nil {
		c.values.CompareAndSwap(nil, new([statistics]atomic.Uint64))
	}
	return &c.values.Load()[s]
}

func (c *counters) add(s statistic) { c.of(s).Add(1) }

// Columns names the values of [Balancer.Stats], as they follow "cluster.NAME.".
func Columns() []stats.Column {
	return []stats.Column{
		healthyPanic:         {Name: "lb_healthy_panic"},
		localClusterNotOK:    {Name: "lb_local_cluster_not_ok"},
		recalculateZones:     {Name: "lb_recalculate_zone_structures"},
		zoneClusterTooSmall:  {Name: "lb_zone_cluster_too_small"},
		zoneNoCapacityLeft:   {Name: "lb_zone_no_capacity_left"},
		zoneAllDirectly:      {Name: "lb_zone_routing_all_directly"},
		zoneSampled:          {Name: "lb_zone_routing_sampled"},
		zoneCrossZone:        {Name: "lb_zone_routing_cross_zone"},
		subsetsActive:        {Name: "lb_subsets_active", Kind: stats.Gauge},
		subsetsCreated:       {Name: "lb_subsets_created"},
		subsetsRemoved:       {Name: "lb_subsets_removed"},
		subsetsSelected:      {Name: "lb_subsets_selected"},
		subsetsFallback:      {Name: "lb_subsets_fallback"},
		subsetsFallbackPanic: {Name: "lb_subsets_fallback_panic"},
	}
}

// Stats returns a value for each of [Columns], or nil before the first pick.
func (b *Balancer[H]) Stats() []uint64 {
	p := b.picker.Load()
	if p == nil {
		return nil
	}
	values := make([]uint64, statistics)
	if counted := p.counters.values.Load(); counted != nil {
		for i := range values {
			values[i] = counted[i].Load()
		}
	}
	return values
}

func (c *counters) setGauges(values ...uint64) { c.gauges.Store(new(slices.Clone(values))) }

// Gauges returns the first of the values that [Config.Gauges] names; the rest are 0.
func (b *Balancer[H]) Gauges() []uint64 {
	if p := b.picker.Load(); p != nil {
		if gauges := p.counters.gauges.Load(); gauges != nil {
			return slices.Clone((*gauges)[:min(len(*gauges), len(b.config.Gauges))])
		}
	}
	return nil
}
