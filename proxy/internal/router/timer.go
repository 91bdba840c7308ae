package router

import (
	"sync"
	"time"
)

// Timer runs the timeouts of one exchange at a time. The zero value is ready.
//
// It is never postponed. Timeouts move on with every request and seldom strike, so it is cheaper to fire too early, once in
// a long while, than to follow each move. The requests of an HTTP/1 connection share one, and so mostly find it set.
type Timer struct {
	mu      sync.Mutex // also guards the current clock
	current *clock     // nil between requests
	timer   *time.Timer
	at      time.Time // when the timer fires; zero if it is not running
}

// fireBy makes the timer fire at t or sooner. Call it with the lock held.
func (t *Timer) fireBy(at time.Time) {
	if !t.at.IsZero() && !at.Before(t.at) {
		return
	}
	t.at = at
	if t.timer == nil {
		t.timer = time.AfterFunc(time.Until(at), t.fire)
	} else {
		t.timer.Reset(time.Until(at))
	}
}

func (t *Timer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.at = time.Time{}
	if t.current != nil {
		t.current.check()
	}
}

// Stop releases the timer, once its last exchange has ended.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.at = time.Time{}
	if t.timer != nil {
		t.timer.Stop()
	}
}
