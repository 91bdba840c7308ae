package inproc

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// End is one end of a connection in memory. Unlike those of [net.Pipe], it can be half closed, and aborted.
type End struct {
	net.Conn // is read
	out      net.Conn
	aborted  *atomic.Bool // by either end
}

// Pipe returns the two ends of a connection. It has no buffer.
func Pipe() (a, b *End) {
	aborted := new(atomic.Bool)
	a, b = &End{aborted: aborted}, &End{aborted: aborted}
	a.Conn, b.out = net.Pipe()
	b.Conn, a.out = net.Pipe()
	return a, b
}

func (e *End) Read(p []byte) (int, error) {
	n, err := e.Conn.Read(p)
	switch {
	case errors.Is(err, io.ErrClosedPipe):
		err = net.ErrClosed
	case err == io.EOF && e.aborted.Load(): //nolint:errorlint // the pipe's own
		err = syscall.ECONNRESET
	}
	return n, err
}

func (e *End) Write(p []byte) (int, error) { return e.out.Write(p) }

// CloseWrite has the other end read io.EOF.
func (e *End) CloseWrite() error { return e.out.Close() }

// Close ends both directions.
func (e *End) Close() error { return errors.Join(e.out.Close(), e.Conn.Close()) }

// Abort is Close, but the other end reads an error.
func (e *End) Abort() {
	e.aborted.Store(true)
	e.Close()
}

// SetDeadline sets both deadlines.
func (e *End) SetDeadline(t time.Time) error {
	return errors.Join(e.SetReadDeadline(t), e.SetWriteDeadline(t))
}

// SetReadDeadline never fails. A direction that has ended has no use for a deadline, but the other may.
func (e *End) SetReadDeadline(t time.Time) error {
	_ = e.Conn.SetReadDeadline(t)
	return nil
}

// SetWriteDeadline never fails either.
func (e *End) SetWriteDeadline(t time.Time) error {
	_ = e.out.SetWriteDeadline(t)
	return nil
}
