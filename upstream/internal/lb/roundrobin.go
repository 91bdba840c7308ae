package lb

import (
	"math/rand/v2"
	"sync/atomic"
)

// position counts the turns taken in a list. The lists that replace it share it, so that updates do not disturb the
// rotation. It fills a cache line, because every pick writes to it.
type position struct {
	turns atomic.Uint32
	_     [60]byte
}

// orNew starts at random, so that the nodes of a fleet do not all begin with one host.
func (p *position) orNew() *position {
	if p == nil {
		p = new(position)
		p.turns.Store(rand.Uint32() >> 1)
	}
	return p
}

func (p *position) next() uint32 { return p.turns.Add(1) - 1 }

// nextInTurn returns the index of the host that weighted round robin gives.
func (l *list[H]) nextInTurn() int {
	turn := l.position.next()
	if l.order != nil {
		return l.order.at(turn)
	}
	return int(turn % uint32(len(l.hosts)))
}
