// Package inspect tells what a client speaks from its first bytes, and leaves them for the filter chain to read.
package inspect

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/internal/net/tcp"
)

// ErrTooLong is returned by [Peek] when the limit is reached without a verdict.
var ErrTooLong = errors.New("the client's first message is too long")

const firstBuffer = 2 << 10 // holds a ClientHello with a post-quantum key share

// Peek calls enough with ever longer beginnings of what the client sent, until it returns true. It obeys the read
// deadline, and returns [io.EOF] if the client stops first.
//
// Whatever the error, the connection that it returns still has every byte to be read. For a kernel's socket that is
// conn itself, so that splice and half-close keep working.
func Peek(conn net.Conn, limit int, enough func(data []byte) bool) (net.Conn, error) {
	switch c := conn.(type) {
	case *net.TCPConn:
		return conn, peekSocket(c, limit, enough)
	case *net.UnixConn:
		return conn, peekSocket(c, limit, enough)
	case *replay:
		return c, c.peek(limit, enough)
	}
	c := &replay{Conn: conn}
	return c, c.peek(limit, enough)
}

func peekSocket(conn syscall.Conn, limit int, enough func([]byte) bool) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	buf := make([]byte, min(firstBuffer, limit))
	var result error
	// Returning false waits for more to arrive: Go's poller is edge-triggered, so unread bytes do not wake it again.
	err = raw.Read(func(fd uintptr) bool {
		for ended := false; ; {
			n, _, err := unix.Recvfrom(int(fd), buf, unix.MSG_PEEK)
			switch {
			case errors.Is(err, unix.EINTR):
				continue
			case errors.Is(err, unix.EAGAIN):
				return false
			case err != nil:
				result = os.NewSyscallError("recvfrom", err)
			case n > 0 && enough(buf[:n]):
			case n == limit:
				result = ErrTooLong
			case n == len(buf):
				buf = make([]byte, min(4*n, limit))
				continue
			case n == 0 || ended:
				result = io.EOF
			default:
				// Unread bytes hide the end of the stream from recv. More may have come just before it, so look again.
				ended = hungUp(fd)
				if ended {
					continue
				}
				return false
			}
			return true
		}
	})
	if err != nil {
		return err
	}
	return result
}

func hungUp(fd uintptr) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | pollHangUp}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents&(pollHangUp|unix.POLLHUP|unix.POLLERR) != 0
		}
	}
}

// replay gives a connection that cannot peek its first bytes back.
type replay struct {
	net.Conn
	unread []byte
}

func (c *replay) peek(limit int, enough func([]byte) bool) error {
	for len(c.unread) == 0 || !enough(c.unread[:min(len(c.unread), limit)]) {
		if len(c.unread) >= limit {
			return ErrTooLong
		}
		c.unread = slices.Grow(c.unread, firstBuffer)
		n, err := c.Conn.Read(c.unread[len(c.unread):cap(c.unread)])
		c.unread = c.unread[:len(c.unread)+n]
		if n == 0 && err != nil {
			return err
		}
	}
	return nil
}

func (c *replay) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		c.unread = nil
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// NetConn returns the connection inside.
func (c *replay) NetConn() net.Conn { return c.Conn }

// CloseWrite passes a half-close on.
func (c *replay) CloseWrite() error { return tcp.CloseWrite(c.Conn) }
