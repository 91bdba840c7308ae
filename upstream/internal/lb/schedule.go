package lb

import (
	"cmp"
	"math"
	"slices"
)

// schedule says whose turn it is, given the number of the turn. It has no state, so that one atomic counter can drive it.
//
// Envoy's earliest-deadline-first order repeats. If it does so soon, it is written out. Otherwise the entries get arcs
// of a circle in proportion to their weights, and each turn steps round it by the golden ratio, which spreads any run of
// turns almost evenly.
type schedule struct {
	cycle []uint16
	arcs  circle
}

const (
	longestCycle = 4096
	goldenStep   = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio
)

// newSchedule needs a positive weight. An entry of weight 0 never has a turn.
func newSchedule(weights []float64) *schedule {
	least, total := math.Inf(1), 0.0
	for _, w := range weights {
		if total += w; w > 0 {
			least = min(least, w)
		}
	}
	// Find the shortest cycle in which every entry has a whole number of turns.
	for turns := 1.0; len(weights) <= longestCycle && total*turns/least <= longestCycle; turns++ {
		scale := turns / least
		if !slices.ContainsFunc(weights, func(w float64) bool { return math.Abs(w*scale-math.Round(w*scale)) > 1e-9 }) {
			return &schedule{cycle: deadlineOrder(weights, scale)}
		}
	}
	ends := make([]point, 0, len(weights))
	sum := 0.0
	for i, w := range weights {
		if sum += w; w > 0 {
			ends = append(ends, point{uint64(sum/total*(1<<53-1)) << 11, uint32(i)})
		}
	}
	return &schedule{arcs: newCircle(ends)}
}

// deadlineOrder lists one cycle. Turn k of an entry with n turns is due at k/n. Of those that are due together, the one
// that has waited longest goes first, and that is the lightest.
func deadlineOrder(weights []float64, scale float64) []uint16 {
	type turn struct{ k, n, entry int32 }
	var turns []turn
	for i, w := range weights {
		n := int32(math.Round(w * scale))
		for k := range n {
			turns = append(turns, turn{k + 1, n, int32(i)})
		}
	}
	slices.SortFunc(turns, func(a, b turn) int {
		return int(cmp.Or(a.k*b.n-b.k*a.n, a.n-b.n, a.entry-b.entry))
	})
	cycle := make([]uint16, len(turns))
	for i, t := range turns {
		cycle[i] = uint16(t.entry)
	}
	return cycle
}

func (s *schedule) at(turn uint32) int {
	if s.cycle != nil {
		return int(s.cycle[turn%uint32(len(s.cycle))])
	}
	return int(s.arcs.points[s.arcs.find(uint64(turn)*goldenStep)].owner)
}
