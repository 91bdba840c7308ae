package tcp

import (
	"io"
	"net"
	"os"
	"syscall"
)

// Direct returns a cheaper way to read and write a connection of the system's, and any other as it is. Deadlines and
// Close work as ever. It takes one Read and one Write at a time.
func Direct(conn net.Conn) io.ReadWriter {
	d := &directConn{conn: conn}
	switch system := conn.(type) {
	case *net.TCPConn:
		d.raw, _ = system.SyscallConn() // fails only for a zero value
	case *net.UnixConn:
		d.raw, _ = system.SyscallConn()
	default:
		return conn
	}
	// The value of a method would add a frame to each call.
	in, out := &d.in, &d.out
	in.try = func(fd uintptr) bool {
		for in.errno = syscall.EINTR; in.errno == syscall.EINTR; {
			n, errno := Recv(fd, in.bytes, 0)
			in.n, in.errno = int(n), errno
		}
		return in.errno != syscall.EAGAIN
	}
	out.try = func(fd uintptr) bool {
		for out.n < len(out.bytes) {
			switch n, errno := Send(fd, out.bytes[out.n:]); errno {
			case 0:
				out.n += int(n)
			case syscall.EINTR:
			case syscall.EAGAIN:
				return false
			default:
				out.errno = errno
				return true
			}
		}
		return true
	}
	return d
}

type directConn struct {
	conn    net.Conn
	raw     syscall.RawConn
	in, out transfer
}

// transfer holds a callback of the raw connection with its arguments and results, so that no call allocates.
type transfer struct {
	try   func(fd uintptr) (done bool)
	bytes []byte
	n     int
	errno syscall.Errno
}

func (d *directConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	d.in.bytes, d.in.n, d.in.errno = p, 0, 0
	err := d.raw.Read(d.in.try)
	d.in.bytes = nil
	switch {
	case err != nil:
		return 0, err
	case d.in.errno != 0:
		return 0, OpError(d.conn, "read", d.in.errno)
	case d.in.n == 0:
		return 0, io.EOF
	}
	return d.in.n, nil
}

func (d *directConn) Write(p []byte) (int, error) {
	d.out.bytes, d.out.n, d.out.errno = p, 0, 0
	err := d.raw.Write(d.out.try)
	d.out.bytes = nil
	if err == nil && d.out.errno != 0 {
		err = OpError(d.conn, "write", d.out.errno)
	}
	return d.out.n, err
}

// OpError describes a system call's error as package net would.
func OpError(conn net.Conn, op string, err error) error {
	return &net.OpError{Op: op, Net: conn.LocalAddr().Network(), Source: conn.LocalAddr(), Addr: conn.RemoteAddr(), Err: os.NewSyscallError(op, err)}
}
