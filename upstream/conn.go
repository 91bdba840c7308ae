package upstream

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Conn is a connection to a host. It holds its place under max_connections until it is closed. io.Copy splices to and from
// a plaintext one.
type Conn struct {
	net.Conn
	host         *Host
	pick         Pick // zero unless it is from Dial
	counters     *counters
	limits       *pool.Limits
	generation   uint32 // the host's, when it was opened
	began        time.Time
	remoteClosed atomic.Bool
	closed       atomic.Bool
}

// Reusable reports whether a pool may give the connection another request. It may not once either side has been seen to
// close it, once the host has left, failed a check or been ejected, or once the cluster would connect in another way, such as
// with TLS.
func (c *Conn) Reusable() bool {
	return !c.closed.Load() && !c.remoteClosed.Load() && c.host.standing() != removed && c.generation == c.host.usage().generation.Load()
}

// Close closes the connection, and frees its place.
func (c *Conn) Close() error {
	defer c.end()
	return c.Conn.Close()
}

// abort resets the socket, without TLS's farewell, which could block.
func (c *Conn) abort() {
	tcp.Abort(c.Conn)
	c.end()
}

// track lets the manager and the host find the connection.
func (c *Conn) track() {
	c.host.route().version.manager.dialled.Store(c, nil)
	u := c.host.usage()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conns == nil {
		u.conns = map[*Conn]struct{}{}
	}
	if !c.closed.Load() {
		u.conns[c] = struct{}{}
	}
}

func (c *Conn) end() {
	if c.closed.Swap(true) {
		return
	}
	c.host.route().version.manager.dialled.Delete(c)
	u := c.host.usage()
	u.mu.Lock()
	delete(u.conns, c)
	u.mu.Unlock()
	c.counters.timings.connectionEnded(time.Since(c.began))
	c.unreserve()
}

func (c *Conn) unreserve() {
	stats := &c.counters.pool
	c.limits.Connections.Add(-1)
	c.host.usage().connections.Active.Add(-1)
	stats[pool.CxActive].Add(-1)
	stats[pool.CxDestroy].Add(1)
	if c.remoteClosed.Load() {
		stats[pool.CxDestroyRemote].Add(1)
	} else {
		stats[pool.CxDestroyLocal].Add(1)
	}
	c.endPick()
}

func (c *Conn) endPick() {
	if c.pick.host != nil {
		c.pick.release()
		c.counters.dialled.Add(-1)
	}
}

// NetConn returns the *net.TCPConn, *net.UnixConn or *tls.Conn inside. Its bytes are not counted, and it must not be closed.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// CloseWrite ends the direction towards the host.
func (c *Conn) CloseWrite() error { return tcp.CloseWrite(c.Conn) }

// Read reads from the host.
func (c *Conn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.counters.pool[pool.CxRxBytesTotal].Add(int64(n))
	if err != nil && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		c.remoteClosed.Store(true)
	}
	return n, err
}

// Write writes to the host.
func (c *Conn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.counters.pool[pool.CxTxBytesTotal].Add(int64(n))
	return n, err
}

// ReadFrom shows io.Copy the socket inside, so that the kernel can move the bytes.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	n, err := io.Copy(c.Conn, r)
	c.counters.pool[pool.CxTxBytesTotal].Add(n)
	return n, err
}

// WriteTo is ReadFrom for the other direction.
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	n, err := io.Copy(w, c.Conn)
	c.counters.pool[pool.CxRxBytesTotal].Add(n)
	if err == nil {
		c.remoteClosed.Store(true)
	}
	return n, err
}
