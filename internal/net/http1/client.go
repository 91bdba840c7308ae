package http1

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// busyWatchDelay is watchDelay for a connection that keeps getting requests. Each of those looks at the socket itself.
const busyWatchDelay = 10 * watchDelay

var errUnasked = errors.New("the host closed an idle connection, or sent what no request asked for")

// ClientConn is the client's end of a connection. It implements [httpio.ClientConn].
type ClientConn struct {
	socket   socket
	in       reader
	out      writer
	asker    asker
	parser   parser
	observer httpio.ClientObserver
	abort    func() // ends the connection at once
	closed   atomic.Bool

	mu      sync.Mutex
	busy    bool
	timer   *time.Timer // runs watch
	armed   bool
	used    bool      // since the timer was set
	expires time.Time // when the host is about to close the idle connection; zero if it has not said
	expiry  *time.Timer
}

// NewClientConn takes over a socket.
func NewClientConn(conn net.Conn, observer httpio.ClientObserver, opts *Options) *ClientConn {
	c := &ClientConn{parser: newParser(opts, DefaultMaxResponseHeaderBytes), observer: observer}
	c.parser.unfold = true
	c.socket.init(conn)
	c.socket.meter = observer.Transferred
	c.in.init(&c.socket, nil)
	c.out = writer{socket: &c.socket, opts: opts}
	c.abort = func() { c.end(nil, (*socket).cut) }
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer, c.armed = time.AfterFunc(watchDelay, c.watch), true
	return c
}

// Capacity is 1 until the connection closes.
func (c *ClientConn) Capacity() (requests int, open bool) {
	if c.closed.Load() {
		return 0, false
	}
	return 1, true
}

// Close closes the socket.
func (c *ClientConn) Close() error {
	if c.claim() {
		c.end(nil, (*socket).close)
	} else {
		c.abort()
	}
	return nil
}

// end closes the connection in the given way, once.
func (c *ClientConn) end(cause error, how func(*socket)) {
	if c.closed.Swap(true) {
		return
	}
	c.mu.Lock()
	c.timer.Stop()
	if c.expiry != nil {
		c.expiry.Stop()
	}
	c.mu.Unlock()
	how(&c.socket)
	c.observer.Closed(cause)
}

// claim makes an idle connection the caller's.
func (c *ClientConn) claim() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasIdle := !c.busy && !c.closed.Load()
	c.busy = true
	return wasIdle
}

// release makes the connection idle, for keep at most if that is not 0.
func (c *ClientConn) release(keep time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return
	}
	c.busy, c.expires = false, time.Time{}
	c.used = c.armed
	if !c.armed {
		c.armed = true
		c.timer.Reset(watchDelay)
	}
	if keep == 0 {
		return
	}
	c.expires = time.Now().Add(keep)
	if c.expiry == nil {
		c.expiry = time.AfterFunc(keep, c.expire)
	} else {
		c.expiry.Reset(keep)
	}
}

func (c *ClientConn) expired() bool { return !c.expires.IsZero() && time.Until(c.expires) <= 0 }

// keepLeft returns what is left of the time that the connection may idle, as release takes it.
func (c *ClientConn) keepLeft() time.Duration {
	if c.expires.IsZero() {
		return 0
	}
	return max(time.Until(c.expires), 1)
}

func (c *ClientConn) expire() {
	c.mu.Lock()
	due := !c.busy && c.expired()
	c.busy = c.busy || due
	c.mu.Unlock()
	if due {
		c.end(nil, (*socket).close)
	}
}

// watch waits for the host's next word. All that it can say to an idle connection is goodbye.
func (c *ClientConn) watch() {
	c.mu.Lock()
	// A connection that is in demand is better left alone: each request would have to wait for the watcher.
	inDemand := c.used && c.socket.plain && !c.closed.Load()
	c.armed, c.used = inDemand, false
	if inDemand {
		c.timer.Reset(busyWatchDelay)
	}
	inUse := c.busy || inDemand
	c.mu.Unlock()
	if inUse {
		return
	}
	_ = c.in.watch(1) // the reader keeps what came
	c.mu.Lock()
	unasked := !c.busy && c.in.heardAhead()
	c.busy = c.busy || unasked
	c.mu.Unlock()
	if unasked {
		c.end(errUnasked, (*socket).cut)
	}
}

// RoundTrip sends a request and returns the head of its response.
func (c *ClientConn) RoundTrip(req *http.Request) (*http.Response, error) {
	if !c.claim() {
		return nil, httpio.ErrUnusable
	}
	if c.expired() {
		c.end(nil, (*socket).close)
		return nil, httpio.ErrUnusable
	}
	// On a new connection, what waits may be TLS's session tickets. Anything else is better reported as a bad response.
	used := c.out.written > 0
	// A quick request looks as it sends. It then waits for its answer at once, and so would tell a trace too late.
	trace := httpio.Trace(req.Context())
	quick := used && c.socket.plain && !httpio.HasBody(req) && (trace == nil || trace.WroteHeaders == nil && trace.WroteRequest == nil)
	if used && !quick && !c.in.silent() {
		c.end(errUnasked, (*socket).cut)
		return nil, httpio.ErrUnusable
	}
	s := clientStreams.Get().(*clientStream)
	s.conn, s.ctx, s.trace = c, req.Context(), trace
	return s.run(req, quick)
}

// keepAlive returns how long a connection may idle by the host's Keep-Alive header, or 0 if that does not say. It leaves
// a margin, so that no request crosses the host's close.
func keepAlive(header string) (keep time.Duration, usable bool) {
	for parameter := range strings.SplitSeq(header, ",") {
		name, value, _ := strings.Cut(parameter, "=")
		if !equalFold(trimSpace(name), "timeout") {
			continue
		}
		if seconds, err := strconv.ParseUint(strings.Trim(value, " \t\""), 10, 31); err == nil {
			timeout := time.Duration(seconds) * time.Second
			return timeout - min(time.Second, timeout/4), seconds > 0
		}
	}
	return 0, true
}

// hostError marks err as being of one of httpio's kinds. It hides io.EOF, with which a body would seem complete.
func hostError(kind, err error) error {
	if err == io.EOF { //nolint:errorlint // readers return io.EOF itself
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("%w: %w", kind, err)
}
