package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/upstream/assignment"
)

// sourceAddresses is the local address of connections, with at most one for each IP version.
type sourceAddresses []netip.AddrPort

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
func (s sourceAddresses) toward(destination netip.Addr) netip.AddrPort {
	i := slices.IndexFunc(s, func(source netip.AddrPort) bool { return source.Addr().Is4() == destination.Is4() })
	return s[max(i, 0)]
}

type dialerKey struct{}

// DialerFrom is for a function that replaces the system's dialer. Given the context of its call, it returns the dialer that
// Hearth would have used, with the cluster's source address and keepalive. Outside a cluster's connection that is a plain one.
func DialerFrom(ctx context.Context) *net.Dialer {
	if d, ok := ctx.Value(dialerKey{}).(*net.Dialer); ok {
		return d
	}
	return new(net.Dialer)
}

func (k *connector) dialer(to assignment.Address) *net.Dialer {
	d := &net.Dialer{KeepAlive: -1} // Go's default is on, and Envoy's off
	if k.keepalive != nil && k.keepalive.Enable {
		d.KeepAliveConfig = *k.keepalive
	}
	if k.sources != nil && !to.IsUnix() {
		source := k.sources.toward(to.AddrPort().Addr())
		d.LocalAddr = net.TCPAddrFromAddrPort(source)
		if source.Port() == 0 {
			d.Control = delayPortChoice
		}
	}
	return d
}

func delayPortChoice(_, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) { _ = tcp.DelayPortChoice(fd) }) // without it ports only run out sooner
}

// dial opens a socket.
func (v *Version) dial(ctx context.Context, to assignment.Address) (net.Conn, error) {
	d := v.connector.dialer(to)
	if v.manager.options.Dial != nil {
		return v.dialThroughEmbedder(ctx, d, to)
	}
	c, err := d.DialContext(ctx, to.Network(), to.String())
	if errors.Is(err, syscall.EADDRNOTAVAIL) && d.LocalAddr == nil && !routable(to.AddrPort()) {
		return nil, fmt.Errorf("dial %s: this machine has no address that reaches it", to)
	}
	return c, err
}

// routable tells a shortage of ports from a host that cannot be reached at all, as by IPv6 from a machine without it. The
// system gives one error for both. Connecting a UDP socket sends nothing.
func routable(to netip.AddrPort) bool {
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err == nil {
		_ = c.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.ENETUNREACH)
}

// dialThroughEmbedder sees to it that the settings in d hold, whether or not the embedder's function uses it.
func (v *Version) dialThroughEmbedder(ctx context.Context, d *net.Dialer, to assignment.Address) (net.Conn, error) {
	want, keepalive := d.LocalAddr, d.KeepAliveConfig
	c, err := v.manager.options.Dial(context.WithValue(ctx, dialerKey{}, d), to.Network(), to.String())
	if err != nil {
		return nil, err
	}
	if want, bound := want.(*net.TCPAddr); bound && !comesFrom(c, want) {
		_ = c.Close()
		return nil, fmt.Errorf("upstream_bind_config asks for the source %s, but Options.Dial connected from %s: dial with upstream.DialerFrom(ctx): %w",
			want, c.LocalAddr(), syscall.EADDRNOTAVAIL)
	}
	if keepalive.Enable && !to.IsUnix() {
		socket, ok := c.(interface {
			SetKeepAliveConfig(net.KeepAliveConfig) error
		})
		if (!ok || socket.SetKeepAliveConfig(keepalive) != nil) && !v.manager.keepaliveLost.Swap(true) {
			v.manager.options.Logger.Warn("tcp_keepalive cannot be set on what Options.Dial returns: dial with upstream.DialerFrom(ctx)", "cluster", v.name)
		}
	}
	return c, nil
}

func comesFrom(c net.Conn, want *net.TCPAddr) bool {
	got, ok := c.LocalAddr().(*net.TCPAddr)
	if !ok {
		got = new(net.TCPAddr)
	}
	return (want.IP.IsUnspecified() || want.IP.Equal(got.IP)) && (want.Port == 0 || want.Port == got.Port)
}
