package http2

import (
	"errors"
	"fmt"
	"net"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
)

// ServerConn is the server's side of one connection. It implements [httpio.ServerConn].
type ServerConn struct {
	conn
	workers  workers
	draining bool
	refused  func(httpio.ServerStream)
}

// NewServerConn takes over a socket, from which early has been read already. It does no I/O until Serve.
func NewServerConn(socket net.Conn, early []byte, o *Options) *ServerConn {
	c := &ServerConn{conn: conn{server: true}}
	c.init(socket, o, c)
	c.in.data = early
	c.workers.mu = &c.mu
	return c
}

// Serve implements [httpio.ServerConn].
func (c *ServerConn) Serve(h httpio.Handler) error {
	c.workers.handler = h
	cause := c.run()
	c.reportFatalHead()
	c.workers.stop()
	if errors.Is(cause, headLate) { // a slow client has not broken the protocol
		return nil
	}
	return serverError(cause)
}

// serverError turns a cause into the contract's error.
func serverError(cause error) error {
	if v, ok := errors.AsType[*violation](cause); ok {
		return &v.Refusal
	}
	if _, ok := errors.AsType[*lostError](cause); ok {
		return fmt.Errorf("%w: %w", httpio.ErrClientGone, cause)
	}
	if _, ok := errors.AsType[resetError](cause); ok {
		return httpio.ErrClientReset
	}
	return cause
}

// Meter implements [httpio.ServerConn].
func (c *ServerConn) Meter(transferred func(read, written int)) { c.count = transferred }

// Drain implements [httpio.ServerConn].
func (c *ServerConn) Drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.draining && !c.retired {
		c.draining = true
		c.goAway(maxStreamID, h2.ErrCodeNo, "")
	}
}

// Shutdown implements [httpio.ServerConn].
func (c *ServerConn) Shutdown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shutdown()
}

func (c *ServerConn) shutdown() {
	if !c.retired {
		c.goAway(c.lastID, h2.ErrCodeNo, "")
		c.retire()
	}
}

func (c *ServerConn) onMalformed(v *violation) {
	if !c.ending {
		c.cause = v
		c.shutdown()
	}
}

// onGoAway does nothing: a server opens no streams, and the client closes the connection when it is done.
func (c *ServerConn) onGoAway(uint32, h2.ErrCode) {}

func (c *ServerConn) afterFrame(kind h2.FrameType) {
	if kind == h2.FrameWindowUpdate {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.workers.call()
	}
}

func (c *ServerConn) onHead(b *block) *violation {
	s := &serverStream{opened: time.Now()}
	fault := s.readRequest(b, c.options)
	refused, v := c.admit(s, b, fault)
	if refused {
		c.report(&s.request, refusedStream)
	}
	return v
}

// admit takes the lock itself. It reports whether the stream got REFUSED_STREAM.
func (c *ServerConn) admit(s *serverStream, b *block, fault *violation) (bool, *violation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch limit, known := int(c.options.maxStreams), c.streams[b.id]; {
	case c.ending:
	case known != nil:
		known.onTrailers(b)
	case b.id%2 == 0 || b.id <= c.lastID:
		return false, protocolError(h2.ErrCodeProtocol, "a request on a stream that cannot be opened")
	// Handlers may outlast their streams, and resets must not pile them up.
	case c.retired || len(c.streams) >= limit || c.workers.busy/2 >= limit:
		c.lastID = b.id
		c.flood.opened++
		c.refuse(b.id, h2.ErrCodeRefusedStream)
		return true, nil
	default:
		s.begin(&c.conn, b, fault)
		c.workers.start(s)
	}
	return false, nil
}
