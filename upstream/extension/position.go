package extension

import (
	"sync"
	"sync/atomic"
)

// Every so many turns, a position is watched for so many loads, which take some 100 ns. It is contended once another turn was
// taken meanwhile, so many times in a row.
const (
	watchEvery      = 256
	watchLoads      = 256
	contendedStreak = 5
)

// position counts turns. All goroutines share one count until they contend for it. From then on each processor has its own,
// as each of Envoy's workers has. It fills a cache line, because every pick writes to it.
type position struct {
	turns  atomic.Uint32
	streak atomic.Uint32
	apart  atomic.Pointer[sync.Pool] // of *ownCount; a pool is the one thing in Go that stays with a processor
	_      [48]byte
}

type ownCount struct {
	turns uint32
	_     [60]byte
}

// watch follows the turn that has brought the shared count to turns.
func (p *position) watch(turns uint32) {
	for range watchLoads {
		if p.turns.Load() != turns {
			if p.streak.Add(1) == contendedStreak {
				p.apart.Store(new(sync.Pool))
			}
			return
		}
	}
	p.streak.Store(0)
}

// takeApart returns the processor's count after one more turn. A pool drops a count that lies idle, and the next starts with a
// turn of the shared one. So rare picks follow one order again.
func (p *position) takeApart(counts *sync.Pool) uint32 {
	own, ok := counts.Get().(*ownCount)
	if ok {
		own.turns++
	} else {
		own = &ownCount{turns: p.turns.Add(1)}
	}
	turns := own.turns
	counts.Put(own)
	return turns
}
