package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	h1 "github.com/hearth/hearth/internal/net/http1"
)

const (
	settingsTimeout = 15 * time.Second       // for an HTTP/2 server's first frame
	lingerTimeout   = 250 * time.Millisecond // for writing TLS's closing alert
)

// client speaks HTTP on a connection.
type client interface {
	http.RoundTripper
	io.Closer
}

// conn is one pooled connection. It is also the socket that its client uses, and so sees its traffic and its end.
type conn struct {
	net.Conn
	pool *Pool
	part *partition
	tls  *tls.ConnectionState
	h2   bool

	client  client
	single  *h1.Conn         // the client, for HTTP/1
	streams *http.ClientConn // the client, for HTTP/2

	rx, tx atomic.Int64 // bytes
	broken atomic.Bool  // a read or write failed before this side closed
	wasCut atomic.Bool  // the pool closed it regardless of its requests
	closed atomic.Bool

	// sending is the streamed body of an HTTP/1 request that awaits its response. When the connection ends, the client
	// waits for a read of that body before it reports the failure, and does not close it.
	sending atomic.Pointer[uploadReader]

	writes  atomic.Int32  // counted only until HTTP/2 is set up
	greeted chan struct{} // HTTP/2: has a value once the server's settings apply, or the connection is closed

	// Guarded by the pool's lock.
	established bool
	slots       int // how many requests it takes at a time
	active      int
	served      int
	full        bool
	retired     bool
	removed     bool
	listed      bool // in part.ready
	idleSince   time.Time
	idleTimer   *time.Timer // not reset by each request: it looks at idleSince when it fires
	ageTimer    *time.Timer
}

// connect makes one connection for the partition. If it fails, so do all the waiters, as in Envoy.
func (p *Pool) connect(ctx context.Context, part *partition) {
	defer p.unhold()
	s := p.cfg.Stats
	s[CxTotal].Add(1)
	s[CxActive].Add(1)
	p.cfg.Host.Total.Add(1)
	c := &conn{pool: p, part: part, slots: 1}
	err := c.open(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	part.dialing--
	if err != nil {
		timeout, _ := errors.AsType[net.Error](err)
		timedOut, blamed := timeout != nil && timeout.Timeout(), !p.closed && !IsLocalFault(err)
		p.destroyed(blamed && !timedOut, false)
		if blamed {
			if timedOut {
				s[CxConnectTimeout].Add(1)
			}
			s[CxConnectFail].Add(1)
			p.cfg.Host.ConnectFail.Add(1)
		}
		if !p.closed {
			s[RqPendingFailureEject].Add(int64(part.waiters.Len()))
			p.failWaiters(part, fmt.Errorf("%w: %w", ErrConnect, err))
		}
		p.prune(part)
		return
	}
	c.established, c.retired = true, p.closed
	part.conns[c] = struct{}{}
	part.capacity = min(c.slots, p.cfg.Options.maxRequests)
	if age := p.cfg.Options.maxDuration; age > 0 {
		c.ageTimer = time.AfterFunc(age, c.expire)
	}
	p.settle(c) // even if it is dead already: a waiter must learn of that, or the pool would dial for ever
	if c.closed.Load() {
		p.remove(c)
	}
}

func (c *conn) open(ctx context.Context) (err error) {
	p, k := c.pool, c.part.key
	if c.Conn, err = p.cfg.Dial(ctx, k.peer()); err != nil {
		return err
	}
	p.mu.Lock()
	p.hold() // until Close
	p.mu.Unlock()
	if secure, ok := c.Conn.(interface{ ConnectionState() tls.ConnectionState }); ok {
		c.tls = new(secure.ConnectionState())
	}
	c.h2 = k.protocol == http2 || k.protocol == negotiated && c.tls != nil && c.tls.NegotiatedProtocol == "h2"
	if !c.h2 {
		p.cfg.Stats[CxHTTP1Total].Add(1)
		c.single = h1.New(c, p.cfg.Options.headerBytes)
		c.client = c.single
		return nil
	}
	p.cfg.Stats[CxHTTP2Total].Add(1)
	if err = c.startHTTP2(ctx); err != nil {
		c.Close()
	}
	return err
}

// startHTTP2 waits for the server's settings. Streams sent before them could exceed its limit, and be refused.
func (c *conn) startHTTP2(ctx context.Context) (err error) {
	c.greeted = make(chan struct{}, 1)
	ctx, cancel := context.WithTimeout(ctx, settingsTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { c.Close() })
	t := &http.Transport{ // which takes the socket for plaintext
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return c, nil },
		Protocols:              new(http.Protocols),
		HTTP2:                  c.pool.cfg.Options.h2,
		DisableCompression:     true,
		MaxResponseHeaderBytes: c.pool.cfg.Options.headerBytes,
		ExpectContinueTimeout:  time.Second,
	}
	t.Protocols.SetUnencryptedHTTP2(true)
	if c.streams, err = t.NewClientConn(ctx, "http", "upstream:80"); err == nil {
		c.client = c.streams
		<-c.greeted
		if c.slots = min(c.streams.Available(), c.pool.cfg.Options.maxStreams); c.slots == 0 || c.closed.Load() {
			err = errors.New("the server closed the connection, takes no streams or does not speak HTTP/2")
		}
	}
	if !stop() {
		return fmt.Errorf("waiting for HTTP/2 settings: %w", ctx.Err())
	}
	return err
}

