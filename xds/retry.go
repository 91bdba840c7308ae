package xds

import (
	"time"

	"github.com/hearth/hearth/internal/net/backoff"
)

// What a watch has refused is offered again after minRetryDelay and a back-off. No server would do that: one in delta
// counts a resource as held once it is sent.
const (
	minRetryDelay  = 250 * time.Millisecond
	retryBaseDelay = 500 * time.Millisecond
	retryMaxDelay  = 5 * time.Second
)

// retries is the one timer for all that a watch has refused.
type retries struct {
	timer *time.Timer // nil while nothing is due
	at    time.Time
	count int // since the last refusal of something new
}

func (r *retries) stop() {
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}

// retryLater has u offered again.
func (u *use) retryLater() {
	w, r := u.w, &u.w.retries
	u.retryDue = true
	backedOff := r.count > 0
	if !u.retried {
		r.count = 0
	}
	if r.timer != nil && (u.retried || !backedOff) {
		return
	}
	at := time.Now().Add(minRetryDelay + backoff.Policy{Base: retryBaseDelay, Max: retryMaxDelay}.Delay(r.count+1))
	if r.timer == nil || at.Before(r.at) {
		r.stop()
		r.at, r.timer = at, time.AfterFunc(time.Until(at), w.retry)
	}
}

// retry queues the present state of each name that is due.
func (w *watch) retry() {
	w.c.mu.Lock()
	defer w.c.unlock()
	if w.ended {
		return
	}
	w.retries.stop()
	if w.k.tooLarge != nil { // what is held may be out of date; catchUp offers it again
		return
	}
	w.retries.count++
	w.eachUse(func(u *use) {
		if !u.retryDue {
			return
		}
		u.retryDue = false
		if e := u.e; u.queued == nil && w.listening() && (e.gone || e.latest != nil && !e.latest.wire.IsZero()) {
			u.push(e.latest, 0)
			u.queued.items[u.index].retry = true
		}
		u.tidy()
	})
}

// acknowledgeLate follows a NACK with an ACK, if the watches have since accepted all that they had refused.
func (k *kind) acknowledgeLate() {
	if !k.nacked || k.faulty || len(k.answers) > 0 {
		return
	}
	for _, w := range k.watches {
		for _, u := range w.uses {
			if u.rejected {
				return
			}
		}
	}
	k.echoDue = time.Time{}
	k.expectAnswer(&answer{serial: k.serial, nonce: k.nonce, version: k.received, at: time.Now()})
}
