package lb

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/hearth/hearth/internal/assignment"
)

// hashTable is one priority under a hash policy. It has a ring or a Maglev table, unless it has no hosts.
//
// A fleet that mixes Hearth and Envoy must agree on every key, so the arithmetic here and in the two policies is done
// in Envoy's order. A float64() around a product keeps the compiler from fusing it with a sum.
type hashTable[H Host] struct {
	hosts   []H
	keys    []string  // by host
	weights []float64 // by host; they add up to at most 1
	size    uint64    // see [cluster.tableSize]
	ring    *ring
	maglev  *maglev
	probes  *sync.Pool // of *probe, for bounded load
}

func (p *pool[H]) newHashTable(priority int, previous *hashTable[H]) *hashTable[H] {
	s := p.tiers[priority].selection
	if !p.load.Panic[priority] {
		s = p.having(Healthy, s)
	}
	t := new(hashTable[H])
	if weights := p.localityWeights(priority); weights == nil {
		t.add(p.cluster, s, 1)
	} else {
		total := 0.0
		for _, w := range weights {
			total += w
		}
		for i, part := range p.byPlace(priority, s) {
			if weights[i] > 0 {
				t.add(p.cluster, part, weights[i]/total)
			}
		}
	}
	switch t.size = p.tableSize(len(t.hosts)); {
	case len(t.hosts) == 0:
	case previous != nil && t.size == previous.size && slices.Equal(t.keys, previous.keys) && slices.Equal(t.weights, previous.weights):
		t.ring, t.maglev, t.probes = previous.ring, previous.maglev, previous.probes
	case p.config.Policy == RingHash:
		t.ring, t.probes = newRing(t.keys, t.weights, &p.config.hash, t.size), new(sync.Pool)
		p.counters.table.Store(&t.ring.gauges)
	default:
		t.maglev, t.probes = newMaglev(t.keys, t.weights, t.size), new(sync.Pool)
		p.counters.table.Store(&t.maglev.gauges)
	}
	return t
}

// add divides a share of the table among some hosts.
func (t *hashTable[H]) add(c *cluster[H], s selection, share float64) {
	var total uint64
	for _, i := range s {
		total += uint64(c.members[i].Endpoint.Weight)
	}
	t.hosts, t.keys, t.weights = slices.Grow(t.hosts, len(s)), slices.Grow(t.keys, len(s)), slices.Grow(t.weights, len(s))
	for _, i := range s {
		m := &c.members[i]
		t.hosts = append(t.hosts, m.Host)
		t.keys = append(t.keys, hashKey(m.Endpoint, c.config.hash.useHostname))
		t.weights = append(t.weights, float64(m.Endpoint.Weight)*share/float64(total))
	}
}

func hashKey(e *assignment.Endpoint, useHostname bool) string {
	if v, _ := e.Metadata.Value(assignment.BalancingNamespace, "hash_key"); v.Text() != "" {
		return v.Text()
	}
	if useHostname {
		return e.Hostname()
	}
	return e.Address.String()
}

func (p *pool[H]) pickByHash(req *Request[H]) (H, bool) {
	hash := req.Hash
	if !req.HasHash {
		hash = rand.Uint64()
	}
	priority, _ := p.load.ChooseAvoiding(hash, req.AvoidPriorities)
	if p.load.Panic[priority] {
		p.counters.add(healthyPanic)
	}
	t := p.tiers[priority].table.value.Load()
	if t == nil {
		t = p.tiers[priority].table.get(func() *hashTable[H] { return p.newHashTable(priority, nil) })
	}
	if len(t.hosts) == 0 {
		return none[H]()
	}
	for attempt := 0; ; attempt++ {
		var i uint32
		if t.ring != nil {
			i = t.ring.owner(hash, attempt)
		} else {
			i = t.maglev.owner(hash, attempt)
		}
		if factor := p.config.hash.balanceFactor; factor > 0 {
			i = t.withinBound(i, hash, req.Active, factor)
		}
		if req.accepts(t.hosts[i], attempt) {
			return t.hosts[i], true
		}
	}
}
