package http1

import (
	"errors"
	"net"
	"sync/atomic"

	"github.com/hearth/hearth/internal/net/httpio"
)

// tunnel is a connection that no longer speaks HTTP. It starts with what was read beyond the last head.
type tunnel struct {
	net.Conn
	in *reader
}

func (t tunnel) Read(p []byte) (int, error)  { return t.in.Read(p) }
func (t tunnel) Write(p []byte) (int, error) { return t.in.socket.write(p) }

func (t tunnel) CloseWrite() error {
	if half, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Hijacker is a server's stream that can give up its connection.
type Hijacker interface {
	// Hijack takes the place of a response: the caller writes what it likes. The request's body is closed. The
	// connection lasts until the handler returns, and has ended well if CloseWrite was called.
	Hijack() Hijacked
}

// Hijacked is a connection whose first bytes are those that follow what has been read of the request.
type Hijacked interface {
	net.Conn
	httpio.Tunnel
}

func (s *serverStream) Hijack() Hijacked {
	c := s.conn
	if s.body != nil {
		_ = s.body.Close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.tunnelled, s.unframed, s.last = true, true, true
	return &serverTunnel{tunnel{c.socket.Conn, &c.in}, s}
}

type serverTunnel struct {
	tunnel
	stream *serverStream
}

func (t *serverTunnel) CloseWrite() error {
	err := t.tunnel.CloseWrite()
	_ = t.stream.outcome(nil, true)
	return err
}

func (t *serverTunnel) Close() error {
	t.stream.Reset()
	t.in.socket.cut()
	return nil
}

// Abort resets the connection, also after CloseWrite.
func (t *serverTunnel) Abort() {
	t.in.socket.reset()
	t.stream.Reset()
}

// clientTunnel implements [httpio.ClientTunnel].
type clientTunnel struct {
	tunnel
	conn   *ClientConn
	closed atomic.Bool
}

func (t *clientTunnel) Close() error {
	if !t.closed.Swap(true) {
		t.conn.end(nil, (*socket).close)
	}
	return nil
}

func (t *clientTunnel) Abort() {
	if !t.closed.Swap(true) {
		t.conn.end(nil, (*socket).reset)
	}
}
