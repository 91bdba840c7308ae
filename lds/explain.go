package lds

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/lds/internal/chainmatch"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Explain follows a request through a listener and its filters, as far as a cluster. It fails only for a malformed question.
// Call it off the loop.
func (m *Manager) Explain(ctx context.Context, q Question) (*DryRun, error) {
	a, err := q.check(ctx)
	if err != nil {
		return nil, err
	}
	d := &DryRun{Request: a.request}
	f := m.enterAsked(d, a)
	if f == nil {
		return d, nil
	}
	defer f.leave()
	dst := netip.AddrPortFrom(cmp.Or(a.ip, loopback), a.port)
	if f.handsOff {
		if to := m.callable.enterAt(dst, f); to != nil {
			defer to.leave()
			d.Note("listener", f.name, "hands the connection to the listener of its original destination")
			f = to
		}
	}
	f.explain(d, a, dst)
	return d, nil
}

// enterAsked enters the listener of a question, or says why there is none and returns nil.
func (m *Manager) enterAsked(d *DryRun, a *asked) *front {
	name := a.Listener
	if name == "" {
		targets := []Target{{Name: net.JoinHostPort(a.host, strconv.Itoa(int(a.port)))}, {Name: a.host}}
		for _, ip := range []netip.Addr{cmp.Or(a.ip, netip.IPv4Unspecified()), cmp.Or(a.ip, netip.IPv6Unspecified())} {
			targets = append(targets, Target{Address: netip.AddrPortFrom(ip, a.port)})
		}
		for _, to := range targets {
			if f := m.callable.enterFor(to); f != nil {
				return f
			}
		}
		names := m.listenersAt(a.ip, a.port)
		switch len(names) {
		case 0:
			d.Fail("listener", "", "no active one is for %s, port %d; name one if the connection is redirected", a.host, a.port)
			return nil
		case 1:
			name = names[0]
		default:
			d.Fail("listener", "", "%d have port %d, among them %q and %q; name one, or give an IP address", len(names), a.port, names[0], names[1])
			return nil
		}
	}
	if l := m.callable.named(name); l != nil && l.front.enter() {
		return l.front
	}
	d.Fail("listener", name, "no active listener has this name")
	return nil
}

// listenersAt finds those that a [Target] does not: inbound ones, those whose port the system chose, and, if ip is
// invalid, those of any address.
func (m *Manager) listenersAt(ip netip.Addr, port uint16) (names []string) {
	var all *adminv3.Listeners
	m.env.Loop.Do(func() { all = m.Listeners() })
	receives := func(a *corev3.Address) bool {
		own, err := netip.ParseAddr(a.GetSocketAddress().GetAddress())
		return err == nil && a.GetSocketAddress().GetPortValue() == uint32(port) && (!ip.IsValid() || own == ip || own.IsUnspecified())
	}
	for _, l := range all.GetListenerStatuses() {
		if receives(l.GetLocalAddress()) || slices.ContainsFunc(l.GetAdditionalLocalAddresses(), receives) {
			names = append(names, l.GetName())
		}
	}
	return names
}

func (f *front) explain(d *DryRun, a *asked, dst netip.AddrPort) {
	l := f.current.Load()
	if l.closed {
		d.Fail("listener", f.name, "is closed: %s", strings.Join(causes(l.lacks), "; "))
		return
	}
	source := netip.AddrPortFrom(cmp.Or(a.Source.Unmap(), loopback), 49152)
	d.Conn = &Conn{Source: source}
	if f.restoresDst || f.handsOff || !f.binds {
		d.Conn.OriginalDst = dst
	} else if len(f.addresses) > 0 && !slices.ContainsFunc(f.addresses, func(at address) bool { return at.IP == dst }) {
		own := f.addresses[0].IP
		if own.IsValid() && !own.Addr().IsUnspecified() {
			dst = netip.AddrPortFrom(own.Addr(), dst.Port())
		}
		dst = netip.AddrPortFrom(dst.Addr(), cmp.Or(own.Port(), dst.Port()))
	}
	d.Conn.Conn = inproc.NewConn(dst)
	d.Note("listener", f.name, "takes a connection from %s to %s", source.Addr(), dst)

	seen := chainmatch.Conn{Destination: dst, Source: source, Direct: source, Transport: plaintext}
	f.explainInspectors(d, a, &seen)
	if d.Fails {
		return
	}
	d.Conn.ServerName, d.Conn.Protocols = seen.ServerName, seen.Protocols
	c := l.find(seen)
	if c == nil {
		d.Fail("chain", "", "none matches transport %s, server name %q and protocols %q", seen.Transport, seen.ServerName, seen.Protocols)
		return
	}
	name := cmp.Or(c.name, l.pathOf(slices.Index(l.chains, c)))
	switch {
	case c.closed:
		d.Fail("chain", name, "is closed; the listener lacks: %s", strings.Join(causes(l.lacks), "; "))
	case !c.enter():
		d.Fail("chain", name, "has just been replaced; ask again")
	default:
		defer c.leave()
		d.Note("chain", name, "matches")
		c.explainHandshake(d, a, name, a.serverName())
		c.explainFilters(d)
	}
}

func (c *chain) explainHandshake(d *DryRun, a *asked, name, serverName string) {
	if c.tls == nil {
		if a.secure {
			d.Note("chain", name, "does not terminate TLS, so its filters see no certificate")
		}
		return
	}
	own, err := c.tls.Describe()
	own.List("listener", d.NoteCertificate)
	switch {
	case err != nil:
		d.Fail("chain", name, "has no credentials for TLS: %v", err)
	case !a.secure:
		d.Fail("chain", name, "expects TLS; ask with an https URL or a peer")
	case own.Expired():
		d.Fail("chain", name, "has no certificate that is valid now, so a client that checks refuses it")
	case own.NeedsPeer && a.client == nil:
		d.Fail("chain", name, "demands a client certificate; name a peer")
	default:
		d.Conn.ServerName = serverName
		d.Conn.TLS = &tls.ConnectionState{Version: tls.VersionTLS13, HandshakeComplete: true, ServerName: serverName}
		if len(own.Leaves) > 0 {
			d.Conn.Certificate = own.Leaves[0]
		}
		if a.client != nil && own.Verifies {
			presented := []*x509.Certificate{a.client}
			d.Conn.TLS.PeerCertificates, d.Conn.TLS.VerifiedChains = presented, [][]*x509.Certificate{presented}
			d.Note("peer", a.Peer, "is taken to pass the chain's validation")
		} else if a.client != nil {
			d.Note("peer", a.Peer, "is not asked for its certificate")
		}
	}
}

func (c *chain) explainFilters(d *DryRun) {
	for _, f := range c.explainers {
		if d.Outcome == "" {
			f.run(d)
		}
	}
}

func (f namedExplainer) run(d *DryRun) {
	if f.explain == nil {
		d.Skip("network filter", f.name, "is not tried: it has no dry run")
		return
	}
	f.explain(d, f.name)
}

// explainDiscovered asks the version in force of a network filter that comes by ECDS.
func explainDiscovered(e *Extension[*Filter], d *DryRun, name string) {
	v := e.Acquire()
	defer v.Release()
	switch {
	case v == nil:
		d.Fail("network filter", name, "has no configuration from ECDS")
	case v.Closed:
		d.Fail("network filter", name, "is closed: its configuration from ECDS cannot be used, as the status page says")
	default:
		namedExplainer{name, v.fc.explain}.run(d)
	}
}
