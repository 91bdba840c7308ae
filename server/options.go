package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/logqueue"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/upstream"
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
	// SkipFilters names filters that are left out, implemented or not. Otherwise one that nobody implements closes its
	// part of a listener or route table. Leaving out a filter such as RBAC opens what it guards.
	SkipFilters []string
	// NoOwnClusters says that the program adds no cluster from code. In a bootstrap without dynamic_resources, a listener's own
	// route table that names an unknown cluster is then an error, as in Envoy, unless it turns validate_clusters off.
	NoOwnClusters bool
	// FetchClusters has each use of a cluster that can wait do as [Server.FetchCluster] first, also for an aggregate's members.
	// That covers routes, mirrors, the calls of filters, and a handle's RoundTrip, Dial, PickFor, AwaitPick and Wait.
	FetchClusters bool

	// Discovery, Policies and Checkers add cluster types, balancing policies and health checks, by the type URL of their
	// configuration. One under the type URL of a built-in replaces it.
	Discovery map[string]upstream.Discovery
	Policies  map[string]upstream.Policy
	Checkers  map[string]upstream.Checker
	// ProtocolOptions accepts entries of a cluster's typed_extension_protocol_options that the program reads itself, by type
	// URL. Their fields are judged by the rules given, unless those are nil.
	ProtocolOptions map[string]*config.Fields

	// Services adds the parts that a program links only if it asks: hds.Service(), csds.Service() and profiles.Service().
	Services []Service

	// StartTimeout caps the whole of start-up: the server then goes ready with what it has. 0 is no cap.
	StartTimeout time.Duration
	// DrainTime is how long the connections of a replaced or removed listener may live on. 0 is Envoy's ten minutes, and
	// a negative time closes them at once.
	DrainTime time.Duration
	// SocketGrace is how long a serving EDS cluster whose transport sockets have changed waits for a fresh assignment, on whose
	// metadata they may depend. 0 is 15 s.
	SocketGrace time.Duration

	// XDSMaxStreamAge reopens each xDS stream after about this long. 0 is never.
	XDSMaxStreamAge time.Duration
	// XDSCacheDir is where the last accepted configuration is kept, to serve from when the control plane cannot be
	// reached at start. Secrets are never written.
	XDSCacheDir string
	// XDSMaxResponseSize is the largest response in bytes, for sources that set no limit. 0 is 256 MiB.
	XDSMaxResponseSize int
	// Rewrite may change the value of each resource from a control plane or its files, before that is judged. It must leave the
	// name alone, and replace the bytes rather than write to them. Calls overlap. If it panics, the update is rejected.
	Rewrite func(resource *anypb.Any)

	// AdminAddressPath is a file to which the admin address is written once it listens.
	AdminAddressPath string
	// Quit is called by the admin path /quitquitquit, which fails without it. It must not wait for Close.
	Quit func()

	// Dial replaces the system's dialer, for upstream hosts, control planes and DNS servers alike. A cluster's source
	// address and keepalive are in [upstream.DialerFrom]; a connection from another source than the configured one fails.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Resolve replaces the resolver of DNS clusters. It returns the name's addresses of both families, and their TTL or 0.
	// A name without addresses is an empty answer, not an error.
	Resolve func(ctx context.Context, name string) (addrs []netip.Addr, ttl time.Duration, err error)
	// Bind replaces the system's sockets, for listeners and the admin address.
	Bind lds.Binder
	// OnAttempt is told of each request to a host and each Dial, the proxy's too, when it is over. It is called on the goroutine
	// that ends the attempt, so calls overlap, and a slow one delays its request.
	OnAttempt func(upstream.Attempt)

	logs *logqueue.Queue // before Logger's handler, once the defaults are in
}

func (o Options) withDefaults() Options {
	o.logs = logqueue.New(cmp.Or(o.Logger, slog.Default()).Handler())
	o.Logger = o.logs.Logger()
	o.DrainTime = max(cmp.Or(o.DrainTime, 10*time.Minute), 0)
	return o
}
