package upstream

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// route is how a host is reached at one moment.
type route struct {
	version  *Version
	endpoint *assignment.Endpoint
	group    *assignment.Group
}

// route never mixes one version's socket matches with another's metadata, which could select plaintext where both have TLS.
func (h *Host) route() route {
	for {
		r := route{h.version.Load(), h.endpoint.Load(), h.group.Load()}
		if r.version != nil && r.version == h.version.Load() {
			return r
		}
		runtime.Gosched()
	}
}

// moveTo makes the host one of v's. Call it on the loop, or before anything else can see the host.
func (h *Host) moveTo(v *Version, e *assignment.Endpoint, g *assignment.Group) {
	h.version.Store(nil)
	h.endpoint.Store(e)
	h.group.Store(g)
	h.version.Store(v)
}

func (r route) socket() *tlsconf.Upstream {
	return r.version.connector.socketFor(r.endpoint.Metadata, r.group.Metadata)
}

// IsTLS reports whether the host is reached over TLS.
func (p Pick) IsTLS() bool { return p.host.route().socket().IsTLS() }

// httpProxy returns the proxy that a socket goes through on this route. It is zero for a direct connection.
func (r route) httpProxy(socket *tlsconf.Upstream) (netip.AddrPort, error) {
	if !socket.UsesHTTPProxy() {
		return netip.AddrPort{}, nil
	}
	return socket.HTTPProxy(r.endpoint.Metadata.Proto(), r.group.Metadata.Proto())
}

// sameProxy reports whether a socket goes through the same HTTP proxy on both routes, or through none.
func (r route) sameProxy(other route, socket *tlsconf.Upstream) bool {
	ours, _ := r.httpProxy(socket)
	theirs, _ := other.httpProxy(socket)
	return ours == theirs
}

// open makes a connection for traffic. It counts only how long that took.
func (h *Host) open(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
	r := h.route()
	began := time.Now()
	c, err := r.connect(ctx, r.endpoint.Address, r.socket(), peer)
	if err == nil {
		r.version.counters().timings.connect.Record(milliseconds(time.Since(began)))
	}
	return c, err
}

// connect dials and shakes hands, within connect_timeout.
func (r route) connect(ctx context.Context, to assignment.Address, socket *tlsconf.Upstream, peer tlsconf.Peer) (net.Conn, error) {
	v := r.version
	ctx, cancel := context.WithTimeout(ctx, v.connector.timeout)
	defer cancel()
	defer context.AfterFunc(v.manager.ctx, cancel)()

	peer.Hostname = r.endpoint.Hostname()
	addresses := r.addresses(to)
	proxy, err := r.httpProxy(socket)
	if err != nil {
		return nil, err
	}
	if proxy.IsValid() {
		addresses, peer.Tunnel = []assignment.Address{assignment.IPAddress(proxy)}, to.String()
		if peer.Hostname != "" && to.Host() == r.endpoint.Address.Host() {
			peer.Tunnel = assignment.NamedAddress(peer.Hostname, to.Port()).String()
		}
	}
	c, err := race(ctx, addresses, func(ctx context.Context, to assignment.Address) (net.Conn, error) {
		c, err := v.dial(ctx, to)
		if err != nil {
			return nil, err
		}
		c, err = socket.Handshake(ctx, c, peer)
		if socket.IsTLS() && ctx.Err() == nil && !pool.IsLocalFault(err) {
			v.countHandshake(c, err)
		}
		return c, err
	})
	if err != nil && ctx.Err() != nil && !isTimeout(err) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return c, err
}

// addresses returns those to try, in order. A health check that has only a port of its own takes that on all of them.
func (r route) addresses(to assignment.Address) []assignment.Address {
	all, own := []assignment.Address{to}, r.endpoint.Address
	if len(r.endpoint.AdditionalAddresses()) == 0 || to.WithPort(own.Port()) != own {
		return all
	}
	for _, a := range r.endpoint.AdditionalAddresses() {
		if to != own {
			a = a.WithPort(to.Port())
		}
		all = append(all, a)
	}
	return r.version.connector.settings().eyeballs.order(all)
}
