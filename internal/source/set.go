// Package source turns Envoy's configuration sources into xDS clients: ADS, streams of one type, and files.
package source

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/internal/support"
	"github.com/hearth/hearth/xds"
)

// Options is what a Set needs from the bootstrap and the server.
type Options struct {
	Node     *corev3.Node
	ADS      *corev3.ApiConfigSource // ads_config, or nil
	Clusters []*clusterv3.Cluster    // the bootstrap's static clusters

	// DialCluster connects to a host of a static cluster, with the cluster's TLS. It may block until ctx ends.
	DialCluster func(ctx context.Context, name string) (net.Conn, error)
	// Dial connects to a google_grpc target. The default is a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	Logger          *slog.Logger
	MaxStreamAge    time.Duration
	CacheDir        string
	MaxResponseSize int // for sources that set none; 0 is [xds.DefaultMaxResponseSize]
	// Gate is [xds.Options.Gate] for the ADS client.
	Gate func(typeURL string, timeout time.Duration) (release func())
}

// Set holds a server's sources. It is safe for concurrent use.
type Set struct{}

// Ref is a checked configuration source. It is comparable.
type Ref struct {
	Timeout time.Duration // initial_fetch_timeout; 0 is for ever
	File    bool
}

// Key identifies the stream or file. It holds no credentials.
func (r Ref) Key() string { return "" }

// Status describes one stream or file.
type Status struct {
	Name string
	xds.Status
}

// New returns a Set, even if r, which stands at ads_config, rejects something. The caller closes it.
func New(opts Options, r support.Report) *Set { return &Set{} }

// Start lets the sources use the network and the cache directory.
func (s *Set) Start() {}

// Resolve checks a source, at which r stands. The Ref is of no use if r rejects it.
func (s *Set) Resolve(cs *corev3.ConfigSource, r support.Report) Ref { return Ref{} }

// Open returns the shared client for a source and type. Neither it nor release blocks.
func (s *Set) Open(ref Ref, typeURL string) (c *xds.Client, release func(), err error) {
	return nil, nil, errors.ErrUnsupported
}

// ADS returns the aggregated client, or nil if there is none.
func (s *Set) ADS() *xds.Client { return nil }

// Conn returns a connection to the first gRPC service of api, or nil if r rejects it. The Set closes it.
func (s *Set) Conn(api *corev3.ApiConfigSource, r support.Report) grpc.ClientConnInterface {
	return nil
}

// Stats returns the control_plane statistics.
func (s *Set) Stats() []stats.Table { return nil }

// Status describes each open source, ADS first.
func (s *Set) Status() []Status { return nil }

// Close ends every source, and waits for running callbacks. Call it before dropping subscriptions, so that the cache
// keeps them.
func (s *Set) Close() {}
