package router

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/upstream"
)

// limit is one of the timeouts of a request.
type limit int

const (
	streamIdle    limit = iota // from the last activity
	requestLimit               // until the request has been received, or the response begins
	streamLimit                // the whole exchange
	responseLimit              // from when the request has been received, to the end of the host's response; see uploading
	tryLimit                   // likewise, to the head of one attempt's response
	tryIdle                    // from the last activity of one attempt, once the request has been received
	limits
)

var (
	errStreamIdle     = errors.New("stream timeout")
	errRequestTimeout = errors.New("request timeout")
	errMaxDuration    = errors.New("downstream duration timeout")

	causes = [limits]error{errStreamIdle, errRequestTimeout, errMaxDuration, upstream.ErrTimeout, upstream.ErrPerTryTimeout, upstream.ErrPerTryTimeout}
)

// clock runs all the timeouts of a request on one timer. Its times count from start, and a length of 0 is no limit.
type clock struct {
	start  time.Time
	client Client
	body   io.Closer        // the request's; may be nil
	active atomic.Int64     // when data last moved
	stream [3]time.Duration // what setStream was last given

	timer     *Timer // its lock guards the rest
	length    [limits]time.Duration
	since     [limits]time.Duration
	cancelTry context.CancelCauseFunc
	received  time.Duration // when the whole request had been read; 0 until then
	// uploading says that the body has been asked for. Until then it is not the client who holds the request up, and the
	// response's limit runs.
	uploading bool
	stopped   bool
}

// run makes c the timer's clock. The timer may fire for it at once.
func (c *clock) run(idle time.Duration) {
	c.stream[0] = idle
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	c.timer.current, c.length[streamIdle] = c, idle
	c.arm()
}

func (c *clock) touch() time.Duration {
	now := time.Since(c.start)
	c.active.Store(int64(now))
	return now
}

// setStream sets the limits that count from the start of the request.
func (c *clock) setStream(idle, request, whole time.Duration) {
	if c.stream == [...]time.Duration{idle, request, whole} {
		return
	}
	c.stream = [...]time.Duration{idle, request, whole}
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	c.length[streamIdle], c.length[requestLimit], c.length[streamLimit] = idle, request, whole
	c.arm()
}

// beginResponseLimit returns the time.
func (c *clock) beginResponseLimit(length time.Duration) time.Duration {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	now := time.Since(c.start)
	c.length[responseLimit], c.since[responseLimit] = length, now
	c.arm()
	return now
}

// beginTry starts the limits of an attempt, which end it through cancel.
func (c *clock) beginTry(cancel context.CancelCauseFunc, whole, idle time.Duration) {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	now := time.Since(c.start)
	c.cancelTry = cancel
	c.length[tryLimit], c.since[tryLimit] = whole, now
	c.length[tryIdle], c.since[tryIdle] = idle, now
	c.arm()
}

// clear removes limits.
func (c *clock) clear(ls ...limit) {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	for _, l := range ls {
		c.length[l] = 0
	}
}

// markUploading notes that somebody waits for the request's body.
func (c *clock) markUploading() {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	c.uploading = true
}

// waitsForClient reports whether a limit is not running yet, since the request is still arriving.
func (c *clock) waitsForClient(l limit) bool {
	return c.received == 0 && (l > responseLimit || l == responseLimit && c.uploading)
}

// markReceived notes the end of the request.
func (c *clock) markReceived() {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	if c.received == 0 {
		now := max(time.Since(c.start), 1)
		c.received, c.since[responseLimit], c.since[tryLimit] = now, now, now
		c.arm()
	}
}

// receivedAt returns 0 while the request has not been received.
func (c *clock) receivedAt() time.Duration {
	if c.body == nil { // so it never changes
		return c.received
	}
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	return c.received
}

// left returns what remains of the response's limit.
func (c *clock) left() time.Duration {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	if c.waitsForClient(responseLimit) {
		return c.length[responseLimit]
	}
	return c.since[responseLimit] + c.length[responseLimit] - time.Since(c.start)
}

// next returns the limit that ends first, and when. That is 0 if none is running.
func (c *clock) next() (first limit, at time.Duration) {
	for i, length := range c.length {
		l, since := limit(i), c.since[i]
		if length == 0 || l == requestLimit && c.received != 0 || c.waitsForClient(l) {
			continue
		}
		if l == streamIdle || l == tryIdle {
			since = max(since, time.Duration(c.active.Load()))
		}
		if at == 0 || since+length < at {
			first, at = l, since+length
		}
	}
	return first, at
}

func (c *clock) arm() {
	if _, at := c.next(); at != 0 && !c.stopped {
		c.timer.fireBy(c.start.Add(at))
	}
}

// check acts on a limit that has ended, if one has. The lock is held.
func (c *clock) check() {
	switch l, at := c.next(); {
	case at == 0 || time.Since(c.start) < at:
	case l >= tryLimit:
		c.length[tryLimit], c.length[tryIdle] = 0, 0
		c.cancelTry(causes[l])
	default:
		c.abortLocked(causes[l])
	}
	c.arm()
}

// abort ends the exchange early, unless it is over.
func (c *clock) abort(cause error) {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	c.abortLocked(cause)
}

func (c *clock) abortLocked(cause error) {
	if c.stopped {
		return
	}
	c.stopped, c.length = true, [limits]time.Duration{}
	c.client.Cancel(cause)
	if c.received == 0 {
		c.body.Close()
	}
}

// stop leaves the client alone from now on.
func (c *clock) stop() {
	c.timer.mu.Lock()
	defer c.timer.mu.Unlock()
	c.stopped, c.timer.current = true, nil
}
