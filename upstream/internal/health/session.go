package health

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/upstream/extension"
)

// Stats holds the statistics of one cluster's checks.
type Stats struct {
	attempt, success, failure, passiveFailure, networkFailure, verifyCluster, healthy, degraded atomic.Int64
}

// Columns names the values of [Stats.AppendValues].
func Columns() []stats.Column {
	return []stats.Column{
		{Name: "health_check.attempt"},
		{Name: "health_check.success"},
		{Name: "health_check.failure"},
		{Name: "health_check.passive_failure"},
		{Name: "health_check.network_failure"},
		{Name: "health_check.verify_cluster"},
		{Name: "health_check.healthy", Kind: stats.Gauge},
		{Name: "health_check.degraded", Kind: stats.Gauge},
	}
}

// AppendValues appends the current values.
func (s *Stats) AppendValues(values []uint64) []uint64 {
	for _, n := range []*atomic.Int64{&s.attempt, &s.success, &s.failure, &s.passiveFailure, &s.networkFailure, &s.verifyCluster, &s.healthy, &s.degraded} {
		values = append(values, uint64(n.Load()))
	}
	return values
}

// Options ties a checker to its cluster.
type Options struct {
	Loop       *loop.Loop
	Cluster    string // the default authority of requests
	Stats      *Stats
	HadTraffic func() bool // whether the cluster has ever made a connection; called on the loop
}

// Checker checks the hosts of one cluster. Its methods and those of its sessions are called on the loop.
type Checker struct {
	config *Config
	Options
	dormant map[*Session]struct{} // waiting for a no-traffic interval
}

// NewChecker returns a checker without hosts.
func NewChecker(config *Config, options Options) *Checker {
	return &Checker{config: config, Options: options, dormant: map[*Session]struct{}{}}
}

// Dial connects and shakes hands. It runs off the loop, and must return when its context ends.
type Dial func(context.Context, tlsconf.Peer) (net.Conn, error)

// Target is a host to check.
type Target struct {
	// Locate runs on the loop before each check. It gives the address, the hostname for requests, and the way there.
	Locate func() (net.Addr, string, Dial)
	// Known, if set, is the state to start from.
	Known *Result
	// OnResult runs on the loop after every check, until the session stops.
	OnResult func(Result)
	// OnEvent runs on the loop for each entry of [Config.EventLogs], which it completes with the time, cluster and host.
	OnEvent func(*Event)
}

// Result is a host's state after a check.
type Result struct {
	Healthy  bool
	Degraded bool
	Excluded bool   // the host asked to be failed at once
	TimedOut bool   // it is unhealthy, and its last failure was a timeout
	Passed   bool   // this check passed, whatever the thresholds make of that
	Reason   string // why it is unhealthy
}

// Session is the checking of one host.
type Session struct {
	checker *Checker
	target  Target
	state   Result
	streak  uint32 // results in a row that speak against the state
	judged  bool   // there has been a result
	stopped bool
	moved   bool // the check under way must not keep its connection

	timer  *loop.Timer
	cancel context.CancelFunc // set while a check runs
	link   *extension.Link    // kept between checks
	last   *attempt           // set while its probe has not returned
}

// Start begins to check a host. The session must be stopped.
func (c *Checker) Start(target Target) *Session {
	s := &Session{checker: c, target: target}
	if target.Known != nil {
		s.judged = true
		s.setState(*target.Known)
	}
	s.timer = c.Loop.AfterFunc(below(c.config.initialJitter), s.check)
	return s
}

// TrafficStarted moves the hosts that wait for a no-traffic interval to the ordinary ones.
func (c *Checker) TrafficStarted() {
	for s := range c.dormant {
		s.timer.Stop()
		s.schedule(true)
	}
}

// Adopt takes over a session from another checker of the same settings and statistics. Its state, its time and any check
// under way stay.
func (c *Checker) Adopt(s *Session, target Target) {
	if _, dormant := s.checker.dormant[s]; dormant {
		delete(s.checker.dormant, s)
		c.dormant[s] = struct{}{}
	}
	s.checker, s.target = c, target
}

// Stop ends the checks and closes their connection. It may be called again.
func (s *Session) Stop() {
	s.stopped = true
	s.timer.Stop()
	delete(s.checker.dormant, s)
	if s.cancel != nil {
		s.cancel()
	}
	s.checker.dropLink(s.link)
	s.link = nil
	s.setState(Result{})
}

