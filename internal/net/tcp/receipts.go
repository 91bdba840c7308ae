package tcp

import (
	"io"
	"net"
	"sync"
	"time"
)

// writeWait is how long a count waits for a write under way, whose bytes the peer may have answered already.
const writeWait = 100 * time.Millisecond

// Receipts is a connection that counts how much of what was written its peer's system has acknowledged. Only TCP on Linux
// can tell: on any other connection, all that was written counts.
type Receipts struct {
	net.Conn
	writing chan struct{} // holds a token during a write, or a count

	mu                 sync.Mutex
	written, delivered int64
}

// WithReceipts wraps a connection on which nothing has been written.
func WithReceipts(conn net.Conn) *Receipts {
	return &Receipts{Conn: conn, writing: make(chan struct{}, 1)}
}

// Write writes to the connection.
func (c *Receipts) Write(p []byte) (int, error) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	c.count() // TLS makes what is under way look larger, so a count is exact only while nothing is
	n, err := c.Conn.Write(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written += int64(n)
	return n, err
}

// Counts returns how many bytes have been written, and how many of those are sure to have arrived. It also works after Close.
func (c *Receipts) Counts() (written, delivered int64) {
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
	case <-time.After(writeWait):
	}
	return c.count()
}

func (c *Receipts) count() (written, delivered int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	socket := innermost(c.Conn)
	if left := undelivered(socket); !closed(socket) {
		c.delivered = max(c.delivered, c.written-int64(left))
	}
	return c.written, c.delivered
}

// Close resets the connection if some bytes have not arrived, so that the system does not deliver them after all.
func (c *Receipts) Close() error {
	if written, delivered := c.Counts(); delivered < written {
		Abort(c.Conn)
		return nil
	}
	return c.Conn.Close()
}

// closed reports whether this side has closed a TCP socket, which then has nothing left to ask.
func closed(socket io.Closer) bool {
	conn, ok := socket.(*net.TCPConn)
	if !ok {
		return false
	}
	raw, err := conn.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}
