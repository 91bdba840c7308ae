package upstream

import (
	"context"
	"net"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/health"
)

// checks joins a set of hosts to its active health checks.
type checks struct {
	config   *health.Config
	criteria assignment.Metadata // if set, it picks the transport socket in place of a host's metadata

	// The loop owns the rest.
	checker *health.Checker    // nil until checks start
	awaited map[*Host]struct{} // the hosts without a first result, while somebody waits
	done    func()
}

// hostCheck is a host's standing with its checks. A new host starts as failed.
type hostCheck struct {
	health.Result
	session  *health.Session // nil until checks start
	since    time.Time       // when it last became healthy, which starts slow start again
	pending  bool            // there is no result yet under these settings
	judged   bool            // there is one, under these or earlier settings
	borrowed bool            // the serving version checks it, for now
	leaving  bool            // it is no longer listed, but is kept until it fails a check
}

func newChecks(cfg *health.Config, r config.Report) *checks {
	criteria, err := assignment.SocketMatchOf(cfg.MatchCriteria())
	r.Fail("health_checks[0].transport_socket_match_criteria", err)
	return &checks{config: cfg, criteria: criteria}
}

func (b *balanced) awaitChecks(done func()) {
	b.startChecks()
	awaited := map[*Host]struct{}{}
	for _, m := range b.members() {
		if c := m.Host.check; c != nil && c.pending {
			awaited[m.Host] = struct{}{}
		}
	}
	if len(awaited) == 0 {
		done()
		return
	}
	b.checks.awaited, b.checks.done = awaited, done
}

func (b *balanced) startChecks() {
	if b.checks == nil || b.checks.checker != nil {
		return
	}
	b.checks.checker = health.NewChecker(b.checks.config, health.Options{
		Loop: b.manager.loop, Cluster: b.name, Stats: &b.cluster.count().rarely().checks,
		HadTraffic: func() bool { return b.cluster.hadTraffic },
	})
	b.borrowResults()
	for _, m := range b.members() {
		if c := m.Host.check; c != nil && !c.borrowed {
			b.startCheck(m.Host)
		}
	}
}

// sameCheckTarget reports whether what is known about one endpoint's health holds for the other.
func sameCheckTarget(a, b *assignment.Endpoint) bool {
	return a.HealthCheck().Address == b.HealthCheck().Address && a.HealthCheck().Port == b.HealthCheck().Port
}

// relistCheck brings a host's check in line with its latest listing. The earlier one is nil for a new host.
func (b *balanced) relistCheck(h *Host, was *assignment.Endpoint, wasIn *assignment.Group) {
	if b.checks == nil {
		return
	}
	if h.check != nil {
		h.check.leaving = false
	}
	switch e := h.endpoint.Load(); {
	case e.HealthCheck().Disabled:
		b.stopCheck(h)
	case h.check == nil || !sameCheckTarget(e, was):
		b.stopCheck(h)
		h.check = &hostCheck{pending: true}
		if b.checks.awaited != nil {
			b.checks.awaited[h] = struct{}{}
		}
		b.startCheck(h)
	case h.check.session == nil:
	case e.Address != was.Address, e.Hostname() != was.Hostname(), e.HealthCheck().Hostname != was.HealthCheck().Hostname,
		b.checkSocket(e, h.group.Load()) != b.checkSocket(was, wasIn),
		!b.sameWay(b.checkSocket(was, wasIn), h, was, wasIn):
		h.check.session.Reconnect()
	}
}

func (b *balanced) checkSocket(e *assignment.Endpoint, g *assignment.Group) *tlsconf.Upstream {
	if !b.checks.criteria.IsZero() {
		return b.connector.socketFor(b.checks.criteria, assignment.Metadata{})
	}
	return b.connector.socketFor(e.Metadata, g.Metadata)
}

// startCheck does nothing for a host that has a session or needs none.
func (b *balanced) startCheck(h *Host) {
	c := h.check
	if c == nil || c.session != nil || b.checks.checker == nil {
		return
	}
	target := b.checkTarget(h)
	if c.judged {
		target.Known = &c.Result
	}
	c.session, c.borrowed = b.checks.checker.Start(target), false
}

func (b *balanced) checkTarget(h *Host) health.Target {
	return health.Target{
		Locate: func() (net.Addr, string, health.Dial) {
			e, g := h.endpoint.Load(), h.group.Load()
			to, socket := e.CheckAddress(), b.checkSocket(e, g)
			return &to, e.HealthCheck().Hostname, func(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
				return route{b.Version, e, g}.connect(ctx, to, socket, peer)
			}
		},
		OnResult: func(r health.Result) { b.checked(h, r) },
		OnEvent:  func(e *health.Event) { b.logCheck(h, e) },
	}
}

func (b *balanced) stopCheck(h *Host) {
	if h.check == nil {
		return
	}
	if h.check.session != nil {
		h.check.session.Stop()
	}
	h.check = nil
	b.stopAwaiting(h)
}

// checked takes the result of one check.
func (b *balanced) checked(h *Host, r health.Result) {
	was := *h.check
	h.check.Result, h.check.pending, h.check.judged = r, false, true
	switch {
	case r.Healthy && !was.Healthy:
		h.check.since = time.Now()
	case was.Healthy && !r.Healthy:
		b.hostFailed(h)
	}
	if r.Degraded != was.Degraded {
		b.manager.options.Logger.Info("a health check changed whether a host is degraded", "cluster", b.name, "host", h.Addr().String(), "degraded", r.Degraded)
	}
	if r.Passed && r.Healthy && h.ejected() && b.ejections.config.CheckReturns {
		b.endEjection(h)
	}
	if was.pending || r.Healthy != was.Healthy || r.Degraded != was.Degraded || r.Excluded != was.Excluded {
		b.healthChanged()
	}
	h.noteCheckFailure()
	b.stopAwaiting(h)
}

// stopAwaiting ends the wait for one host. The wait as a whole ends only between batches, when no update is half done.
func (b *balanced) stopAwaiting(h *Host) {
	c := b.checks
	if _, awaited := c.awaited[h]; !awaited {
		return
	}
	delete(c.awaited, h)
	if len(c.awaited) > 0 {
		return
	}
	b.manager.loop.At(loop.Publish, func() {
		if done := c.done; done != nil && len(c.awaited) == 0 && !b.ended {
			c.awaited, c.done = nil, nil
			b.flush()
			done()
		}
	})
}

// failAtOnce acts on a response in which the host asks to be taken out. Call it on any goroutine.
func (v *Version) failAtOnce(h *Host) {
	if b := v.balanced(); b == nil || b.checks == nil {
		return
	}
	v.manager.loop.Post(func() {
		if c := h.check; c != nil && c.session != nil && !c.Excluded {
			c.session.Fail()
		}
	})
}
