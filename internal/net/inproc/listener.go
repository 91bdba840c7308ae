package inproc

import (
	"context"
	"net"
	"sync"
)

// Listener is a [net.Listener] whose connections are offered to it from within the process.
type Listener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// NewListener returns a listener that claims to have the address.
func NewListener(addr net.Addr) *Listener {
	return &Listener{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Offer waits until Accept has taken the connection. It closes that if it fails.
func (l *Listener) Offer(ctx context.Context, conn net.Conn) error {
	select {
	case l.conns <- conn:
		return nil
	case <-l.closed:
		conn.Close()
		return net.ErrClosed
	case <-ctx.Done():
		conn.Close()
		return context.Cause(ctx)
	}
}

// Accept fails only with [net.ErrClosed].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Listen does nothing, since an offer waits.
func (*Listener) Listen() error { return nil }

// Addr returns the address that it claims.
func (l *Listener) Addr() net.Addr { return l.addr }

// Close never fails.
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}
