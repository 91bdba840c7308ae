package upstream

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/optional"
)

// connector is how a cluster connects to its hosts.
type connector struct {
	timeout   time.Duration
	keepalive *net.KeepAliveConfig // nil for none
	sources   *sourceAddresses     // nil to let the system choose
	socket    *tlsconf.Upstream    // nil for plaintext
	matches   []socketMatch
}

// socketMatch is one of transport_socket_matches.
type socketMatch struct {
	labels *[]assignment.Label // shared between clusters
	socket *tlsconf.Upstream
}

func (m *Manager) parseConnector(c *clusterv3.Cluster, r config.Report) connector {
	k := connector{
		timeout:   optional.Duration(c.GetConnectTimeout(), 5*time.Second),
		keepalive: parseKeepalive(c.GetUpstreamConnectionOptions().GetTcpKeepalive()),
		sources:   m.sources,
		socket:    m.sockets.Upstream(c.GetTransportSocket(), r.At("transport_socket")),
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

// parseKeepalive leaves unset values to the system. As in Envoy, a value of 0 turns keepalive off.
func parseKeepalive(k *corev3.TcpKeepalive) *net.KeepAliveConfig {
	if k == nil {
		return nil
	}
	value := func(v *wrapperspb.UInt32Value) int {
		if v == nil {
			return -1
		}
		return int(min(v.GetValue(), 1<<15-1)) // the most that Linux takes
	}
	idle, interval, probes := value(k.GetKeepaliveTime()), value(k.GetKeepaliveInterval()), value(k.GetKeepaliveProbes())
	if idle == 0 || interval == 0 || probes == 0 {
		return nil
	}
	return &net.KeepAliveConfig{
		Enable: true, Idle: time.Duration(idle) * time.Second, Interval: time.Duration(interval) * time.Second, Count: min(probes, 127),
	}
}

// sourceAddresses is the local address of connections, with at most one for each IP version.
type sourceAddresses []netip.AddrPort

// CheckBind reports what is wrong with the bootstrap's upstream_bind_config, at which r stands.
func CheckBind(bind *corev3.BindConfig, r config.Report) { parseBind(bind, r) }

func parseBind(bind *corev3.BindConfig, r config.Report) *sourceAddresses {
	var sources sourceAddresses
	add := func(a *corev3.SocketAddress, r config.Report) {
		ip, err := netip.ParseAddr(a.GetAddress())
		switch {
		case err != nil:
			r.Invalid("address", "%q is not an IP address", a.GetAddress())
		case a.GetProtocol() != corev3.SocketAddress_TCP:
			r.Unsupported("protocol", "a UDP source address")
		case slices.ContainsFunc(sources, func(s netip.AddrPort) bool { return s.Addr().Is4() == ip.Is4() }):
			r.Invalid("address", "there is already a source address of this IP version")
		default:
			sources = append(sources, netip.AddrPortFrom(ip, uint16(a.GetPortValue())))
		}
	}
	if a := bind.GetSourceAddress(); a != nil {
		add(a, r.At("source_address"))
	}
	for i, extra := range bind.GetExtraSourceAddresses() {
		add(extra.GetAddress(), r.Index("extra_source_addresses", i).At("address"))
	}
	for i, a := range bind.GetAdditionalSourceAddresses() {
		add(a, r.Index("additional_source_addresses", i))
	}
	if len(sources) == 0 {
		return nil
	}
	return &sources
}

// toward returns the source for a destination. If none has its IP version the dial fails, and does not go unbound.
func (s sourceAddresses) toward(destination netip.Addr) net.Addr {
	i := slices.IndexFunc(s, func(source netip.AddrPort) bool { return source.Addr().Is4() == destination.Is4() })
	return net.TCPAddrFromAddrPort(s[max(i, 0)])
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
	holders := slices.Clip(k.socket.Secrets())
	for _, m := range k.matches {
		for _, h := range m.socket.Secrets() {
			if !slices.Contains(holders, h) {
				holders = append(holders, h)
			}
		}
	}
	return holders
}

func (v *Version) socketOf(h *Host) *tlsconf.Upstream {
	return v.connector.socketFor(h.endpoint.Load().Metadata, h.group.Load().Metadata)
}

// connectTo opens a connection for traffic. It counts nothing.
func (v *Version) connectTo(ctx context.Context, h *Host, peer tlsconf.Peer) (net.Conn, error) {
	e := h.endpoint.Load()
	peer.Hostname = e.Hostname()
	return v.connect(ctx, e.Address, v.socketOf(h), peer)
}

// connect dials and shakes hands, within connect_timeout.
func (v *Version) connect(ctx context.Context, to assignment.Address, socket *tlsconf.Upstream, peer tlsconf.Peer) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, v.connector.timeout)
	defer cancel()
	defer context.AfterFunc(v.manager.ctx, cancel)()

	dial := v.manager.options.Dial
	if dial == nil {
		dial = v.connector.dialer(to).DialContext
	}
	c, err := dial(ctx, to.Network(), to.String())
	if err == nil {
		c, err = socket.Handshake(ctx, c, peer)
	}
	if err != nil && ctx.Err() != nil && !isTimeout(err) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return c, err
}

func (k *connector) dialer(to assignment.Address) *net.Dialer {
	d := &net.Dialer{KeepAlive: -1} // Go's default is on, and Envoy's off
	if k.keepalive != nil {
		d.KeepAliveConfig = *k.keepalive
	}
	if k.sources != nil && !to.IsUnix() {
		d.LocalAddr = k.sources.toward(to.AddrPort().Addr())
	}
	return d
}
