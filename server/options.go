package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/control/logqueue"
	"github.com/hearth/hearth/internal/dns"
	"github.com/hearth/hearth/lds"
)

// Options configures a [Server]. Every field is optional.
type Options struct {
	// Logger defaults to [slog.Default]. The server never waits for its handler: records reach it a moment later, on a
	// goroutine of their own, and are dropped and counted if it falls 8 MiB behind.
	Logger *slog.Logger
	// LogLevel is the level of Logger's handler. If it is set, the admin path /logging can read and change it.
	LogLevel *slog.LevelVar

	// Filters are the network filters that listeners may use, by the type URL of their configuration. Package proxy has
	// a set. A program that only uses clusters needs none.
	Filters map[string]lds.Factory
	// SkipFilters names filters that nobody implements and that are left out, where otherwise they would reject their
	// listener or route table. Leaving out a filter such as RBAC opens what it guards.
	SkipFilters []string

	// StartTimeout caps the whole of start-up: the server then goes ready with what it has. 0 is no cap.
	StartTimeout time.Duration
	// DrainTime is how long the connections of a replaced or removed listener may live on. 0 is Envoy's ten minutes, and
	// a negative time closes them at once.
	DrainTime time.Duration

	// XDSMaxStreamAge reopens each xDS stream after about this long. 0 is never.
	XDSMaxStreamAge time.Duration
	// XDSCacheDir is where the last accepted configuration is kept, to serve from when the control plane cannot be
	// reached at start. Secrets are never written.
	XDSCacheDir string
	// XDSMaxResponseSize is the largest response in bytes, for sources that set no limit. 0 is 256 MiB.
	XDSMaxResponseSize int

	// AdminAddressPath is a file to which the admin address is written once it listens.
	AdminAddressPath string
	// Quit is called by the admin path /quitquitquit, which fails without it. It must not wait for Close.
	Quit func()

	// Dial replaces the system's dialer, for upstream hosts, control planes and DNS servers alike.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Resolve replaces the resolver of DNS clusters. It returns the name's addresses of both families, and their TTL or 0.
	// A name without addresses is an empty answer, not an error.
	Resolve func(ctx context.Context, name string) (addrs []netip.Addr, ttl time.Duration, err error)
	// Bind replaces the system's sockets, for listeners and the admin address.
	Bind lds.Binder

	logs *logqueue.Queue // before Logger's handler, once the defaults are in
}

func (o Options) withDefaults() Options {
	o.logs = logqueue.New(cmp.Or(o.Logger, slog.Default()).Handler())
	o.Logger = o.logs.Logger()
	o.DrainTime = max(cmp.Or(o.DrainTime, 10*time.Minute), 0)
	return o
}

// lookup adapts Resolve to the look-up families of DNS clusters. It is nil without Resolve.
func (o Options) lookup() func(context.Context, string, dns.Family, *dns.Config) (dns.Answer, error) {
	if o.Resolve == nil {
		return nil
	}
	return func(ctx context.Context, name string, family dns.Family, _ *dns.Config) (dns.Answer, error) {
		if literal, err := netip.ParseAddr(name); err == nil {
			return dns.Answer{Addrs: []netip.Addr{literal}}, nil
		}
		addrs, ttl, err := o.Resolve(ctx, name)
		var v4, v6 []netip.Addr
		for _, a := range addrs {
			list := &v6
			if a = a.Unmap(); a.Is4() {
				list = &v4
			}
			if !slices.Contains(*list, a) {
				*list = append(*list, a)
			}
		}
		switch {
		case family == dns.All:
			addrs = append(v4, v6...)
		case family == dns.V4Only, family == dns.V4Preferred && len(v4) > 0, family == dns.Auto && len(v6) == 0:
			addrs = v4
		default:
			addrs = v6
		}
		return dns.Answer{Addrs: addrs, TTL: ttl}, err
	}
}
