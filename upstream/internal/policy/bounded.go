package policy

import "math"

// withinBound returns the first pick unless it has more than its share of the active requests, times the factor in
// percent. Then it tries the other hosts, in an order that the hash fixes, and settles for the least overloaded.
func (h *hashPicker) withinBound(first uint32, hash uint64, active int64) uint32 {
	allSlots := float64(((uint64(max(0, active))+1)*uint64(h.balanceFactor) + 99) / 100)
	load := func(i uint32) float64 {
		return float64(h.hosts.At(int(i)).ActiveRequests()) / max(1, math.Ceil(allSlots*h.weights[i]))
	}
	best, least := first, load(first)
	if least <= 1 {
		return first
	}
	p, _ := h.probes.Get().(*probe)
	if p == nil {
		p = &probe{order: make([]uint32, h.hosts.Len())}
	}
	p.start(hash)
	for step := 0; step < h.hosts.Len() && least > 1; step++ {
		if i := p.next(step); i != first {
			if l := load(i); l < least {
				best, least = i, l
			}
		}
	}
	h.probes.Put(p)
	return best
}

// probe shuffles the hosts one step at a time, exactly as Envoy does.
type probe struct {
	order  []uint32
	random twister
}

func (p *probe) start(hash uint64) {
	p.random.seed(uint32(hash))
	for i := range p.order {
		p.order[i] = uint32(i)
	}
}

func (p *probe) next(step int) uint32 {
	left := uint64(len(p.order) - step)
	j := left
	for j >= left {
		j = uint64(p.random.next()) / (1 << 32 / left)
	}
	other := step + int(j)
	p.order[step], p.order[other] = p.order[other], p.order[step]
	return p.order[step]
}

// twister is the 32-bit Mersenne Twister, MT19937. It renews one word of its state for each output.
type twister struct {
	state [624]uint32
	at    int
}

func (t *twister) seed(seed uint32) {
	t.at = 0
	for i := range t.state {
		t.state[i] = seed
		seed = 1812433253*(seed^seed>>30) + uint32(i+1)
	}
}

func (t *twister) next() uint32 {
	const n = len(t.state)
	i := t.at
	t.at = (i + 1) % n
	y := t.state[i]&(1<<31) | t.state[t.at]&(1<<31-1)
	y = t.state[(i+397)%n] ^ y>>1 ^ (y&1)*0x9908b0df
	t.state[i] = y
	y ^= y >> 11
	y ^= y << 7 & 0x9d2c5680
	y ^= y << 15 & 0xefc60000
	return y ^ y>>18
}
