package extension

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
)

// Processors contend for a position once this many turns in a row have met another within so many turns of the last that did.
const (
	contendedStreak = 16
	contendedGap    = 64
)

// position counts turns. All goroutines share one count until they contend for it. From then on each processor has its own,
// as each of Envoy's workers has. It fills a cache line, because every pick writes to it.
type position struct {
	turns            atomic.Uint32
	lastMet, meeting atomic.Uint32 // the last turn that met another, and the length of its streak
	apart            atomic.Pointer[shards]
	_                [40]byte
}

// shards is a count for each processor.
type shards struct {
	counts []shard
	handed atomic.Uint32
	local  sync.Pool // of *shard; a pool is the one thing in Go that stays with a processor
}

type shard struct {
	turns atomic.Uint32
	_     [60]byte
}

// randomTurn leaves room before the count wraps, which breaks one rotation.
func randomTurn() uint32 { return rand.Uint32() >> 1 }

func (p *position) take() uint32 {
	if s := p.apart.Load(); s != nil {
		return s.take()
	}
	expected := p.turns.Load()
	turn := p.turns.Add(1) - 1
	if turn != expected {
		p.met(turn)
	}
	return turn
}

// met follows a turn that was taken at the same moment as another.
func (p *position) met(turn uint32) {
	if gap := int32(turn - p.lastMet.Swap(turn)); gap > contendedGap {
		p.meeting.Store(0)
	} else if p.meeting.Add(1) == contendedStreak {
		p.divide()
	}
}

// divide lets one shard go on where the shared count stands.
func (p *position) divide() {
	s := &shards{counts: make([]shard, runtime.GOMAXPROCS(0))}
	for i := range s.counts {
		s.counts[i].turns.Store(randomTurn())
	}
	s.counts[0].turns.Store(p.turns.Load())
	p.apart.CompareAndSwap(nil, s)
}

// take moves a processor on if it has no shard, or finds that it shares one. The pool may drop a shard, but no turn is lost with it.
func (s *shards) take() uint32 {
	own, ok := s.local.Get().(*shard)
	if !ok {
		own = s.next()
	}
	expected := own.turns.Load()
	turn := own.turns.Add(1) - 1
	if turn != expected {
		own = s.next()
	}
	s.local.Put(own)
	return turn
}

func (s *shards) next() *shard { return &s.counts[s.handed.Add(1)%uint32(len(s.counts))] }
