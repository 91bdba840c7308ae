package lb

import (
	"math/rand/v2"
	"sync/atomic"
)

// list is the hosts among which round robin, least request or random makes the last choice. It is never empty.
type list[H Host] struct {
	hosts    []H
	config   *Config
	position *position
	order    *schedule  // nil if the weights are equal
	slow     *slowStart // nil if no host was in slow start at the update
	weight   uint64     // the sum
	plain    bool       // round robin over several hosts, with equal weights and no slow start
	// fewest estimates the least active requests that any host has. See [list.pickAdjusted].
	fewest atomic.Int64
}

// newList returns nil for no hosts. The previous list may be nil.
func newList[H Host](c *cluster[H], s selection, previous *list[H]) *list[H] {
	if len(s) == 0 {
		return nil
	}
	l := &list[H]{hosts: c.hosts(s), config: c.config}
	equal := true
	for _, i := range s {
		weight := c.members[i].Endpoint.Weight
		l.weight += uint64(weight)
		equal = equal && weight == c.members[s[0]].Endpoint.Weight
	}
	if c.config.Policy == Random {
		return l
	}
	if previous != nil {
		l.position = previous.position
	}
	l.position, l.slow = l.position.orNew(), newSlowStart(c, s)
	l.plain = c.config.Policy == RoundRobin && len(s) > 1 && equal && l.slow == nil
	if !equal {
		weights := make([]float64, len(s))
		for n, i := range s {
			weights[n] = float64(c.members[i].Endpoint.Weight)
		}
		l.order = newSchedule(weights)
	}
	return l
}

func (l *list[H]) pick() H {
	switch policy := l.config.Policy; {
	case len(l.hosts) == 1:
		return l.hosts[0]
	case policy == Random:
		return l.pickRandom()
	case l.slow != nil && !l.slow.over.Load(), policy == LeastRequest && l.order != nil:
		return l.pickAdjusted()
	case policy == LeastRequest:
		return l.pickLeastRequest()
	}
	return l.hosts[l.nextInTurn()]
}

// maxTurns bounds the work of one adjusted pick.
const maxTurns = 128

// pickAdjusted picks by weights that change between updates, through slow start or with active requests.
//
// Envoy reweighs a host in its schedule after each pick, which would take a lock here. Instead the schedule keeps the
// configured weights, and a host takes its turn with the probability by which its weight is lowered. That gives the same
// shares. Probabilities are relative to the best host's, so that few turns are passed on even if all weights are low.
func (l *list[H]) pickAdjusted() H {
	warmth := l.slow.now()
	best, bestChance := 0, -1.0
	for range maxTurns {
		i := l.nextInTurn()
		chance := warmth.of(i)
		if l.config.Policy == LeastRequest {
			chance *= l.idleness(i)
		}
		if chance >= 1 || rand.Float64() < chance {
			return l.hosts[i]
		}
		if chance > bestChance {
			best, bestChance = i, chance
		}
	}
	return l.hosts[best]
}
