package lb

import "sync/atomic"

// Shortcut makes the picks of a balancer whose ordinary requests all end in one list of hosts. It holds until the next
// update, and shares the balancer's place in the rotation.
type Shortcut[H Host] struct {
	// Pick makes one pick.
	Pick func() H
	// If Turns is set, that pick is Cycle[(Turns.Add(1)-1) % len(Cycle)], and a caller can make it in line.
	Cycle []H
	Turns *atomic.Uint32
}

// Shortcut returns false if a pick has more to decide, and before the first pick.
func (b *Balancer[H]) Shortcut() (Shortcut[H], bool) {
	p := b.picker.Load()
	if p == nil || p.only == nil {
		return Shortcut[H]{}, false
	}
	l := p.only
	s := Shortcut[H]{Pick: l.pick}
	switch {
	case l.plain:
		s.Cycle, s.Turns = l.hosts, &l.position.turns
	case l.config.Policy == RoundRobin && l.slow == nil && l.order != nil && l.order.cycle != nil:
		s.Cycle, s.Turns = make([]H, len(l.order.cycle)), &l.position.turns
		for turn, i := range l.order.cycle {
			s.Cycle[turn] = l.hosts[i]
		}
	}
	return s, true
}
