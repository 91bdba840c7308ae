package xds

import (
	"log/slog"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
)

const (
	// DefaultMaxResponseSize is the default of [Options.MaxResponseSize].
	DefaultMaxResponseSize = 256 << 20
	// DefaultMaxRequestSize is the default of [Options.MaxRequestSize], and what a stock gRPC server accepts.
	DefaultMaxRequestSize = 4 << 20
)

// Options configures a [Client]. Only Node is needed.
type Options struct {
	// Node identifies the client. Control planes expect its id and cluster.
	Node *corev3.Node
	// NodeOnFirstMessageOnly leaves Node out of all but the first request of each stream.
	NodeOnFirstMessageOnly bool

	// Delta selects the incremental protocol, in place of state of the world.
	Delta bool
	// Method is the full name of the gRPC method to call, in place of the aggregated service's, such as
	// "/envoy.service.secret.v3.SecretDiscoveryService/StreamSecrets". It must speak the variant that Delta selects.
	Method string
	// Failover is a second server. It is tried after two streams in a row have failed without a response, and kept until
	// its own stream ends.
	Failover grpc.ClientConnInterface

	// MaxResponseSize is the largest response in bytes. A larger one ends the stream, and nothing that is held is lost.
	// The watches of its type get [ErrTooLarge].
	MaxResponseSize int
	// MaxRequestSize is the largest request that the server accepts. Delta requests are kept within it, however many
	// resources there are. A SotW request must list every name.
	MaxRequestSize int
	// MaxStreamAge, if set, replaces each stream after this time, give or take a tenth. Watches see no failure.
	// Whether the new stream reaches another server is up to the connection's balancing policy.
	MaxStreamAge time.Duration
	// BackoffBase and BackoffMax bound the random wait before a new stream: the bound starts at the base and doubles with
	// each failure. The defaults are 500 ms and 30 s; if only the base is set, the maximum is ten times that.
	BackoffBase, BackoffMax time.Duration
	// RequestRate, if set, limits requests to this many a second, after a burst of RequestBurst (default 100).
	RequestRate  float64
	RequestBurst int

	// CacheFile, if set, is where the accepted resources are kept, without credentials. Watches are served from it while
	// the control plane is unreachable or silent. Only one client at a time may use a file.
	CacheFile string

	// Start, if set, keeps the client off the network and the disk until it is closed. Watches can be made before.
	Start <-chan struct{}
	// Gate is called by [Watch] for each watch that sets [WatchOptions.HoldReady], with that timeout. The client calls
	// release once, when the watch is synced or cancelled. Neither function may block.
	Gate func(typeURL string, timeout time.Duration) (release func())
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// WatchOptions says which resources a watch wants.
type WatchOptions[T any] struct {
	// Wildcard subscribes to every resource of the type.
	Wildcard bool
	// Names are the first names to subscribe to. With no names and no wildcard, the watch waits for
	// [Subscription.Subscribe].
	Names []string
	// Name gives the name of a resource that a SotW response does not wrap in a discovery Resource. The default reads
	// string field 1, which suits all of Envoy's types. It runs on the stream's goroutine, so it must be quick, and it
	// must not keep its argument. All watches of a type must agree on names.
	Name func(T) string
	// Partial says that the server's SotW responses list only what changed, so that a wildcard watch must not take a
	// missing resource for removed.
	Partial bool
	// InitialVersions lists what the caller holds from an earlier run, with the version of each, which may be empty.
	// Those that have gone since are delivered as removed. A delta server need not resend the others. Without Wildcard,
	// only entries that are also in Names count.
	InitialVersions map[string]string

	// OnError runs on the watch's queue. It gets [ErrStream] when a stream fails, a [*ResourceError] for a resource
	// that the client itself rejected or for which the server sent an error, and other errors for what has no name, such as a file that does not parse. None
	// of them invalidates what the watch holds. The errors of a response follow its update.
	OnError func(error)
	// Ordered makes the watch take its updates in stream order with the client's other ordered watches, whatever their
	// types. A callback that has run for more than a second stops holding the others back.
	Ordered bool
	// HoldReady, if set, keeps the server that owns the client from becoming ready until the watch is synced, for at
	// most this long. See [Options.Gate].
	HoldReady time.Duration
}
