package upstream

import "errors"

// Hearth's own refusals. None of them counts against a host.
var (
	// ErrUnknownCluster means that no warm cluster has the name.
	ErrUnknownCluster = errors.New("unknown cluster")
	// ErrNoHealthyHost means that the cluster has no host to offer.
	ErrNoHealthyHost = errors.New("no healthy upstream")
	// ErrOverflow means that a circuit breaker or the retry budget is at its limit.
	ErrOverflow = errors.New("upstream overflow")
	// ErrDropped means that the control plane asked for this share of traffic to be dropped.
	ErrDropped = errors.New("drop overload")
)

// Failures on the way to a host. The error that Dial or RoundTrip returns also wraps the cause.
var (
	// ErrConnect means that no connection could be made, TLS handshake included. Nothing was sent.
	ErrConnect = errors.New("upstream connection failure")
	// ErrReset means that the connection or stream ended before the response's headers came.
	ErrReset = errors.New("upstream reset")
)

// Causes with which a caller cancels a request's context (see [context.WithCancelCause]), so that the request counts
// as timed out and not as abandoned. A passed deadline counts as ErrTimeout.
var (
	// ErrTimeout is counted in upstream_rq_timeout.
	ErrTimeout = errors.New("upstream request timeout")
	// ErrPerTryTimeout is counted in upstream_rq_per_try_timeout.
	ErrPerTryTimeout = errors.New("upstream per-try timeout")
)
