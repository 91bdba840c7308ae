package http1

import (
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/hearth/hearth/internal/net/tcp"
)

// bufferSize is that of a TLS record.
const bufferSize = 16 << 10

type buffer [bufferSize]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// longAgo is a deadline that interrupts at once.
var longAgo = time.Unix(1, 0)

// socket is a connection, with what the system can do for it beyond [net.Conn].
type socket struct {
	net.Conn
	bottom net.Conn        // below TLS
	raw    syscall.RawConn // of bottom; nil unless that is the system's
	plain  bool            // raw carries the very bytes of HTTP
	direct io.Writer       // the cheapest way to write; it takes one call at a time
	meter  func(read, written int)
	system
}

func (s *socket) init(conn net.Conn) {
	s.Conn, s.bottom, s.direct = conn, tcp.Innermost(conn), conn
	s.initSystem()
}

func (s *socket) count(read, written int) {
	if s.meter != nil && read+written > 0 {
		s.meter(read, written)
	}
}

func (s *socket) read(p []byte) (int, error) {
	n, err := s.Read(p)
	s.count(n, 0)
	return n, err
}

func (s *socket) write(p []byte) (int, error) {
	n, err := s.Write(p)
	s.count(0, n)
	return n, err
}

// cut closes the socket without TLS's closing alert, which could block, and which says that all was sent.
func (s *socket) cut() { _ = s.bottom.Close() }

// reset closes the socket so that the peer sees an error, and not an end.
func (s *socket) reset() {
	if system, ok := s.bottom.(*net.TCPConn); ok {
		_ = system.SetLinger(0) // fails only if it is closed already
	}
	s.cut()
}

// close ends the connection in good form.
func (s *socket) close() { tcp.Close(s.Conn) }
