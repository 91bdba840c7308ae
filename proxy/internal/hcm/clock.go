package hcm

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/upstream"
)

// limit is one of the timeouts of a request.
type limit int

const (
	streamIdle    limit = iota // from the last activity
	requestLimit               // until the request has been received
	streamLimit                // the whole exchange
	responseLimit              // from when the request has been received
	tryLimit                   // likewise, for one attempt
	tryIdle                    // from the last activity, for one attempt
	limits
)

var (
	errStreamIdle     = errors.New("stream timeout")
	errRequestTimeout = errors.New("request timeout")
	errMaxDuration    = errors.New("downstream duration timeout")
	errBadBody        = errors.New("the request's body is malformed or cut short")

	causes = [limits]error{errStreamIdle, errRequestTimeout, errMaxDuration, upstream.ErrTimeout, upstream.ErrPerTryTimeout, upstream.ErrPerTryTimeout}
)

// lastWords is how long a request that has timed out may take to say so.
const lastWords = time.Second

// keeper is the alarm of one clock at a time. The requests of an HTTP/1 connection share one, and so mostly find it set.
type keeper struct {
	alarm
	current *clock // nil between requests
}

// take makes c the current clock. The alarm may ring for it at once.
func (k *keeper) take(c *clock) {
	k.Lock()
	defer k.Unlock()
	if k.current, c.keeper = c, k; k.ring == nil {
		k.ring = func() {
			if k.current != nil {
				k.current.check()
			}
		}
	}
}

// clock runs all the timeouts of a request on one timer. Its times count from start.
type clock struct {
	start  time.Time
	client http.ResponseWriter // net/http's own, for its deadlines
	cancel context.CancelCauseFunc
	active atomic.Int64 // when data last moved

	keeper      *keeper               // its lock guards the rest
	length      [limits]time.Duration // 0 is no limit
	since       [limits]time.Duration
	cancelTry   context.CancelCauseFunc
	received    bool // the whole request has been read
	interrupted bool // and never will be
	stopped     bool
}

func (c *clock) touch() { c.active.Store(int64(time.Since(c.start))) }

// set starts a limit, or with 0 removes it.
func (c *clock) set(l limit, length time.Duration) {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	if c.length[l] = length; length > 0 {
		c.since[l] = time.Since(c.start)
		c.arm()
	}
}

// beginTry starts the limits of an attempt, which end it through cancel.
func (c *clock) beginTry(cancel context.CancelCauseFunc, whole, idle time.Duration) {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	now := time.Since(c.start)
	c.cancelTry = cancel
	c.length[tryLimit], c.since[tryLimit] = whole, now
	c.length[tryIdle], c.since[tryIdle] = idle, now
	c.arm()
}

// markReceived notes the end of the request.
func (c *clock) markReceived() {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	if !c.received && !c.interrupted {
		now := time.Since(c.start)
		c.received, c.since[responseLimit], c.since[tryLimit] = true, now, now
		c.arm()
	}
}

// left returns what remains of a limit that runs from when the request has been received.
func (c *clock) left(l limit) time.Duration {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	if !c.received {
		return c.length[l]
	}
	return c.since[l] + c.length[l] - time.Since(c.start)
}

func (c *clock) hasReceived() bool {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	return c.received
}

func (c *clock) wasInterrupted() bool {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	return c.interrupted
}

// next returns the limit that ends first, and when. That is 0 if none is running.
func (c *clock) next() (first limit, at time.Duration) {
	for l, length := range c.length {
		since := c.since[l]
		switch limit(l) {
		case streamIdle, tryIdle:
			since = max(since, time.Duration(c.active.Load()))
		case requestLimit:
			if c.received {
				continue
			}
		case responseLimit, tryLimit:
			if !c.received {
				continue
			}
		}
		if length > 0 && (at == 0 || since+length < at) {
			first, at = limit(l), since+length
		}
	}
	return first, at
}

func (c *clock) arm() {
	if _, at := c.next(); at != 0 && !c.stopped {
		c.keeper.ringBy(c.start.Add(at))
	}
}

// check acts on a limit that has ended, if one has.
func (c *clock) check() {
	now := time.Since(c.start)
	switch l, at := c.next(); {
	case at == 0 || now < at:
	case l >= tryLimit:
		c.length[tryLimit], c.length[tryIdle] = 0, 0
		c.cancelTry(causes[l])
	default:
		c.length = [limits]time.Duration{}
		c.cancel(causes[l])
		c.interruptLocked()
		_ = http.NewResponseController(c.client).SetWriteDeadline(time.Now().Add(lastWords)) // fails only if the client has gone
	}
	c.arm()
}

// interrupt ends the reading of a request that has not been received.
func (c *clock) interrupt() {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	c.interruptLocked()
}

func (c *clock) interruptLocked() {
	if !c.received && !c.stopped {
		c.interrupted = true
		_ = http.NewResponseController(c.client).SetReadDeadline(time.Unix(1, 0)) // fails only if the client has gone
	}
}

// stop must be called before the handler returns. The clock then leaves the client alone.
func (c *clock) stop() {
	c.keeper.Lock()
	defer c.keeper.Unlock()
	c.interruptLocked() // or net/http would wait for the rest of the body, with no deadline
	c.stopped, c.keeper.current = true, nil
}
