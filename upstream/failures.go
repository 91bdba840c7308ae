package upstream

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Failure is an error that a host's traffic met.
type Failure struct {
	Err error
	At  time.Time
}

// LastFailure returns the latest error of a connection or request to the host, or nil. A host can have one and still be
// healthy, as it is without checks or outlier detection.
func (h *Host) LastFailure() *Failure {
	if u := h.used.Load(); u != nil {
		return u.lastFailure.Load()
	}
	return nil
}

// failureKinds are told apart in the log, the more specific first.
var failureKinds = []error{
	ErrWarming, ErrRejected, ErrUnknownCluster, ErrNoHealthyHost, ErrOverflow, ErrDropped, ErrPlaintext, ErrConnect, ErrRefused, ErrReset,
	ErrTimeout, ErrPerTryTimeout, context.DeadlineExceeded,
}

type failureKind struct {
	cluster string
	index   int // in failureKinds
}

// failure makes the error that a caller gets. It notes it on the host, which may be nil, and logs the first of each kind each minute.
func (m *Manager) failure(cluster string, host *Host, cause error) error {
	err := &clusterError{cluster, host, cause}
	kind := slices.IndexFunc(failureKinds, func(kind error) bool { return errors.Is(cause, kind) })
	if kind < 0 { // the caller's own doing
		return err
	}
	if host != nil {
		host.usage().lastFailure.Store(&Failure{cause, time.Now()})
	}
	if m.failures.Is(failureKind{cluster, kind}) {
		m.options.Logger.Warn("a request or connection failed; others of its kind are not logged for a minute", "error", err)
	}
	return err
}

// notePanic logs a change of whether the cluster's picks disregard health. Call it on the loop.
func (b *balanced) notePanic() {
	panicking := b.balancer.Panicking()
	switch was := b.cluster.panicking.Swap(panicking); {
	case panicking && !was:
		b.manager.options.Logger.Warn("a cluster is in panic: too few of its hosts are healthy", "cluster", b.name, "threshold", b.policy.PanicThreshold())
	case was && !panicking:
		b.manager.options.Logger.Info("a cluster is out of panic", "cluster", b.name)
	}
}

// InPanic reports whether a priority that takes traffic has so few healthy hosts that picks disregard health. It is false until
// the cluster has been picked from.
func (c *Cluster) InPanic() bool { return c.Exists() && c.panicking.Load() }
