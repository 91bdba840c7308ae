package logfile

import (
	"sync"
	"sync/atomic"
	"time"
)

// maxKinds bounds the lines of one minute, also where clients can make up kinds.
const maxKinds = 256

// Firsts finds the first event of each kind in each minute, so that a failure is logged but a flood of them is not. The zero
// value is ready, and it suits any goroutine.
type Firsts[K comparable] struct {
	minute atomic.Pointer[minute]
}

type minute struct {
	began time.Time
	kinds atomic.Int32
	seen  sync.Map
}

// Is reports whether this event is the first of its kind.
func (f *Firsts[K]) Is(kind K) bool {
	m := f.minute.Load()
	if m == nil || time.Since(m.began) >= time.Minute {
		f.minute.CompareAndSwap(m, &minute{began: time.Now()})
		m = f.minute.Load()
	}
	if m.kinds.Load() >= maxKinds {
		return false
	}
	if _, seen := m.seen.LoadOrStore(kind, nil); seen {
		return false
	}
	m.kinds.Add(1)
	return true
}
