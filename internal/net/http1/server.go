package http1

import (
	"net"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/tcp"
)

// ServerConn is the server's end of a connection. It implements [httpio.ServerConn].
type ServerConn struct {
	socket   socket
	in       reader
	out      writer
	parser   parser
	timeouts *httpio.HeadTimeouts
	watchers sync.WaitGroup

	mu       sync.Mutex    // also guards parts of the stream
	stream   *serverStream // nil between requests
	waiting  bool          // no byte of the next request has come
	draining bool
	shutdown bool
	timer    *time.Timer // runs watch
	armed    bool
}

// NewServerConn takes over a socket, from which early has been read already.
func NewServerConn(conn net.Conn, early []byte, opts *Options, timeouts *httpio.HeadTimeouts) *ServerConn {
	c := &ServerConn{parser: newParser(opts, httpio.DefaultMaxHeaderBytes), timeouts: timeouts}
	c.socket.init(conn)
	c.in.init(&c.socket, early)
	c.out = writer{socket: &c.socket, opts: opts}
	return c
}

// Serve hands each request to h, on the calling goroutine.
func (c *ServerConn) Serve(h httpio.Handler) error {
	defer c.stopWatching()
	for {
		if begun, err := c.awaitRequest(); !begun {
			return err
		}
		s := serverStreams.Get().(*serverStream)
		s.conn = c
		if !s.readHead() {
			return httpio.ErrClientGone
		}
		c.begin(s)
		h.ServeStream(s)
		if reusable, err := s.finish(); !reusable {
			return err
		}
		s.retire()
	}
}

// Meter implements [httpio.ServerConn].
func (c *ServerConn) Meter(transferred func(read, written int)) { c.socket.meter = transferred }

// Drain makes the next response the last.
func (c *ServerConn) Drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draining = true
}

// Shutdown ends the connection now if no request has begun, and otherwise after its response.
func (c *ServerConn) Shutdown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draining, c.shutdown = true, true
	if c.waiting {
		_ = c.socket.SetReadDeadline(longAgo) // fails only if it is closed, which ends the read too
	}
}

// awaitRequest waits for the first byte of a request, after any empty lines.
func (c *ServerConn) awaitRequest() (begun bool, err error) {
	for !c.skipEmptyLines() {
		if c.setWaiting(true) {
			return c.lastLook(), nil
		}
		err := c.in.fillIdle()
		if !c.setWaiting(false) && err != nil {
			return false, httpio.ErrClientGone
		}
	}
	return true, nil
}

// setWaiting reports whether the connection is shutting down. If so, Shutdown does not interrupt the next read.
func (c *ServerConn) setWaiting(waiting bool) (shutdown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = waiting && !c.shutdown
	if c.shutdown {
		_ = c.socket.SetReadDeadline(time.Time{}) // fails only if it is closed
	}
	return c.shutdown
}

// lastLook reports whether a request has reached this machine before the shutdown.
func (c *ServerConn) lastLook() bool {
	if c.in.silent() || c.socket.SetReadDeadline(time.Now().Add(tcp.GoodbyeTimeout)) != nil {
		return false
	}
	return c.in.fill() == nil && c.socket.SetReadDeadline(time.Time{}) == nil && c.skipEmptyLines()
}

// skipEmptyLines reports whether anything follows them.
func (c *ServerConn) skipEmptyLines() bool {
	data, n := c.in.data, 0
	for n < len(data) && (data[n] == '\r' || data[n] == '\n') {
		n++
	}
	if n > 0 {
		c.in.consume(n)
	}
	return n < len(data)
}

func (c *ServerConn) begin(s *serverStream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stream = s
	c.watchSoon()
}

// watchSoon is called with the lock held.
func (c *ServerConn) watchSoon() {
	if c.armed || c.stream == nil {
		return
	}
	c.armed = true
	c.watchers.Add(1)
	if c.timer == nil {
		c.timer = time.AfterFunc(watchDelay, c.watch)
	} else {
		c.timer.Reset(watchDelay)
	}
}

// watch looks out for the client's going, if a request has been under way for a while.
func (c *ServerConn) watch() {
	defer c.watchers.Done()
	c.mu.Lock()
	c.armed = false
	s := c.stream
	due := s != nil && !s.tunnelled
	if due && time.Since(s.began) < watchDelay {
		c.watchSoon()
		due = false
	}
	c.mu.Unlock()
	if !due {
		return
	}
	if c.in.watch(bufferSize) != nil {
		c.clientClosed()
	}
}

// clientClosed aborts the stream under way, unless that is a tunnel, to which a close is the end of one direction.
func (c *ServerConn) clientClosed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.stream; s != nil && !s.tunnelled {
		s.abortLocked(httpio.ErrClientGone)
	}
}

func (c *ServerConn) stopWatching() {
	c.mu.Lock()
	c.stream = nil
	if c.armed && c.timer.Stop() {
		c.watchers.Done()
	}
	c.mu.Unlock()
	c.in.stopWatching()
	c.watchers.Wait()
}
