package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Dial connects to the host through the cluster's transport socket, within max_connections. The pick ends when that
// fails or the connection is closed. Pass the hint of the pick: its HighPriority, Downstream and ALPN count here.
//
// The connection has CloseWrite, and io.Copy splices to and from a plaintext one. Its method NetConn() net.Conn gives
// the *net.TCPConn, *net.UnixConn or *tls.Conn inside, whose bytes are not counted and which must not be closed directly.
func (p Pick) Dial(ctx context.Context, h Hint) (net.Conn, error) {
	p.carry()
	u := p.version.usage()
	c := &conn{pick: p, limits: &u.breakers[h.routingPriority()].Limits, stats: &u.counters.pool}
	if !c.reserve() {
		c.stats[pool.CxOverflow].Add(1)
		u.counters.overflowed.Add(1)
		p.release()
		return nil, p.wrap(fmt.Errorf("%w: too many connections", ErrOverflow))
	}
	p.issue()

	peer := tlsconf.Peer{DefaultALPN: h.ALPN}
	if d := h.Downstream; d != nil {
		peer.Source, peer.Destination = d.Remote, d.Local
	}
	var err error
	if c.Conn, err = p.version.connectTo(ctx, p.host, peer); err != nil {
		c.countFailure(ctx, err)
		c.unreserve()
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		return nil, p.wrap(fmt.Errorf("%w: %w", ErrConnect, err))
	}
	c.track()
	if p.version.manager.ctx.Err() != nil { // Close may have missed it
		c.abort()
		return nil, p.wrap(pool.ErrClosed)
	}
	p.host.usage().succeeded.Add(1)
	p.version.observe(p.host, outlier.Connected)
	return c, nil
}

// conn is a connection from Dial. It holds its pick and its place under the circuit breakers until it is closed.
type conn struct {
	net.Conn
	pick         Pick
	limits       *pool.Limits
	stats        *pool.Stats
	remoteClosed atomic.Bool
	closed       atomic.Bool
}

func (c *conn) reserve() bool {
	host := &c.pick.host.usage().connections
	if !pool.Take(&c.limits.Connections, c.limits.MaxConnections) {
		return false
	}
	if !pool.Take(&host.Active, c.limits.MaxHostConnections) {
		c.limits.Connections.Add(-1)
		return false
	}
	host.Total.Add(1)
	c.stats[pool.CxTotal].Add(1)
	c.stats[pool.CxActive].Add(1)
	return true
}

func (c *conn) unreserve() {
	c.limits.Connections.Add(-1)
	c.pick.host.usage().connections.Active.Add(-1)
	c.stats[pool.CxActive].Add(-1)
	c.stats[pool.CxDestroy].Add(1)
	if c.remoteClosed.Load() {
		c.stats[pool.CxDestroyRemote].Add(1)
	} else {
		c.stats[pool.CxDestroyLocal].Add(1)
	}
	c.pick.release()
}

// countFailure blames the host for a failed dial, unless the caller gave up or the fault is ours.
func (c *conn) countFailure(ctx context.Context, err error) {
	if ctx.Err() != nil && !isTimeout(context.Cause(ctx)) || pool.IsLocalFault(err) {
		return
	}
	c.pick.host.usage().connections.ConnectFail.Add(1)
	c.stats[pool.CxConnectFail].Add(1)
	if isTimeout(err) || ctx.Err() != nil {
		c.stats[pool.CxConnectTimeout].Add(1)
		c.pick.failed(outlier.TimedOut)
		return
	}
	c.remoteClosed.Store(true)
	c.pick.failed(outlier.Failed)
}

// track lets the manager and the host find the connection.
func (c *conn) track() {
	c.pick.version.manager.dialled.Store(c, nil)
	u := c.pick.host.usage()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conns == nil {
		u.conns = map[*conn]struct{}{}
	}
	if !c.closed.Load() {
		u.conns[c] = struct{}{}
	}
}

func (c *conn) Close() error {
	defer c.end()
	return c.Conn.Close()
}

// abort closes the socket without TLS's farewell, which could block.
func (c *conn) abort() {
	socket := c.Conn
	if layered, ok := socket.(interface{ NetConn() net.Conn }); ok {
		socket = layered.NetConn()
	}
	_ = socket.Close()
	c.end()
}

func (c *conn) end() {
	if c.closed.Swap(true) {
		return
	}
	c.pick.version.manager.dialled.Delete(c)
	u := c.pick.host.usage()
	u.mu.Lock()
	delete(u.conns, c)
	u.mu.Unlock()
	c.unreserve()
}

func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *conn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.stats[pool.CxRxBytesTotal].Add(int64(n))
	if err != nil && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		c.remoteClosed.Store(true)
	}
	return n, err
}

func (c *conn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.stats[pool.CxTxBytesTotal].Add(int64(n))
	return n, err
}

// ReadFrom and WriteTo show io.Copy the socket inside, so that the kernel can move the bytes.
func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	n, err := io.Copy(c.Conn, r)
	c.stats[pool.CxTxBytesTotal].Add(n)
	return n, err
}

func (c *conn) WriteTo(w io.Writer) (int64, error) {
	n, err := io.Copy(w, c.Conn)
	c.stats[pool.CxRxBytesTotal].Add(n)
	if err == nil {
		c.remoteClosed.Store(true)
	}
	return n, err
}
