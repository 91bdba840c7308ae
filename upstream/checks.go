package upstream

import (
	"context"
	"net"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/internal/health"
)

// checks joins a version to its active health checks.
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
	session *health.Session // nil until checks start
	since   time.Time       // when it last became healthy, which starts slow start again
	pending bool            // there is no result yet
}

func newChecks(cfg *health.Config, r config.Report) *checks {
	c := &checks{config: cfg}
	if criteria := cfg.MatchCriteria(); criteria != nil {
		var err error
		c.criteria, err = assignment.MetadataOf(&corev3.Metadata{
			FilterMetadata: map[string]*structpb.Struct{assignment.TransportSocketNamespace: criteria},
		})
		r.Fail("health_checks[0].transport_socket_match_criteria", err)
	}
	return c
}

// CheckTimeout is how long first results can take, or 0 if the cluster has no active checks.
func (v *Version) CheckTimeout() time.Duration {
	if v.checks == nil {
		return 0
	}
	return v.checks.config.FirstResultWithin()
}

// Check starts active checks, and calls done once every checked host has had a result or has left. Hosts that arrive
// meanwhile are awaited too. With nothing to await, done is called before Check returns.
func (v *Version) Check(done func()) {
	if !v.open() {
		return
	}
	v.startChecks()
	awaited := map[*Host]struct{}{}
	if v.checks != nil {
		for _, m := range v.members() {
			if c := m.Host.check; c != nil && c.pending {
				awaited[m.Host] = struct{}{}
			}
		}
	}
	if len(awaited) == 0 {
		done()
		return
	}
	v.checks.awaited, v.checks.done = awaited, done
}

func (v *Version) startChecks() {
	if v.checks == nil || v.checks.checker != nil {
		return
	}
	v.checks.checker = health.NewChecker(v.checks.config, health.Options{
		Loop: v.manager.loop, Cluster: v.name, Stats: &v.cluster.count().checks,
		HadTraffic: func() bool { return v.cluster.hadTraffic },
	})
	for _, m := range v.members() {
		v.startCheck(m.Host)
	}
}

// relistCheck brings a host's check in line with its latest listing. The earlier one is nil for a new host.
func (v *Version) relistCheck(h *Host, was *assignment.Endpoint, wasIn *assignment.Group) {
	e := h.endpoint.Load()
	is := e.HealthCheck()
	switch {
	case is.Disabled:
		v.stopCheck(h)
	case h.check == nil || is.Address != was.HealthCheck().Address || is.Port != was.HealthCheck().Port:
		v.stopCheck(h) // what is known is about another target
		h.check = &hostCheck{pending: true}
		if v.checks.awaited != nil {
			v.checks.awaited[h] = struct{}{}
		}
		v.startCheck(h)
	case h.check.session == nil:
	case is.Hostname != was.HealthCheck().Hostname || v.checkSocket(e, h.group.Load()) != v.checkSocket(was, wasIn):
		h.check.session.Stop() // its connection leads to the right host, but in the wrong way
		v.startCheck(h)
	case e.Address != was.Address: // under LOGICAL_DNS, as often as each look-up
		h.check.session.Reconnect()
	}
}

func (v *Version) checkSocket(e *assignment.Endpoint, g *assignment.Group) *tlsconf.Upstream {
	if !v.checks.criteria.IsZero() {
		return v.connector.socketFor(v.checks.criteria, assignment.Metadata{})
	}
	return v.connector.socketFor(e.Metadata, g.Metadata)
}

func (v *Version) startCheck(h *Host) {
	if h.check == nil || v.checks.checker == nil {
		return
	}
	h.check.session = v.checks.checker.Start(health.Target{
		Dial: func(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
			e := h.endpoint.Load()
			peer.Hostname = e.Hostname()
			return v.connect(ctx, e.CheckAddress(), v.checkSocket(e, h.group.Load()), peer)
		},
		Hostname: h.endpoint.Load().HealthCheck().Hostname,
		Healthy:  h.check.Healthy,
		OnResult: func(r health.Result) { v.checked(h, r) },
	})
}

func (v *Version) stopCheck(h *Host) {
	if h.check == nil {
		return
	}
	if h.check.session != nil {
		h.check.session.Stop()
	}
	h.check = nil
	v.stopAwaiting(h)
}

// checked takes the result of one check.
func (v *Version) checked(h *Host, r health.Result) {
	was := *h.check
	h.check.Result, h.check.pending = r, false
	switch {
	case r.Healthy && !was.Healthy:
		h.check.since = time.Now()
	case was.Healthy && !r.Healthy:
		v.shun(h)
	}
	returned := r.Passed && r.Healthy && v.ejections != nil && v.ejections.config.CheckReturns && v.readmit(h)
	if returned || was.pending || r.Healthy != was.Healthy || r.Degraded != was.Degraded || r.Excluded != was.Excluded {
		v.healthChanged()
	}
	v.stopAwaiting(h)
}

// stopAwaiting ends the wait for one host. The wait as a whole ends only between batches, when no update is half done.
func (v *Version) stopAwaiting(h *Host) {
	c := v.checks
	if _, awaited := c.awaited[h]; !awaited {
		return
	}
	if delete(c.awaited, h); len(c.awaited) > 0 {
		return
	}
	v.manager.loop.Defer(func() {
		if done := c.done; done != nil && len(c.awaited) == 0 && !v.closed {
			c.awaited, c.done = nil, nil
			v.flush()
			done()
		}
	})
}

// failAtOnce acts on a response in which the host asks to be taken out. Call it on any goroutine.
func (v *Version) failAtOnce(h *Host) {
	v.manager.loop.Post(func() {
		if c := h.check; c != nil && c.session != nil && !c.Excluded {
			c.session.Fail()
		}
	})
}
