package lb

import (
	"math/bits"
	"slices"
)

// Level counts the hosts of one priority.
type Level struct {
	Hosts, Healthy, Degraded, Excluded int // Hosts includes the others
	// The sums of weights. Weight leaves out excluded hosts.
	Weight, HealthyWeight, DegradedWeight uint64
	Overprovisioning                      uint32 // percent
	ByWeight                              bool   // whether health is a share of Weight
}

func (l *Level) add(health Health, weight uint32) {
	l.Hosts++
	switch health {
	case Healthy:
		l.Healthy++
		l.HealthyWeight += uint64(weight)
	case Degraded:
		l.Degraded++
		l.DegradedWeight += uint64(weight)
	case Excluded:
		l.Excluded++
		return
	}
	l.Weight += uint64(weight)
}

func (l *Level) merge(o *Level) {
	l.Hosts, l.Healthy, l.Degraded, l.Excluded = l.Hosts+o.Hosts, l.Healthy+o.Healthy, l.Degraded+o.Degraded, l.Excluded+o.Excluded
	l.Weight, l.HealthyWeight, l.DegradedWeight = l.Weight+o.Weight, l.HealthyWeight+o.HealthyWeight, l.DegradedWeight+o.DegradedWeight
}

// capacity returns the percent of all traffic that the healthy and the degraded hosts could take.
func (l *Level) capacity() (healthy, degraded int) {
	of := func(part, whole uint64) int {
		hi, lo := bits.Mul64(uint64(l.Overprovisioning), part)
		switch {
		case whole == 0:
			return 0
		case hi >= whole:
			return 100
		}
		percent, _ := bits.Div64(hi, lo, whole)
		return int(min(100, percent))
	}
	if l.ByWeight {
		return of(l.HealthyWeight, l.Weight), of(l.DegradedWeight, l.Weight)
	}
	counted := uint64(l.Hosts - l.Excluded)
	return of(uint64(l.Healthy), counted), of(uint64(l.Degraded), counted)
}

// below reports whether the share of hosts that can serve is under the threshold, in percent.
func (l *Level) below(threshold int) bool {
	counted := float64(l.Hosts - l.Excluded)
	if counted == 0 {
		return threshold > 0
	}
	return 100*float64(l.Healthy)/counted+100*float64(l.Degraded)/counted < float64(threshold)
}

// Load says where traffic goes.
type Load struct {
	Healthy, Degraded []int // percent by priority; together they add up to 100
	Panic             []bool

	// Each lists the healthy hosts of every priority and then the degraded ones, which is the order of preference.
	shares, capacities []int
}

// PriorityLoad divides traffic among the levels. A panic threshold of 0 turns panic off. No levels count as one
// that is empty.
func PriorityLoad(levels []Level, panicThreshold int) Load {
	if len(levels) == 0 {
		levels = []Level{{}}
	}
	n := len(levels)
	load := Load{Panic: make([]bool, n), shares: make([]int, 2*n), capacities: make([]int, 2*n)}
	load.Healthy, load.Degraded = load.shares[:n:n], load.shares[n:]
	capacity, hosts := 0, 0
	for i := range levels {
		load.capacities[i], load.capacities[n+i] = levels[i].capacity()
		capacity += load.capacities[i] + load.capacities[n+i]
		hosts += levels[i].Hosts
	}
	for i := range levels {
		load.Panic[i] = capacity < 100 && levels[i].below(panicThreshold)
	}
	switch {
	case hosts > 0 && !slices.Contains(load.Panic, false):
		sizes := make([]int, n)
		for i := range levels {
			sizes[i] = levels[i].Hosts
		}
		divide(load.shares, sizes, hosts)
	case capacity > 0:
		divide(load.shares, load.capacities, min(100, capacity))
	default:
		load.Healthy[0] = 100
	}
	return load
}

// allWell is the load of nearly every cluster, which they share: one priority, whose healthy hosts can take everything.
var allWell = PriorityLoad([]Level{{Hosts: 1, Healthy: 1, Overprovisioning: 100}}, 0)

// sharedLoad is [PriorityLoad] for a caller that only reads the result.
func sharedLoad(levels []Level, panicThreshold int) *Load {
	if healthy, degraded := levels[0].capacity(); len(levels) == 1 && healthy == 100 && degraded == 0 {
		return &allWell
	}
	return new(PriorityLoad(levels, panicThreshold))
}

// divide gives each claim in turn its percent of total, while any is left. What rounding leaves goes to the first claim.
func divide(shares, claims []int, total int) {
	left := 100
	for i, claim := range claims {
		shares[i] = min(left, claim*100/total)
		left -= shares[i]
	}
	shares[slices.IndexFunc(claims, func(claim int) bool { return claim > 0 })] += left
}

func choose(shares []int, r uint64) (priority int, degraded bool) {
	x, n := int(r%100), len(shares)/2
	for i, share := range shares {
		x -= share
		if x < 0 {
			if i >= n {
				return i - n, true
			}
			return i, false
		}
	}
	return 0, false
}

// ChooseAvoiding returns the priority, and whether its degraded hosts are meant, for a random number or a hash. Those to avoid
// count as having no capacity, unless no other has any.
func (l *Load) ChooseAvoiding(r uint64, avoid []uint32) (priority int, degraded bool) {
	if len(avoid) == 0 {
		return choose(l.shares, r)
	}
	n, total := len(l.Panic), 0
	capacity := func(i int) int {
		if slices.Contains(avoid, uint32(i%n)) {
			return 0
		}
		return l.capacities[i]
	}
	for i := range l.capacities {
		total += capacity(i)
	}
	if total == 0 {
		return choose(l.shares, r)
	}
	x, i := int(r%uint64(min(100, total))), 0
	for ; x >= capacity(i); i++ {
		x -= capacity(i)
	}
	return i % n, i >= n
}
