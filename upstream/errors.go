package upstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/hearth/hearth/upstream/internal/pool"
)

// Hearth's own refusals. None of them counts against a host.
var (
	// ErrUnknownCluster means that no warm cluster has the name.
	ErrUnknownCluster = errors.New("unknown cluster")
	// ErrWarming is an ErrUnknownCluster for a name whose first version is not warm yet.
	ErrWarming = fmt.Errorf("%w: it is still warming", ErrUnknownCluster)
	// ErrRejected is an ErrUnknownCluster for a name whose only version was rejected.
	ErrRejected = fmt.Errorf("%w: its configuration was rejected", ErrUnknownCluster)
	// ErrNoHealthyHost means that the cluster has no host to offer.
	ErrNoHealthyHost = errors.New("no healthy upstream")
	// ErrOverflow means that a circuit breaker or the retry budget is at its limit.
	ErrOverflow = pool.ErrOverflow
	// ErrDropped means that the control plane asked for this share of traffic to be dropped.
	ErrDropped = errors.New("drop overload")
	// ErrPlaintext means that a request for an https URL was not sent, because the cluster would not have encrypted it.
	ErrPlaintext = errors.New("the URL is https, but the cluster has no TLS to this host")
	// ErrExtension means that the cluster's policy or type panicked, hung, or chose a host that it was not offered.
	ErrExtension = errors.New("an extension failed")
)

// Failures on the way to a host. The error that Dial or RoundTrip returns also wraps the cause.
var (
	// ErrConnect means that no connection could be made, TLS handshake included. Nothing was sent.
	ErrConnect = pool.ErrConnect
	// ErrReset means that the connection or stream ended before the response was complete.
	ErrReset = pool.ErrReset
	// ErrRefused is an ErrReset by which an HTTP/2 host says that it did not act on the request.
	ErrRefused = pool.ErrRefused
	// ErrStreamDuration is an ErrTimeout by the cluster's max_stream_duration. It does not count against the host.
	ErrStreamDuration = pool.ErrStreamTimeout
)

// Causes with which a caller cancels a request's context (see [context.WithCancelCause]), so that the request counts
// as timed out and not as abandoned. A passed deadline counts as ErrTimeout.
var (
	// ErrTimeout is counted in upstream_rq_timeout.
	ErrTimeout = errors.New("upstream request timeout")
	// ErrPerTryTimeout is counted in upstream_rq_per_try_timeout.
	ErrPerTryTimeout = errors.New("upstream per-try timeout")
)

// clusterError says where an error arose. It is a net.Error.
type clusterError struct {
	cluster string
	host    *Host // nil if none was picked
	err     error
}

func (e *clusterError) Error() string {
	where := "cluster " + strconv.Quote(e.cluster)
	if e.host != nil {
		where += ", host " + e.host.Addr().String()
	}
	return where + ": " + e.err.Error()
}

func (e *clusterError) Unwrap() error   { return e.err }
func (e *clusterError) Timeout() bool   { return isTimeout(e.err) }
func (e *clusterError) Temporary() bool { return false }

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout() || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, ErrTimeout) || errors.Is(err, ErrPerTryTimeout) || errors.Is(err, pool.ErrStreamTimeout)
}