// Reconnect makes the next check dial again, because the host's address has changed. Its time and the state stay.
func (s *Session) Reconnect() {
	s.checker.dropLink(s.link)
	s.link, s.moved = nil, true
}

// Fail fails and excludes the host at once, because a response to ordinary traffic asked for that. It calls OnResult.
func (s *Session) Fail() {
	if !s.stopped {
		s.checker.Stats.passiveFailure.Add(1)
		s.record(outcome{Verdict: extension.Verdict{Failure: "the host sent x-envoy-immediate-health-check-fail", Excluded: true}, passive: true})
		s.target.OnResult(s.state)
	}
}

func (s *Session) check() {
	c := s.checker
	delete(c.dormant, s)
	c.Stats.attempt.Add(1)
	if s.stuck() { // or each interval would add a goroutine
		s.finish(outcome{err: errStuck, timedOut: true}, nil)
		return
	}
	addr, hostname, dial := s.target.Locate()
	a := &attempt{
		checker: c, dial: dial, target: extension.Target{Cluster: c.Cluster, Addr: addr, Hostname: hostname},
		link: s.link, ended: make(chan struct{}),
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.config.timeout)
	s.cancel, s.link, s.moved, s.last = cancel, nil, false, a
	started := c.Loop.Go(func(loopCtx context.Context) {
		defer cancel()
		defer context.AfterFunc(loopCtx, cancel)()
		result, next := a.run(ctx)
		if !c.Loop.Post(func() { s.finish(result, next) }) {
			closeLink(next)
		}
	})
	if !started {
		cancel()
		c.dropLink(a.link)
	}
}

// stuck reports whether the last probe has still not returned.
func (s *Session) stuck() bool {
	if s.last == nil {
		return false
	}
	select {
	case <-s.last.ended:
		return false
	default:
		return true
	}
}

func (s *Session) finish(o outcome, next *extension.Link) {
	if s.stopped {
		s.checker.dropLink(next)
		return
	}
	s.cancel, s.link = nil, next
	if s.moved {
		s.Reconnect()
	}
	if !s.stuck() {
		s.last = nil
	}
	c := s.checker
	if o.ours() {
		s.timer = c.Loop.AfterFunc(min(c.config.interval, time.Second), s.check)
		return
	}
	s.record(o)
	s.schedule(c.HadTraffic())
	s.target.OnResult(s.state)
}

func (s *Session) schedule(traffic bool) {
	c := s.checker
	if traffic {
		delete(c.dormant, s)
	} else {
		c.dormant[s] = struct{}{}
	}
	s.timer = c.Loop.AfterFunc(c.config.pause(traffic, s.state.Passed, s.state.Passed != s.state.Healthy), s.check)
}

// record applies the thresholds.
func (s *Session) record(o outcome) {
	config, counts, next := s.checker.config, s.checker.Stats, s.state
	next.Passed = o.passed()
	s.streak++
	if next.Passed == next.Healthy {
		s.streak = 0
	}
	if o.VerifiedCluster {
		counts.verifyCluster.Add(1)
	}
	if next.Passed {
		counts.success.Add(1)
		next.Degraded = o.Degraded
		if !s.judged || s.streak >= config.healthyThreshold {
			next.Healthy, next.Excluded, next.TimedOut, next.Reason = true, false, false, ""
		}
	} else {
		counts.failure.Add(1)
		if o.err != nil {
			counts.networkFailure.Add(1)
		}
		if o.err == nil && !o.Retriable || s.streak >= config.unhealthyThreshold {
			next.Healthy = false
		}
		if !next.Healthy {
			next.TimedOut, next.Excluded, next.Reason = o.timedOut, next.Excluded || o.Excluded, o.reason()
		}
	}
	if next.Healthy != s.state.Healthy {
		s.streak = 0
	}
	s.announce(o, next)
	s.judged = true
	s.setState(next)
}

func (s *Session) setState(next Result) {
	move := func(gauge *atomic.Int64, was, is bool) {
		if is && !was {
			gauge.Add(1)
		} else if was && !is {
			gauge.Add(-1)
		}
	}
	move(&s.checker.Stats.healthy, s.state.Healthy, next.Healthy)
	move(&s.checker.Stats.degraded, s.state.Degraded, next.Degraded)
	s.state = next
}
