package upstream

import (
	"sync"
	"time"
)

// windowSlots is how many parts a retry budget's interval has. A request counts for nine to ten of them.
const windowSlots = 10

// budgetWindow counts the requests that began within a retry budget's budget_interval.
type budgetWindow struct {
	interval time.Duration

	mu     sync.Mutex
	latest int64 // the number of the newest slot
	slots  [windowSlots]int64
}

// recent adds so many requests to those of the interval, and returns the sum. A new interval starts empty.
func (b *breaker) recent(now, interval time.Duration, add int64) (sum int64) {
	w := b.window.Load()
	if w == nil || w.interval != interval {
		b.window.CompareAndSwap(w, &budgetWindow{interval: interval})
		w = b.window.Load()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	slot := max(int64(now/max(w.interval/windowSlots, 1)), w.latest)
	for i := range min(slot-w.latest, windowSlots) {
		w.slots[(slot-i)%windowSlots] = 0
	}
	w.latest = slot
	w.slots[slot%windowSlots] += add
	for _, n := range w.slots {
		sum += n
	}
	return sum
}

// countForBudget notes a new request, if the retry budget has an interval.
func (v *Version) countForBudget(priority int) {
	if interval := v.limits[priority].budgetInterval; interval > 0 {
		v.counters().breakers[priority].recent(v.manager.clock(), interval, 1)
	}
}

// budgetedRequests returns the requests of which the retry budget is a share.
func (v *Version) budgetedRequests(priority int) int64 {
	b := &v.counters().breakers[priority]
	if interval := v.limits[priority].budgetInterval; interval > 0 {
		return b.recent(v.manager.clock(), interval, 0)
	}
	return b.Requests.Load() + b.Pending.Load()
}
