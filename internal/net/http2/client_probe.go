package http2

import (
	"net"
	"syscall"

	"github.com/hearth/hearth/internal/net/tcp"
)

// rawSocket returns the system's socket below any TLS, or nil.
func rawSocket(socket net.Conn) syscall.RawConn {
	if system, ok := tcp.Innermost(socket).(syscall.Conn); ok {
		raw, _ := system.SyscallConn()
		return raw
	}
	return nil
}

// hungUp asks the system whether the host has closed the connection, which the reader may not have seen yet.
func (c *ClientConn) hungUp() (gone bool) {
	return c.raw != nil && (c.raw.Control(func(fd uintptr) {
		var b [1]byte
		n, errno := tcp.Recv(fd, b[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		gone = errno == 0 && n == 0 || errno == syscall.ECONNRESET
	}) != nil || gone)
}
