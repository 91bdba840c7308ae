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

	succeeded uint64 // the host's count at that time
}

// LastFailure returns the latest error of a connection or request to the host, or nil. A host can have one and still be
// healthy, as it is without checks or outlier detection.
func (h *Host) LastFailure() *Failure {
	if u := h.used.Load(); u != nil {
		return u.lastFailure.Load()
	}
	return nil
}

// failing reports whether no request or connection to the host has succeeded since its last failure.
func (h *Host) failing() bool {
	last := h.LastFailure()
	return last != nil && last.succeeded == h.usage().succeeded.Load()
}

// failureKinds are told apart in the log, the more specific first.
var failureKinds = []error{
	ErrWarming, ErrRejected, ErrUnknownCluster, ErrNoHealthyHost, ErrOverflow, ErrDropped, ErrPlaintext, ErrConnect, ErrRefused, ErrReset,
	ErrTimeout, ErrPerTryTimeout, context.DeadlineExceeded,
}

type failureKind struct {
	cluster string
	index   int // in failureKinds, or past them for a caller's own transport
}

// failure makes the error that a caller gets. It notes it on the host, which may be nil, and logs the first of each kind each minute.
func (m *Manager) failure(cluster string, host *Host, cause error) error {
	kind := slices.IndexFunc(failureKinds, func(kind error) bool { return errors.Is(cause, kind) })
	if kind >= 0 { // any other is the caller's own doing
		m.noteFailure(failureKind{cluster, kind}, host, cause)
	}
	return &clusterError{cluster, host, cause}
}

// reported notes the error that a caller's own transport has met.
func (p Pick) reported(cause error) {
	if _, noted := errors.AsType[*clusterError](cause); !noted {
		p.version.manager.noteFailure(failureKind{p.version.name, len(failureKinds)}, p.host, cause)
	}
}

func (m *Manager) noteFailure(kind failureKind, host *Host, cause error) {
	if host != nil {
		u := host.usage()
		u.lastFailure.Store(&Failure{cause, time.Now(), u.succeeded.Load()})
	}
	if m.failures.Is(kind) {
		m.options.Logger.Warn("a request or connection failed; others of its kind are not logged for a minute", "error", &clusterError{kind.cluster, host, cause})
	}
}
