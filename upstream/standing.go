package upstream

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// Condition tells a pool what to do with its connections to a host.
type Condition uint8

// The conditions of a host.
const (
	// Serving is a host that is healthy or degraded.
	Serving Condition = iota
	// Draining is one that is being taken away, or has been, while nothing is wrong with it. What it carries should finish.
	Draining
	// Failed is one that is listed as unhealthy, is ejected, or has not passed its checks.
	Failed
)

// String returns the condition in lower case.
func (c Condition) String() string {
	return [...]string{"serving", "draining", "failed"}[min(c, Failed)]
}

// standing is why a host takes traffic or not.
type standing uint32

const (
	serving standing = iota
	listedDegraded
	listedDraining
	removed
	listedUnhealthy
	unchecked
	failedCheck
	ejected
)

func (h *Host) standing() standing { return standing(h.state.Load()) }

func (h *Host) setStanding(s standing) {
	if h.standing() != s { // a load is cheaper than a store, and most hosts stay as they are
		h.state.Store(uint32(s))
	}
}

// restand brings a host's standing up to date, and logs a change. Ejections have lines of their own, and a first check that
// passes needs none.
func (b *balanced) restand(h *Host) {
	was, now := h.standing(), standingOf(h)
	if was == now {
		return
	}
	h.setStanding(now)
	h.usage().changed.Store(new(time.Now()))
	switch log := b.manager.options.Logger; {
	case now == listedDegraded:
		log.Info("host is listed as degraded", "cluster", b.name, "host", h.Addr().String())
	case now == serving && was == listedDegraded:
		log.Info("host is no longer listed as degraded", "cluster", b.name, "host", h.Addr().String())
	case now == ejected, now == unchecked, now == serving && (was == ejected || was == unchecked):
	case now == serving:
		log.Info("host takes traffic again", "cluster", b.name, "host", h.Addr().String())
	default:
		log.Info("host takes no traffic", "cluster", b.name, "host", h.Addr().String(), "reason", h.Reason())
	}
}

// Since returns when the host's [Host.Reason] last changed, or whether it is listed as degraded. It is zero for a host that
// has been serving, and not listed as degraded, all along.
func (h *Host) Since() time.Time {
	if u := h.used.Load(); u != nil && u.changed.Load() != nil {
		return *u.changed.Load()
	}
	return time.Time{}
}

// standingOf is for the loop, or for a host that nothing else can see yet.
func standingOf(h *Host) standing {
	switch listed, c := h.endpoint.Load().Health, h.check; {
	case listed == corev3.HealthStatus_UNHEALTHY, listed == corev3.HealthStatus_TIMEOUT:
		return listedUnhealthy
	case c != nil && !c.Healthy && c.judged:
		h.noteCheckFailure()
		return failedCheck
	case h.ejected():
		return ejected
	case listed == corev3.HealthStatus_DRAINING:
		return listedDraining
	case c != nil && !c.Healthy:
		return unchecked
	case listed == corev3.HealthStatus_DEGRADED:
		return listedDegraded
	}
	return serving
}

// noteCheckFailure lets any goroutine read why the host's checks fail.
func (h *Host) noteCheckFailure() {
	if reason := h.check.Reason; reason != "" {
		h.usage().checkFailure.Store(&reason)
	}
}

// Condition says whether the host takes traffic, and if not, whether it is at fault.
func (h *Host) Condition() Condition {
	switch h.standing() {
	case serving, listedDegraded:
		return Serving
	case listedDraining, removed:
		return Draining
	default:
		return Failed
	}
}

// Reason says, for an operator, why the host takes no traffic outside panic. It is empty for one that serves.
func (h *Host) Reason() string {
	switch h.standing() {
	case listedDraining:
		return "its endpoint is listed as draining"
	case removed:
		return "it has left the cluster"
	case listedUnhealthy:
		return "its endpoint is listed as unhealthy"
	case unchecked:
		return "it awaits its first health check"
	case failedCheck:
		if failure := h.usage().checkFailure.Load(); failure != nil {
			return "it fails its health check: " + *failure
		}
		return "it fails its health check"
	case ejected:
		return "outlier detection ejected it for " + h.usage().outlier.Cause().String()
	default:
		return ""
	}
}
