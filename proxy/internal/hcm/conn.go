package hcm

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/stream"
)

// conn is a client's connection as net/http sees it. Each has a server of its own, so that it can be shut down alone
// and nothing runs while there is no connection.
type conn struct {
	net.Conn
	m       *manager
	routing router.Conn
	server  http.Server

	draining context.Context
	expired  atomic.Bool // max_connection_duration has passed
	heard    atomic.Bool // the client has sent something
	requests atomic.Int64
	http2    atomic.Bool  // an HTTP/2 request has come
	framing  framingWatch // of HTTP/1 requests
	frames   frameWriter
	going    sync.Once    // starts goAway's wait
	handlers sync.RWMutex // read-locked by each request; locked for good when the connection ends

	reading, writing deadline
	shared           sharedContext
	timer            router.Timer // of HTTP/1 requests

	stopGoAway func() bool     // set by the first HTTP/2 request
	ctx        context.Context // ends when net/http, or the listener, is done with the connection
	release    context.CancelFunc
}

func (m *manager) serveConn(ctx context.Context, client *lds.Conn) {
	m.stats.connections.Add(1)
	m.stats.activeConnections.Add(1)
	defer m.stats.activeConnections.Add(-1)

	ctx, release := context.WithCancel(ctx)
	defer release()
	c := &conn{
		Conn: client.Conn, m: m,
		draining: m.fc.Draining(), ctx: ctx, release: release,
	}
	c.routing.Open(m.router, stream.NewPeer(client))
	c.shared.attended, c.shared.gone = context.WithCancel(ctx)
	c.reading.init(c.Conn.SetReadDeadline)
	c.writing.init(c.Conn.SetWriteDeadline)
	c.server = http.Server{
		Handler:                      c,
		Protocols:                    &m.protocol.versions,
		HTTP2:                        &m.protocol.http2,
		MaxHeaderBytes:               m.protocol.maxHeaderBytes,
		ReadHeaderTimeout:            cmp.Or(m.timeouts.headers, m.timeouts.streamIdle, m.timeouts.connectionIdle),
		IdleTimeout:                  m.timeouts.connectionIdle,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     m.errorLog,
		BaseContext:                  func(net.Listener) context.Context { return ctx },
	}
	_ = c.server.Serve(&oneConn{conn: c}) // returns at its second Accept, and leaves the connection running
	if m.timeouts.connection > 0 {
		defer time.AfterFunc(m.timeouts.connection, c.expire).Stop()
	}
	if idle := m.timeouts.connectionIdle; 0 < idle && idle < c.server.ReadHeaderTimeout { // net/http's starts after a request
		defer time.AfterFunc(idle, c.closeIfSilent).Stop()
	}
	defer context.AfterFunc(m.fc.Stopping(), c.stop)()

	<-ctx.Done()
	c.linger()
	c.Conn.Close()
	c.handlers.Lock()
	c.reading.stop()
	c.writing.stop()
	c.timer.Stop()
	if c.stopGoAway != nil {
		c.stopGoAway()
	}
}

// ServeHTTP serves one request.
func (c *conn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !c.handlers.TryRLock() {
		panic(http.ErrAbortHandler)
	}
	defer c.handlers.RUnlock()
	// The request cannot tell: net/http passes on a stray HTTP/2 preface as one of that version.
	if _, http1 := w.(http.Hijacker); !http1 && !c.http2.Load() && !c.http2.Swap(true) {
		c.stopGoAway = context.AfterFunc(c.draining, c.goAway)
	}
	c.requests.Add(1)
	(&exchange{conn: c, m: c.m, client: w, http1: !c.http2.Load()}).serve(r)
}

// leaving reports whether the next response should ask the client to use a new connection.
func (c *conn) leaving() bool {
	limit := int64(c.m.protocol.maxRequests)
	return c.draining.Err() != nil || c.expired.Load() || limit > 0 && c.requests.Load() >= limit
}

func (c *conn) expire() {
	c.expired.Store(true)
	switch {
	case c.http2.Load() || c.frames.speaksHTTP2():
		c.goAway()
	case c.m.protocol.keepIdlePastMaxDuration:
	case c.requests.Load() == 0: // net/http would leave it open, and then drop its first request
		c.closeIfSilent()
	default:
		c.shutdown()
	}
}

func (c *conn) closeIfSilent() {
	if !c.heard.Load() {
		c.release()
	}
}

// lastCall is how long an HTTP/1 client may still begin a request once the server is shutting down.
const lastCall = time.Second

// stop keeps an unused connection from holding up the server's shutdown. One that is in use has been asked to leave.
func (c *conn) stop() {
	timer := time.AfterFunc(lastCall, func() {
		if c.requests.Load() == 0 {
			c.release()
		} else if !c.http2.Load() {
			c.shutdown()
		}
	})
	context.AfterFunc(c.ctx, func() { timer.Stop() })
}

// goAway asks an HTTP/2 client to leave, and refuses new streams only after drain_timeout. It does not wait.
func (c *conn) goAway() {
	c.going.Do(func() {
		final := time.AfterFunc(c.m.timeouts.drain, c.shutdown)
		context.AfterFunc(c.ctx, func() { final.Stop() })
		go func() { // it blocks while the client does not read
			if c.handlers.TryRLock() {
				defer c.handlers.RUnlock()
				c.frames.warn(c.Conn)
			}
		}()
	})
}

// shutdown sends the final GOAWAY, or closes an HTTP/1 connection once it is idle. It does not wait.
func (c *conn) shutdown() {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	_ = c.server.Shutdown(now) // reports only that the connection is still busy
}

// Read shows the bytes of HTTP/1 requests to the framing watch.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && !c.http2.Load() {
		c.heard.Store(true)
		c.framing.scan(p[:n])
	}
	if err != nil && !c.reading.hasPassed() {
		c.shared.gone()
	}
	return n, err
}

// Write lets goAway add its frame.
func (c *conn) Write(p []byte) (int, error) {
	n, err := c.frames.write(c.Conn, p)
	if err != nil {
		c.shared.gone()
	}
	return n, err
}

// SetReadDeadline is the socket's, at less cost.
func (c *conn) SetReadDeadline(t time.Time) error { return c.reading.set(t) }

// SetWriteDeadline is the socket's, at less cost.
func (c *conn) SetWriteDeadline(t time.Time) error { return c.writing.set(t) }

// SetDeadline sets both.
func (c *conn) SetDeadline(t time.Time) error { return cmp.Or(c.reading.set(t), c.writing.set(t)) }

// Close hands the connection back to serveConn.
func (c *conn) Close() error {
	c.release()
	return nil
}

// linger lets the client read the last response: closing a socket that has unread input resets it.
func (c *conn) linger() {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok || c.m.timeouts.linger == 0 {
		return
	}
	// A timer, since net/http may still be changing the deadlines.
	defer time.AfterFunc(c.m.timeouts.linger, func() { c.Conn.Close() }).Stop()
	if half.CloseWrite() == nil && c.SetReadDeadline(time.Time{}) == nil {
		_, _ = io.Copy(io.Discard, c.Conn) // however it ends, the wait is over
	}
}

// reset ends the connection so that the client sees an error, and not the end of a body.
func (c *conn) reset() {
	socket := c.Conn
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only if it is closed already
	}
	socket.Close()
}

// oneConn is a listener that accepts one connection.
type oneConn struct {
	conn     net.Conn
	accepted bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