func (c *conn) greet() {
	select {
	case c.greeted <- struct{}{}:
	default:
	}
}

func (c *conn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.count(&c.rx, CxRxBytesTotal, n, err)
	return n, err
}

func (c *conn) Write(b []byte) (int, error) {
	// An HTTP/2 client first writes its preface, and next its acknowledgement of the server's settings.
	if c.h2 && c.writes.Load() < 2 && c.writes.Add(1) == 2 {
		c.greet()
	}
	n, err := c.Conn.Write(b)
	c.count(&c.tx, CxTxBytesTotal, n, err)
	return n, err
}

func (c *conn) count(own *atomic.Int64, total Stat, n int, err error) {
	own.Add(int64(n))
	c.pool.cfg.Stats[total].Add(int64(n))
	if err != nil && !c.closed.Load() {
		c.broken.Store(true)
	}
}

// CloseWrite half-closes an upgraded connection.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close is where every connection ends, whoever decided it.
func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	p := c.pool
	defer p.unhold()
	p.mu.Lock()
	if c.established {
		p.remove(c)
	}
	p.mu.Unlock()
	c.greet()
	if body := c.sending.Load(); body != nil {
		body.Close()
	}
	if c.tls != nil {
		defer time.AfterFunc(lingerTimeout, func() { c.socket().Close() }).Stop()
	}
	return c.Conn.Close()
}

// socket returns what is below TLS.
func (c *conn) socket() net.Conn {
	if secure, ok := c.Conn.(interface{ NetConn() net.Conn }); ok {
		return secure.NetConn()
	}
	return c.Conn
}

// hungUp asks the kernel whether the server has closed the connection, which its client may not have seen yet.
func (c *conn) hungUp() (gone bool) {
	socket, ok := c.socket().(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			var b [1]byte
			n, _, err := syscall.Recvfrom(int(fd), b[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
			// All that an idle HTTP/1 server has to say is goodbye.
			gone = err == nil && (n == 0 || !c.h2) || errors.Is(err, syscall.ECONNRESET)
		})
	}
	return gone || err != nil || c.broken.Load()
}

func (c *conn) available() bool { return !c.removed && !c.retired && !c.full && c.active < c.slots }

// relist keeps c in its partition's ready list exactly while it is available.
func (c *conn) relist() {
	if c.listed == c.available() {
		return
	}
	ready := &c.part.ready
	if c.listed = !c.listed; c.listed {
		*ready = append(*ready, c)
		return
	}
	for i, other := range slices.Backward(*ready) {
		if other == c {
			*ready = slices.Delete(*ready, i, i+1)
			return
		}
	}
}

func (c *conn) checkIdle() {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	switch left := p.cfg.Options.idleTimeout - time.Since(c.idleSince); {
	case c.removed || c.active > 0:
		c.idleTimer = nil
	case left > 0:
		c.idleTimer.Reset(left)
	default:
		p.cfg.Stats[CxIdleTimeout].Add(1)
		p.retire(c)
	}
}

func (c *conn) expire() {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !c.removed && !c.retired {
		p.cfg.Stats[CxMaxDurationReached].Add(1)
		p.retire(c)
	}
}
