package extension

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/upstream/assignment"
)

// Source is where a cluster's hosts come from: one of [Listed], [Watched], [Assigned], [OnDemand] and [Aggregate].
type Source interface{ source() }

func (Listed) source()    {}
func (Watched) source()   {}
func (Assigned) source()  {}
func (OnDemand) source()  {}
func (Aggregate) source() {}

// Listed is hosts that are known at once and never change. An address that comes twice gives two hosts.
type Listed struct{ Endpoints *assignment.Assignment }

// Watched is hosts that the extension keeps current.
//
// The cluster is warm when each part has had its first endpoints. If instead each has had those or an error, or Timeout
// passes, a new cluster starts with the hosts that it has, while a changed one goes on waiting behind its serving version.
type Watched struct {
	// What names the source in logs and on the status page, as in "waiting for DNS".
	What string
	// Timeout is how long warming waits. 0 is 15 seconds.
	Timeout time.Duration
	// Parts are followed one by one, and the cluster has the hosts of all. The first one's assignment gives the policy.
	Parts []Part
	// Logical, if set, names the cluster's only host, which stays the same host when its address changes.
	Logical string
}

// Part is some of the hosts of a [Watched] source. Set one of its fields.
type Part struct {
	Watch Watch
	Fixed *assignment.Assignment
}

// Watch learns endpoints and passes all of them to set, which keeps a copy and returns an error if they are not valid.
// It may ask once and return, or stay and call set for each change. Its context ends with this version of the cluster.
//
// When it returns, it is called again after the time that it gives; 0 is five seconds. An error is logged and counted,
// and leaves the hosts as they are. Between calls it has no goroutine.
type Watch func(ctx context.Context, set func(*assignment.Assignment) error) (again time.Duration, err error)

// Assigned is hosts that a control plane or a file sends as a ClusterLoadAssignment. Of an address that comes twice, the
// first counts.
type Assigned struct {
	From *corev3.ConfigSource
	// Field is the path of From in the cluster, for errors.
	Field string
	// ServiceName is the name of the assignment, if that is not the cluster's.
	ServiceName string
}

// OnDemand is a host for each destination that requests have. The cluster's policy must be CLUSTER_PROVIDED.
type OnDemand struct {
	// Destination is called for each pick, from any goroutine. It may block until the request's context ends.
	Destination func(Demand) (Destination, error)
	// Idle is how long a host stays without a pick or a connection.
	Idle time.Duration
	// VerifyNames makes the request's authority the TLS server name, which the host's certificate must be valid for.
	VerifyNames bool
}

// Demand is what is known about a request that needs a destination.
type Demand struct {
	OriginalDst netip.AddrPort // from the hint; may be zero
	HTTP        *http.Request  // nil unless it is an HTTP request; only for reading, during the call
}

// Destination is where a request goes.
type Destination struct {
	// Addr is zero if there is nowhere.
	Addr netip.AddrPort
	// Additional are other addresses of the same host, which connections try beside Addr.
	Additional []netip.AddrPort
	// Misnamed says that the request named a destination that could not be read. It counts in original_dst_host_invalid.
	Misnamed bool
}

// ErrFull from [OnDemand.Destination] fails the request with upstream.ErrOverflow. Any other error fails it with
// upstream.ErrNoHealthyHost, unless the request's context has ended.
var ErrFull = errors.New("no room for another destination")

// Aggregate is the hosts of other clusters, whose priorities are laid end to end.
type Aggregate struct {
	Clusters []string
	// ByAttempt instead gives a request's nth attempt to the nth cluster, or to the next that has a host.
	ByAttempt bool
}
