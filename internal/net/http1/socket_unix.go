//go:build unix

package http1

import (
	"io"
	"net"
	"syscall"

	"github.com/hearth/hearth/internal/net/tcp"
)

// system holds the callbacks of the raw connection, with their results, so that no call allocates.
type system struct {
	tryPooled func(fd uintptr) bool
	tryPeek   func(fd uintptr) bool
	filled    *buffer
	n         int
	errno     syscall.Errno

	probe  func(fd uintptr)
	silent bool
}

func (s *socket) initSystem() {
	switch conn := s.bottom.(type) {
	case *net.TCPConn:
		s.raw, _ = conn.SyscallConn() // fails only for a zero value
	case *net.UnixConn:
		s.raw, _ = conn.SyscallConn()
	default:
		return
	}
	s.plain = s.Conn == s.bottom
	if s.plain {
		s.direct = tcp.Direct(s.Conn)
	}
	s.tryPooled = func(fd uintptr) bool {
		b := buffers.Get().(*buffer)
		for s.errno = syscall.EINTR; s.errno == syscall.EINTR; {
			n, errno := tcp.Recv(fd, b[:], 0)
			s.n, s.errno = int(n), errno
		}
		if s.errno == 0 && s.n > 0 {
			s.filled = b
		} else {
			buffers.Put(b)
		}
		return s.errno != syscall.EAGAIN
	}
	s.tryPeek = func(fd uintptr) bool {
		s.n, s.errno = peek(fd)
		return s.errno != syscall.EAGAIN
	}
	s.probe = func(fd uintptr) {
		_, errno := peek(fd)
		s.silent = errno == syscall.EAGAIN
	}
}

func peek(fd uintptr) (int, syscall.Errno) {
	var b [1]byte
	for {
		n, errno := tcp.Recv(fd, b[:], syscall.MSG_PEEK)
		if errno != syscall.EINTR {
			return int(n), errno
		}
	}
}

// outcome returns what a Read would, from the error of the raw connection's.
func (s *socket) outcome(err error) error {
	switch {
	case err != nil:
		return err
	case s.errno != 0:
		return tcp.OpError(s.Conn, "read", s.errno)
	case s.n == 0:
		return io.EOF
	}
	return nil
}

// readPooled reads a plain socket into a buffer that it takes from the pool only once there are bytes.
func (s *socket) readPooled() (*buffer, int, error) {
	if err := s.outcome(s.raw.Read(s.tryPooled)); err != nil {
		return nil, 0, err
	}
	b, n := s.takeFilled()
	return b, n, nil
}

// takeFilled returns what tryPooled has read.
func (s *socket) takeFilled() (*buffer, int) {
	b := s.filled
	s.filled = nil
	s.count(s.n, 0)
	return b, s.n
}

// awaitBytes waits until a plain socket has bytes, and leaves them there.
func (s *socket) awaitBytes() error { return s.outcome(s.raw.Read(s.tryPeek)) }

// pending reports whether the system holds bytes, or the connection's end. It may be called beside a read.
func (s *socket) pending() bool {
	return s.raw != nil && (s.raw.Control(s.probe) != nil || !s.silent)
}
