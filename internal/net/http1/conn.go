package http1

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
)

// ErrUnusable says that nothing was sent, because the connection is closed or carries another request.
var ErrUnusable = errors.New("the connection is closed or in use")

// The states of a connection.
const (
	idle int32 = iota
	busy
	closed
)

// Conn carries one request at a time. It closes its socket as soon as it can carry no more, also while it is idle.
type Conn struct {
	socket    net.Conn
	state     atomic.Int32
	headBytes int64

	// From the end of one response until the first byte of the next, the reader belongs to watch.
	in      meter
	reader  *bufio.Reader
	arrived chan error // what ended watch, if a request was under way

	out    sink
	writer *bufio.Writer
}

// New takes over a socket. A response's head, with the interim ones before it, may have headBytes.
func New(socket net.Conn, headBytes int64) *Conn {
	c := &Conn{socket: socket, headBytes: headBytes, out: sink{to: socket}, arrived: make(chan error, 1)}
	c.in = meter{from: socket, state: &c.state}
	c.reader, c.writer = bufio.NewReader(&c.in), bufio.NewWriter(&c.out)
	go c.watch()
	return c
}

// Idle reports whether the connection can take a request.
func (c *Conn) Idle() bool { return c.state.Load() == idle }

// Close closes the socket, and so fails the request that is under way.
func (c *Conn) Close() error {
	if c.state.Swap(closed) == closed {
		return nil
	}
	return c.socket.Close()
}

func (c *Conn) cut() { _ = c.Close() }

// watch waits for the server's next word. All that it can say to an idle connection is goodbye.
func (c *Conn) watch() {
	c.in.left = c.headBytes
	_, err := c.reader.Peek(1)
	if c.state.CompareAndSwap(idle, closed) {
		_ = c.socket.Close()
	}
	c.arrived <- err
}

// RoundTrip sends a request and returns its response, as an [http.RoundTripper] does. The end of the request's context
// closes the connection. The body of a response that switches protocols is an io.ReadWriteCloser.
//
// After an error, the request's body is closed and nothing more is written. So a failure waits for a read of that body.
func (c *Conn) RoundTrip(req *http.Request) (*http.Response, error) {
	err := validate(req)
	if err == nil && !c.state.CompareAndSwap(idle, busy) {
		err = ErrUnusable
	}
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	x := &exchange{conn: c}
	return x.run(req)
}
