// Package canned is a connection to a host that needs no goroutine, for tests that count goroutines or have many hosts.
package canned

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// What a host may say.
const (
	OKInHTTP1     = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
	HTTP2Greeting = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"     // SETTINGS
	OKInHTTP2     = "\x00\x00\x01\x01\x05\x00\x00\x00\x01\x88" // HEADERS
)

// Conn answers one request without a body, in either version of
// HTTP. Of deadlines it heeds only those that have passed when they are set.
type Conn struct {
	net.Conn
	// HangsUp ends the connection after the answer.
	HangsUp bool

	mu             sync.Mutex
	changed        sync.Cond
	unread, answer string
	asked          bool
	interrupted    error
}

// New returns a connection that gives the greeting at once, and the answer when it is asked.
func New(greeting, answer string) *Conn {
	c := &Conn{unread: greeting, answer: answer}
	c.changed.L = &c.mu
	return c
}

// Read implements net.Conn.
func (c *Conn) Read(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.unread == "" && c.interrupted == nil {
		if c.asked && c.HangsUp {
			return 0, io.EOF
		}
		c.changed.Wait()
	}
	n := copy(b, c.unread)
	c.unread = c.unread[n:]
	return n, c.interrupted
}

// Write implements net.Conn.
func (c *Conn) Write(b []byte) (int, error) {
	const requestLine, firstHeaders = " HTTP/1.1\r\n", "\x01\x05\x00\x00\x00\x01"
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.asked && (bytes.Contains(b, []byte(requestLine)) || bytes.Contains(b, []byte(firstHeaders))) {
		c.asked, c.unread = true, c.unread+c.answer
		c.changed.Broadcast()
	}
	return len(b), nil
}

func (c *Conn) interrupt(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupted = err
	c.changed.Broadcast()
}

// SetReadDeadline interrupts reads, or lets them go on.
func (c *Conn) SetReadDeadline(t time.Time) error {
	if t.IsZero() || t.After(time.Now()) {
		c.interrupt(nil)
	} else {
		c.interrupt(os.ErrDeadlineExceeded)
	}
	return nil
}

// SetDeadline is SetReadDeadline.
func (c *Conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline does nothing, since writes never block.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }

// Close interrupts reads.
func (c *Conn) Close() error {
	c.interrupt(net.ErrClosed)
	return nil
}
