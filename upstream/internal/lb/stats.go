package lb

import (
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
	values [statistics]atomic.Uint64
	table  atomic.Pointer[[]uint64] // the gauges of the hash table that was built last
}

func (c *counters) add(s statistic) { c.values[s].Add(1) }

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
	for i := range values {
		values[i] = p.counters.values[i].Load()
	}
	return values
}

// TableColumns names the values of [Balancer.TableStats]. Only the hash policies have any.
func TableColumns(policy Policy) []stats.Column {
	var names []string
	switch policy {
	case RingHash:
		names = []string{"ring_hash_lb.size", "ring_hash_lb.min_hashes_per_host", "ring_hash_lb.max_hashes_per_host"}
	case Maglev:
		names = []string{"maglev_lb.min_entries_per_host", "maglev_lb.max_entries_per_host"}
	}
	var columns []stats.Column
	for _, name := range names {
		columns = append(columns, stats.Column{Name: name, Kind: stats.Gauge})
	}
	return columns
}

// TableStats describes the hash table that was built last, or is nil if none was.
func (b *Balancer[H]) TableStats() []uint64 {
	if p := b.picker.Load(); p != nil {
		if gauges := p.counters.table.Load(); gauges != nil {
			return append([]uint64(nil), *gauges...)
		}
	}
	return nil
}
