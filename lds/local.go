package lds

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/hearth/hearth/internal/net/listen"
)

// ErrNoListener says that no active listener is for a [Target].
var ErrNoListener = errors.New("no listener matches")

// Target says which listener gets an HTTP connection from inside the process.
type Target struct {
	// Name is that of an api_listener. If it is empty, Address counts.
	Name string
	// Address chooses a listener as for a redirected connection, but never an inbound one. An unspecified IP address finds
	// only a listener that has a wildcard address.
	Address netip.AddrPort
}

// Connect serves a connection from inside the process, on a goroutine of its own. It passes no listener filter, counts
// against no limit on connections, and is served while the server drains. Ended is called after conn has been closed, with
// the reason if no filter got it.
func (m *Manager) Connect(to Target, conn net.Conn, ended func(error)) error {
	f := m.callable.enterFor(to)
	if f == nil {
		return ErrNoListener
	}
	a := &arrival{raw: conn, conn: &Conn{Conn: conn, OriginalDst: to.Address}, entry: f.name, redirected: to.Name == "", front: f, start: time.Now()}
	a.Destination, a.Source, a.Transport, a.Protocols = to.Address, listen.IPOf(conn.RemoteAddr()), plaintext, []string{"http/1.1"}
	a.Direct = a.Source
	started := m.env.Loop.Go(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		a.chain = f.enterChain(a)
		f.leave()
		m.runChain(a)
		conn.Close()
		ended(a.err)
	})
	if !started {
		f.leave()
		return net.ErrClosed
	}
	return nil
}

// Generation changes whenever a [Target] might lead elsewhere. It suits any goroutine.
func (m *Manager) Generation() uint64 { return m.callable.generation.Load() }

// enterFor enters the front that a target names, or returns nil.
func (d *directory) enterFor(to Target) *front {
	if to.Name == "" {
		f := d.enterAt(to.Address, nil)
		if f != nil && f.inbound {
			f.leave()
			return nil
		}
		return f
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if l := d.byName[to.Name]; l != nil && len(l.front.addresses) == 0 && l.front.enter() {
		return l.front
	}
	return nil
}
