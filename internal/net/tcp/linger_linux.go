package tcp

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// undelivered returns how many bytes that were written to a TCP socket its peer has not acknowledged, and 0 for any other.
func undelivered(socket io.Closer) (n int) {
	if conn, ok := socket.(*net.TCPConn); ok {
		raw, _ := conn.SyscallConn() // fails only for a zero value
		// A socket that is closed has none.
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
	return n
}
