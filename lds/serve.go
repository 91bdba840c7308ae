package lds

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/hearth/hearth/internal/control/guard"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/lds/internal/chainmatch"
)

const plaintext = "raw_buffer"

// arrival is a connection on its way to a filter chain.
type arrival struct {
	chainmatch.Conn          // what is known of it so far
	raw             net.Conn // as it was accepted
	conn            *Conn
}

// serve runs a connection from accept to close. The caller has entered f for it.
func (m *Manager) serve(f *front, raw net.Conn) {
	defer raw.Close()
	a := &arrival{raw: raw, conn: &Conn{Conn: raw}}
	a.Destination, a.Source, a.Transport = listen.IPOf(raw.LocalAddr()), listen.IPOf(raw.RemoteAddr()), plaintext

	ok := f.inspect(a)
	if ok && f.handsOff && a.conn.OriginalDst.IsValid() {
		if to := m.serving.enterAt(a.conn.OriginalDst, f); to != nil {
			f.leave()
			f = to
			ok = f.inspect(a)
		}
	}
	var c *chain
	if ok {
		c = f.enterChain(a)
	}
	f.leave()
	if c != nil {
		defer c.leave()
		c.run(f, a)
	}
}

// inspect runs the listener filters, and reports whether the connection goes on.
func (f *front) inspect(a *arrival) bool {
	if len(f.inspectors) == 0 {
		return true
	}
	f.stats.inspecting.Add(1)
	defer f.stats.inspecting.Add(-1)
	defer context.AfterFunc(f.ctx, func() { a.raw.Close() })()
	if f.inspectTimeout > 0 {
		_ = a.raw.SetReadDeadline(time.Now().Add(f.inspectTimeout)) // on a closed connection the read fails as well
		defer func() { _ = a.raw.SetReadDeadline(time.Time{}) }()
	}
	for _, in := range f.inspectors {
		if in.disabled(a.Destination.Port()) {
			continue
		}
		switch err := in.run(a); {
		case err == nil:
			continue
		case errors.Is(err, os.ErrDeadlineExceeded):
			f.stats.inspectTimeouts.Add(1)
			return f.continueOnTimeout
		case errors.Is(err, io.EOF):
			f.stats.inspectEOFs.Add(1)
		default:
			f.stats.inspectErrors.Add(1)
			f.log.Debug("a listener filter closed a connection", "client", a.raw.RemoteAddr(), "error", err)
		}
		return false
	}
	return true
}

// enterChain finds the connection's chain and enters it, or returns nil.
func (f *front) enterChain(a *arrival) *chain {
	for {
		l := f.current.Load()
		c := l.fallback
		if i, ok := l.table.Find(a.Conn); ok {
			c = l.chains[i]
		}
		if c == nil {
			f.stats.unmatched.Add(1)
			f.log.Debug("no filter chain matches", "client", a.raw.RemoteAddr(), "server_name", a.ServerName)
			return nil
		}
		// The chains of a front's last version last as long as the front, so this fails only if a later one has come.
		if c.enter() {
			return c
		}
	}
}

// run does the handshake and calls the filters.
func (c *chain) run(f *front, a *arrival) {
	f.stats.total.Add(1)
	f.stats.active.Add(1)
	defer f.stats.ended.Add(1)
	defer f.stats.active.Add(-1)
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { a.raw.Close() })()

	conn := a.conn
	conn.ServerName, conn.Protocols = a.ServerName, a.Protocols
	if c.tls != nil && !c.handshake(ctx, f, conn) {
		return
	}
	protect(f.log, "a filter panicked, and its connection is closed", func() {
		c.serve(ctx, conn)
		conn.Close() // not after a panic: a TLS client would take it for a clean end
	})
}

func (c *chain) handshake(ctx context.Context, f *front, conn *Conn) bool {
	if c.handshakeTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.handshakeTimeout)
		defer cancel()
	}
	secured, session, err := c.tls.Handshake(ctx, conn.Conn)
	conn.Certificate = session.Certificate
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			f.stats.handshakeTimeouts.Add(1)
		} else {
			f.stats.handshakeErrors.Add(1)
		}
		f.log.Debug("a TLS handshake failed", "client", conn.RemoteAddr(), "error", err)
		return false
	}
	conn.Conn = secured
	if session.State != nil {
		f.stats.handshakes.Add(1)
		conn.TLS = session.State
		conn.ServerName = strings.ToLower(conn.TLS.ServerName)
	}
	return true
}

// protect runs an embedder's code, and logs a panic.
func protect(log *slog.Logger, message string, f func()) {
	_, err := guard.Call(func() (struct{}, error) { f(); return struct{}{}, nil })
	logPanic(log, message, err)
}

func logPanic(log *slog.Logger, message string, err error) {
	if p, ok := errors.AsType[*guard.PanicError](err); ok {
		log.Error(message, "panic", p.Value, "stack", string(p.Stack))
	}
}
