package http1

import (
	"io"
	"net"

	"github.com/hearth/hearth/internal/net/httpio"
)

// maxSplice bounds a splice, so that a slow client's progress stays visible to the timeouts.
const maxSplice = 512 << 10

// Splice implements [httpio.Splicer], for a body of known length on a plain socket.
func (s *clientStream) Splice(to httpio.SpliceTarget) int {
	c, d := s.conn, &s.decoder
	from, plain := c.socket.Conn.(*net.TCPConn)
	if !plain || s.ended() || d.end != nil || d.unframed || d.next != stepEnd || d.left <= httpio.MinSplice || len(c.in.data) > 0 {
		return 0
	}
	if entered, _ := c.in.enter(); !entered { // the reader keeps its error
		return 0
	}
	defer c.in.leave(0, nil) //nolint:errcheck // it returns the error that it is given
	n := int(min(int64(c.socket.arrived()), d.left-1, maxSplice))
	if n < httpio.MinSplice {
		return 0
	}
	sent, tried := to.SpliceFrom(from, n)
	if !tried {
		return 0
	}
	c.socket.count(sent, 0)
	d.left, d.readable = d.left-int64(sent), false
	if sent < n {
		s.finish(nil)
	}
	return sent
}

// SpliceFrom implements [httpio.SpliceTarget], for a body of known length on a plain socket.
func (s *serverStream) SpliceFrom(from *net.TCPConn, n int) (sent int, tried bool) {
	to, plain := s.conn.socket.Conn.(*net.TCPConn)
	if !plain || s.phase != inBody || s.left <= int64(n) || s.Flush() != nil {
		return 0, false
	}
	moved, _ := to.ReadFrom(&io.LimitedReader{R: from, N: int64(n)}) // only a failure moves fewer
	s.left -= moved
	s.conn.socket.count(0, int(moved))
	switch {
	case moved == int64(n):
	case closedHere(from):
		s.Reset()
	default:
		_ = s.outcome(io.ErrShortWrite, false)
	}
	return int(moved), true
}

// closedHere reports whether this process has closed a socket.
func closedHere(socket *net.TCPConn) bool {
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}
