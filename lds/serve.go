package lds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/lds/internal/chainmatch"
)

const plaintext = "raw_buffer"

// arrival is a connection on its way to a filter chain.
type arrival struct {
	chainmatch.Conn          // what is known of it so far
	raw             net.Conn // as it was accepted
	conn            *Conn

	entry      string // the name of the listener that accepted it
	redirected bool   // that listener looked for another by the original destination
	front      *front // of the listener that has it now
	chain      *chain
	cut        context.CancelFunc
	releases   []func() // of the versions of listener filters from ECDS that have let it in
	start      time.Time
	err        error // why no network filter gets it
}

// serve runs a connection from accept to close. The caller has entered f and admitted the connection.
func (m *Manager) serve(f *front, raw net.Conn) {
	a := &arrival{raw: raw, conn: &Conn{Conn: raw}, entry: f.name, front: f, start: time.Now()}
	a.Destination, a.Source, a.Transport = listen.IPOf(raw.LocalAddr()), listen.IPOf(raw.RemoteAddr()), plaintext
	a.Direct = a.Source

	defer func() {
		for _, release := range a.releases {
			release()
		}
	}()
	if f.receive(a) && m.handOff(a) {
		a.chain = a.front.enterChain(a)
	}
	a.conn.ServerName, a.conn.Protocols = a.ServerName, a.Protocols
	if a.front.logs == nil {
		a.front.leave()
	} else {
		defer a.front.leave()
		defer a.front.writeLogs(a)
	}
	defer raw.Close()
	defer m.limits.dismiss(a.front)
	m.runChain(a)
	m.noteUnserved(a)
}

// runChain serves a connection with the chain that it has entered, if there is one, and leaves that.
func (m *Manager) runChain(a *arrival) {
	if a.chain == nil {
		return
	}
	defer a.chain.leave()
	ctx, cancel := context.WithCancel(a.chain.ctx)
	defer cancel()
	a.cut = cancel
	if a.chain.closed || !m.barrier.pass(a) {
		a.front.deny(a)
		return
	}
	defer m.barrier.leave(a)
	a.chain.run(ctx, a.front, a)
}

// receive inspects a connection unless the listener is closed, and reports whether it goes on.
func (f *front) receive(a *arrival) bool {
	if f.current.Load().closed {
		f.deny(a)
		return false
	}
	return f.inspect(a)
}

// deny ends a connection that is for a closed part.
func (f *front) deny(a *arrival) {
	a.err = ErrClosedPart
	f.stats.closed.Add(1)
	f.log.Debug("a connection is for a closed part of the configuration", "client", a.raw.RemoteAddr(), "destination", a.Destination)
	tcp.Abort(a.raw)
}

// handOff passes a redirected connection to the listener of its original destination, if there is one. It reports whether
// the connection goes on.
func (m *Manager) handOff(a *arrival) bool {
	from := a.front
	a.redirected = from.handsOff && a.conn.OriginalDst.IsValid()
	if !a.redirected {
		return true
	}
	to := m.serving.enterAt(a.conn.OriginalDst, from)
	if to == nil {
		return true
	}
	if !to.admit() {
		a.err = errOverflow
		to.leave()
		return false
	}
	from.limit.open.Add(-1)
	from.leave()
	a.front = to
	return to.receive(a)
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
		err := in.run(a)
		switch {
		case err == nil:
			continue
		case errors.Is(err, os.ErrDeadlineExceeded):
			f.stats.inspectTimeouts.Add(1)
			if f.continueOnTimeout {
				return true
			}
		case errors.Is(err, ErrClosedPart), errors.Is(err, errNoConfig): // these have counters of their own
			f.log.Debug("a listener filter from ECDS refused a connection", "client", a.raw.RemoteAddr(), "error", err)
		case errors.Is(err, io.EOF):
			f.stats.inspectEOFs.Add(1)
		default:
			f.stats.inspectErrors.Add(1)
			f.log.Debug("a listener filter closed a connection", "client", a.raw.RemoteAddr(), "error", err)
		}
		a.err = err
		return false
	}
	return true
}

// enterChain finds the connection's chain and enters it, or returns nil.
func (f *front) enterChain(a *arrival) *chain {
	for {
		l := f.current.Load()
		if l.closed {
			f.deny(a)
			return nil
		}
		c := l.find(a.Conn)
		if c == nil {
			a.err = ErrNoChain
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
func (c *chain) run(ctx context.Context, f *front, a *arrival) {
	f.stats.total.Add(1)
	f.stats.active.Add(1)
	defer f.stats.ended.Add(1)
	defer f.stats.active.Add(-1)
	defer context.AfterFunc(ctx, func() { tcp.Abort(a.raw) })()

	conn := a.conn
	a.err = c.handshake(ctx, f, conn)
	if a.err != nil {
		return
	}
	whole := false
	protect(f.log, "a filter panicked, and its connection is closed", func() {
		c.serve(ctx, conn)
		if ctx.Err() == nil {
			conn.Close()
			whole = true
		}
	})
	if !whole {
		tcp.Abort(a.raw)
	}
}

func (c *chain) handshake(ctx context.Context, f *front, conn *Conn) error {
	if c.tls == nil {
		return nil
	}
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
			f.stats.tls.Failed(err)
		}
		f.log.Debug("a TLS handshake failed", "client", conn.RemoteAddr(), "error", err)
		return fmt.Errorf("%w: %w", ErrHandshake, err)
	}
	conn.Conn = secured
	if session.State != nil {
		f.stats.handshakes.Add(1)
		f.stats.tls.Succeeded(session.State)
		conn.TLS = session.State
		conn.ServerName = strings.ToLower(conn.TLS.ServerName)
	}
	return nil
}
