package upstream

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// connector is how a cluster connects to its hosts.
type connector struct {
	timeout   time.Duration
	keepalive *net.KeepAliveConfig // nil for none
	sources   *sourceAddresses     // nil to let the system choose
	socket    *tlsconf.Upstream    // nil for plaintext
	matches   []socketMatch
	rare      *rareSettings // nil if none is set
}

// rareSettings is what few clusters have.
type rareSettings struct {
	eyeballs   eyeballs
	preconnect *preconnect
	hosts      hostOptions
}

func parseRareSettings(c *clusterv3.Cluster, r config.Report) *rareSettings {
	order := c.GetUpstreamConnectionOptions().GetHappyEyeballsConfig()
	s := rareSettings{eyeballs: eyeballs{order.GetFirstAddressFamilyVersion(), order.GetFirstAddressFamilyCount().GetValue()}}
	if policy := c.GetPreconnectPolicy(); policy != nil {
		s.preconnect = parsePreconnect(policy, r.At("preconnect_policy"))
	}
	if options, ok := c.GetTypedExtensionProtocolOptions()[hostOptionsType]; ok {
		s.hosts = parseHostOptions(options, r.At("typed_extension_protocol_options["+hostOptionsType+"]"))
	}
	if s == (rareSettings{}) {
		return nil
	}
	return new(s)
}

func (k *connector) settings() rareSettings {
	if k.rare == nil {
		return rareSettings{}
	}
	return *k.rare
}

// capsRequests reports whether each host has a max_requests.
func (k *connector) capsRequests() bool { return k.rare != nil && k.rare.hosts.maxRequests > 0 }

// socketMatch is one of transport_socket_matches.
type socketMatch struct {
	labels *[]assignment.Label // shared between clusters
	socket *tlsconf.Upstream
}

func (m *Manager) parseConnector(c *clusterv3.Cluster, r config.Report) connector {
	k := connector{
		timeout:   r.Duration("connect_timeout", c.GetConnectTimeout(), 5*time.Second),
		keepalive: tcp.KeepAlive(c.GetUpstreamConnectionOptions().GetTcpKeepalive()),
		sources:   m.options.sources,
		socket:    m.sockets.Upstream(c.GetTransportSocket(), r.At("transport_socket")),
		rare:      parseRareSettings(c, r),
	}
	if bind := c.GetUpstreamBindConfig(); bind != nil {
		k.sources = parseBind(bind, r.At("upstream_bind_config"))
	}
	k.matches = make([]socketMatch, len(c.GetTransportSocketMatches()))
	for i, match := range c.GetTransportSocketMatches() {
		at := r.Index("transport_socket_matches", i).At("transport_socket")
		if match.GetTransportSocket() == nil { // it must not mean plaintext by accident
			at.Invalid("", "is required")
		}
		labels := m.labels.Share(new(assignment.LabelsOf(match.GetMatch())), func(a, b *[]assignment.Label) bool { return slices.Equal(*a, *b) })
		k.matches[i] = socketMatch{labels, m.sockets.Upstream(match.GetTransportSocket(), at)}
	}
	return k
}

// socketFor returns the transport socket of the first match for an endpoint's metadata, or else for its locality's.
func (k *connector) socketFor(endpoint, locality assignment.Metadata) *tlsconf.Upstream {
	for _, metadata := range [...]assignment.Metadata{endpoint, locality} {
		for _, m := range k.matches {
			if metadata.Matches(assignment.TransportSocketNamespace, *m.labels) {
				return m.socket
			}
		}
	}
	return k.socket
}

func (k *connector) secrets() []*secret.Holder {
	holders := k.socket.Secrets()
	for _, m := range k.matches {
		if own := m.socket.Secrets(); len(holders) == 0 {
			holders = own
		} else {
			holders = append(holders, own...)
		}
	}
	return holders
}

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
