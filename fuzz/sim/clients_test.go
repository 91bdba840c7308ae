package sim

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"testing/synctest"
	"time"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/upstream"
)

// This file keeps connections open through a history, so that there is always one which came before a part closed (U8).

// client is a connection, and the version of a listener that gets it.
type client struct {
	port       string // where it wants to go
	redirected bool   // it arrives at the static listener
	listener   key
	version    *version
}

func (c client) String() string {
	if c.redirected {
		return "a client of " + c.listener.name + " (" + c.version.label + ") that was redirected from port " + c.port
	}
	return "a client of " + c.listener.name + " (" + c.version.label + ") at port " + c.port
}

func (c client) passedThrough() bool { return c.port != c.version.port }

// newClients yields one for each way in.
func (m *model) newClients(yield func(client) bool) {
	if m.phase < initmgr.Ready {
		return
	}
	for name, list := range ports {
		k := key{lds, name}
		for _, port := range list {
			c := client{port: port}
			if s := m.slots[k]; s != nil && s.active != nil && s.active.port == port {
				c.listener, c.version = k, s.active
				if !yield(c) {
					return
				}
			}
			if !m.static[staticListener].redirect || k == staticListener {
				continue
			}
			if c.version == nil {
				c.listener, c.version = staticListener, m.slots[staticListener].active
			}
			c.redirected = true
			if !yield(c) {
				return
			}
		}
	}
}

// stops says whether a client is denied, or cut if it is connected. The listener that it was redirected from never stands in
// for one that is closed or refused.
func (m *model) stops(c client) bool {
	for k, s := range m.slots {
		if k.typ != lds || s.active == nil {
			continue
		}
		concerned := func(v *version) bool { return k == c.listener || c.redirected && v.port == c.port }
		if s.active.lack && concerned(s.active) || s.unguarded() && !c.version.guard && concerned(s.warming) {
			return true
		}
	}
	return m.refusedAt(c.port) && c.passedThrough()
}

func (m *model) refusedAt(port string) bool {
	for _, f := range m.followers {
		if f.port == port {
			return true
		}
	}
	return false
}

// isCut is true of a pipe that either side has closed.
func isCut(conn net.Conn) bool { return conn.SetReadDeadline(time.Time{}) != nil }

// compareClients requires exactly the clients of closed parts to be cut, and then connects those that are missing.
func (r *run) compareClients() {
	m, before := r.model, len(r.clients)
	held := m.held[key{sds, validation}]
	distrusted := held != nil && held.value != nil && held.value.lack
	for c, conn := range r.clients {
		s := m.slots[c.listener]
		draining, verified := s == nil || s.active != c.version, c.version.sds == validation
		stopped, cut := m.stops(c), isCut(conn)
		switch {
		case !cut && (stopped || verified && !draining && distrusted && !m.distrusted):
			r.fail("U8: %v is still connected", c)
		case verified && (distrusted || m.mayDistrust): // each new user of a closed validation context cuts again
		case cut && !stopped && !m.mayHaveCut:
			r.fail("U1, U8: %v was cut", c)
		}
		m.note("kept client is cut", stopped)
		m.note("client that was passed through is cut", stopped && c.passedThrough())
		m.note("client outlives its listener's version", draining && !cut)
		m.note("draining client is cut", draining && stopped)
		if cut || draining && c.version.rds != "" { // it would keep its table subscribed to, which the model leaves out
			conn.Close()
			delete(r.clients, c)
		}
	}
	m.mayHaveCut, m.mayDistrust, m.distrusted = false, distrusted, distrusted
	if len(r.clients) < before {
		synctest.Wait()
	}
	for c := range m.newClients {
		if r.clients[c] == nil {
			r.connect(c)
		}
	}
}

func (r *run) connect(c client) {
	m, v, port := r.model, &visit{stays: true}, c.port
	if c.redirected {
		v.originalDst, port = netip.MustParseAddrPort("127.0.0.1:"+c.port), m.static[staticListener].port
	}
	want := m.greeting(c.version)
	if m.stops(c) {
		want = nothing
		m.note("redirect to a closed listener", c.redirected && !c.passedThrough())
		m.note("redirect to a refused listener", c.passedThrough() && m.refusedAt(c.port))
	}
	s, bound := r.sockets.Load(port)
	if !bound || !s.(*socket).listening.Load() {
		r.fail("S5: port %s does not accept", port)
	}
	conn, text := s.(*socket).connect(v), make([]byte, 128)
	n, _ := conn.Read(text) // a pipe delivers a write whole
	if got := cmp.Or(string(text[:n]), nothing); got != want {
		r.fail("U1, U8: %v is told %q, want %q", c, got, want)
	}
	if n > 0 {
		r.clients[c] = conn
	}
}

// upstreamConn is a connection to a host of a cluster.
type upstreamConn struct {
	net.Conn
	version *version
	id      rune
	host    *host
}

// compareUpstream is compareClients for a cluster, whose hosts are known to be the model's.
func (r *run) compareUpstream(name string) {
	s, cluster := r.model.slots[key{cds, name}], r.clusters[name]
	serving := s != nil && s.active != nil
	closed := serving && s.closed()
	if conn, kept := r.upstreams[name]; kept {
		switch cut := isCut(conn); {
		case closed && !cut:
			r.fail("U8: cluster %s is closed, and still has a connection", name)
		case !cut:
			return
		case serving && !closed && s.active == conn.version && s.active.hosts[conn.id] == conn.host:
			r.fail("U1, U5: a connection of cluster %s was cut", name)
		}
		r.model.note("connection to a host is cut", closed)
		conn.Close()
		delete(r.upstreams, name)
	}
	if closed {
		if _, err := cluster.Pick(upstream.Hint{}); err == nil {
			r.fail("U8: cluster %s is closed, and still picks a host", name)
		}
		return
	}
	if hosts := cluster.Hosts(); len(hosts) > 0 {
		conn, err := hosts[0].Host.Connect(context.WithValue(context.Background(), traffic{}, true), upstream.Hint{})
		if err != nil {
			r.fail("U1: %v", err)
		}
		id := hostOf(hosts[0].Host.Addr().String())
		r.upstreams[name] = upstreamConn{conn, s.active, id, s.active.hosts[id]}
	}
}

// hangUp ends the clients' connections, once the model can no longer say what becomes of them.
func (r *run) hangUp() {
	for c, conn := range r.clients {
		conn.Close()
		delete(r.clients, c)
	}
}
