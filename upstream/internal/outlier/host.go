package outlier

import (
	"net/http"
	"sync/atomic"
	"time"
)

// Origin tells what a host answered from what happened on the way to it.
type Origin uint8

// The origins. Unless they are split, everything counts as External.
const (
	External Origin = iota
	Local
	origins
)

// Host is what is known about one host. The zero value is a host that has had no request.
type Host struct {
	streak [streaks]atomic.Uint32
	cause  atomic.Uint32          // of the last ejection
	window [origins]atomic.Uint64 // this interval's requests in the low half, and its failures in the high half

	// The detector's goroutine owns the rest.
	ejected    bool
	ejections  uint32
	multiplier int64            // of base_ejection_time
	due        time.Time        // when the ejection ends
	changed    time.Time        // when it was last ejected or returned
	rate       [origins]measure // percent of successes in the last interval
}

// measure is a figure that may be unknown.
type measure struct {
	value float64
	known bool
}

// Ejected reports whether the host is out. Call it on the detector's goroutine.
func (h *Host) Ejected() bool { return h.ejected }

// Cause returns why the host was last ejected.
func (h *Host) Cause() Cause { return Cause(h.cause.Load()) }

// SuccessRate returns the percentage of the last interval, if there were enough requests to judge. Call it on the
// detector's goroutine.
func (h *Host) SuccessRate(o Origin) (percent float64, known bool) {
	return h.rate[o].value, h.rate[o].known
}

// Outcome is an HTTP status, or one of the constants below.
type Outcome int

// The outcomes that have no status.
const (
	Connected Outcome = -1 - iota // a connection was made, and nothing more will be known
	Failed                        // no connection, or a reset
	TimedOut
)

// Streaks is a set of causes whose runs of failures have reached their limits.
type Streaks uint8

// Record counts one outcome, from any goroutine. Unless the result is 0, pass it to [Detector.Judge].
func (c *Config) Record(h *Host, o Outcome) Streaks {
	if !c.split {
		switch o {
		case Connected:
			o = http.StatusOK
		case Failed:
			o = http.StatusServiceUnavailable
		case TimedOut:
			o = http.StatusGatewayTimeout
		}
		return c.recordStatus(h, o)
	}
	failed := o == Failed || o == TimedOut
	h.count(Local, failed)
	reached := c.extend(h, ConsecutiveLocalOriginFailure, failed)
	if o >= 0 {
		reached |= c.recordStatus(h, o)
	}
	return reached
}

func (c *Config) recordStatus(h *Host, status Outcome) Streaks {
	failed := status >= 500 && status < 600
	h.count(External, failed)
	return c.extend(h, ConsecutiveGatewayFailure, status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout) |
		c.extend(h, Consecutive5xx, failed)
}

func (h *Host) count(o Origin, failed bool) {
	if failed {
		h.window[o].Add(1<<32 | 1)
	} else {
		h.window[o].Add(1)
	}
}

// extend lengthens or ends a run of failures. A run that reaches its limit starts again.
func (c *Config) extend(h *Host, cause Cause, failed bool) Streaks {
	run := &h.streak[cause]
	switch {
	case !failed:
		if run.Load() != 0 { // a load is cheaper than a store, and success is the usual case
			run.Store(0)
		}
	case c.streak[cause] != 0 && run.Add(1) == c.streak[cause]:
		run.Store(0)
		return 1 << cause
	}
	return 0
}
