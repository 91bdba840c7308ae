package http1

import (
	"net"
	"sync/atomic"

	"github.com/hearth/hearth/internal/net/tcp"
)

// tunnel is a connection that no longer speaks HTTP. It starts with what was read beyond the last head.
type tunnel struct {
	net.Conn
	in *reader
}

func (t tunnel) Read(p []byte) (int, error)  { return t.in.Read(p) }
func (t tunnel) Write(p []byte) (int, error) { return t.in.socket.write(p) }

func (t tunnel) NetConn() net.Conn { return t.Conn }

func (t tunnel) CloseWrite() error { return tcp.CloseWrite(t.Conn) }

// takeOver gives the connection to a tunnel, which lasts until the handler returns.
func (s *serverStream) takeOver() *serverTunnel {
	c := s.conn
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
