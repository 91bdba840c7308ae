package hcm

import (
	"sync"
	"time"
)

// alarm is a timer that is never postponed. Timeouts move on with every request and seldom strike, so it is cheaper to
// ring too early, once in a long while, than to follow each move. Its lock also guards what its owner is waiting for.
type alarm struct {
	sync.Mutex
	ring    func() // called with the lock held; it sets the alarm again if it came too early
	timer   *time.Timer
	at      time.Time // when the timer fires; zero if it is not running
	stopped bool
}

// covers reports whether the alarm will ring by t.
func (a *alarm) covers(t time.Time) bool { return !a.at.IsZero() && !t.Before(a.at) }

// ringBy makes the alarm ring at t or sooner. Call it with the lock held.
func (a *alarm) ringBy(t time.Time) {
	if a.stopped || a.covers(t) {
		return
	}
	if a.at = t; a.timer == nil {
		a.timer = time.AfterFunc(time.Until(t), a.fire)
	} else {
		a.timer.Reset(time.Until(t))
	}
}

func (a *alarm) fire() {
	a.Lock()
	defer a.Unlock()
	a.at = time.Time{}
	a.ring()
}

// stop is for good.
func (a *alarm) stop() {
	a.Lock()
	defer a.Unlock()
	if a.stopped = true; a.timer != nil {
		a.timer.Stop()
	}
}

// deadline is a socket's read or write deadline, which the socket learns of only once it has passed. net/http moves
// them eight times for each HTTP/1 request.
type deadline struct {
	alarm
	apply  func(time.Time) error // the socket's own
	want   time.Time
	passed bool // the socket has a deadline
}

func (d *deadline) init(apply func(time.Time) error) {
	d.apply, d.ring = apply, func() { _ = d.enforce() } // fails only if the socket is closed
}

func (d *deadline) set(t time.Time) error {
	d.Lock()
	defer d.Unlock()
	d.want = t
	return d.enforce()
}

func (d *deadline) hasPassed() bool {
	d.Lock()
	defer d.Unlock()
	return d.passed
}

func (d *deadline) enforce() error {
	if t := d.want; !t.IsZero() && !d.covers(t) {
		if time.Until(t) <= 0 {
			d.passed = true
			return d.apply(t)
		}
		d.ringBy(t)
	}
	if !d.passed {
		return nil
	}
	d.passed = false
	return d.apply(time.Time{})
}
