package lb

import "math/rand/v2"

// newHashList returns one priority as a hashing policy gets it, or nil if it has no host. Shares are worked out in Envoy's
// order, so that both build the same tables.
func (p *pool[H]) newHashList(priority int, previous *List[H]) *List[H] {
	s := p.tiers[priority].selection
	if !p.load.Panic[priority] {
		s = s.having(Healthy)
	}
	var ordered selection[H]
	shares := make([]float64, 0, s.level().Hosts)
	divide := func(part selection[H], share float64) {
		var total uint64
		for m := range part.all() {
			total += uint64(m.Endpoint.Weight)
		}
		for m := range part.all() {
			shares = append(shares, float64(m.Endpoint.Weight)*share/float64(total))
		}
		ordered = append(ordered, part...)
	}
	if weights := p.localityWeights(priority); weights == nil {
		divide(s, 1)
	} else {
		total := 0.0
		for _, w := range weights {
			total += w
		}
		for i, part := range p.byPlace(priority, s) {
			if weights[i] > 0 {
				divide(part, weights[i]/total)
			}
		}
	}
	l := newList(p.cluster, ordered, previous)
	if l != nil {
		l.shares = &shares
	}
	return l
}

// hashList lets the hash choose the priority. It gives a request that has no hash a random one.
func (p *pool[H]) hashList(req *Request[H]) (_ *List[H], hash uint64) {
	hash = req.Hash
	if !req.HasHash {
		hash = rand.Uint64()
	}
	priority, _ := p.load.ChooseAvoiding(hash, req.AvoidPriorities)
	if p.load.Panic[priority] {
		p.counters.add(healthyPanic)
	}
	return p.tiers[priority].all, hash
}
