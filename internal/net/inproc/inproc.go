// Package inproc is how a program's own requests reach an HTTP connection manager, without being encoded.
//
// The program gives a listener a [Conn], which passes the network filters as a socket would. It carries no bytes: a
// connection manager answers it with a [Session], and to any other filter it is broken.
package inproc

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// Why a request has failed.
var (
	ErrNotHTTP = errors.New("the listener does not serve HTTP there")
	ErrNoRoute = errors.New("no route matches")
)

// Session serves the requests of one [Conn].
type Session interface {
	// Enter reports whether one call of RoundTrip may follow, which then must. Whoever is given the session has entered.
	Enter() bool
	http.RoundTripper
	// Retire has the session end when its requests have.
	Retire()
}

// Given is the body of a request that its maker gives away, to spare a copy. That request has a Method, a Host and a Proto,
// canonical header names, and no header of a hop or of framing.
type Given interface {
	io.ReadCloser
	// Lifetime ends the request as its own context does.
	Lifetime() context.Context
}

// Conn stands for a connection. Closing it ends its session at once.
type Conn struct {
	// Sessions passes the session from the connection manager to the program.
	Sessions chan Session

	destination netip.AddrPort
	closed      chan struct{}
	once        sync.Once
}

// NewConn returns a connection from the loopback address. The destination may be invalid.
func NewConn(destination netip.AddrPort) *Conn {
	return &Conn{Sessions: make(chan Session), destination: destination, closed: make(chan struct{})}
}

// Closed is closed with the connection.
func (c *Conn) Closed() <-chan struct{} { return c.closed }

// Close never fails.
func (c *Conn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return nil
}

// Read always fails.
func (c *Conn) Read([]byte) (int, error) { return 0, ErrNotHTTP }

// Write always fails.
func (c *Conn) Write([]byte) (int, error) { return 0, ErrNotHTTP }

// LocalAddr returns the destination.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.destination) }

// RemoteAddr returns the loopback address.
func (c *Conn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// SetDeadline does nothing, as nothing blocks.
func (c *Conn) SetDeadline(time.Time) error { return nil }

// SetReadDeadline does nothing.
func (c *Conn) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline does nothing.
func (c *Conn) SetWriteDeadline(time.Time) error { return nil }
