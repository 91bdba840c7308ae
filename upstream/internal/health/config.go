// Package health schedules active health checks, and applies their thresholds.
//
// The state of each host belongs to the control loop. Goroutines exist only while a check is under way, and a connection
// that is kept between checks has no reader.
package health

import (
	"math"
	"math/rand/v2"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/extension"
)

// The type URLs of the checks that have fields of their own in a HealthCheck.
const (
	HTTP = checkURL + "HttpHealthCheck"
	TCP  = checkURL + "TcpHealthCheck"
	GRPC = checkURL + "GrpcHealthCheck"

	checkURL = "type.googleapis.com/envoy.config.core.v3.HealthCheck."
)

// BuildProbe builds a check of one type. The configuration is nil unless it is a custom_health_check.
type BuildProbe func(typeURL string, typed *anypb.Any, r config.Report) extension.Probe

// Config is a parsed health check.
type Config struct {
	probe    extension.Probe
	reuse    bool
	alpn     []string
	criteria *structpb.Struct
	events   *eventLog // nil if there is none

	healthyThreshold, unhealthyThreshold uint32

	timeout                       time.Duration
	interval, healthyEdge         time.Duration
	unhealthy, unhealthyEdge      time.Duration
	noTraffic, noTrafficHealthy   time.Duration
	initialJitter, intervalJitter time.Duration
	jitterPercent                 uint32
}

// Parse reads a cluster's health_checks, which have been validated. It returns nil if there is none. The report stands
// at the cluster.
func Parse(checks []*corev3.HealthCheck, build BuildProbe, r config.Report) *Config {
	if len(checks) == 0 {
		return nil
	}
	if len(checks) > 1 {
		r.Unsupported("health_checks", "more than one health check")
	}
	m, r := checks[0], r.Index("health_checks", 0)
	c := &Config{
		reuse:              m.GetReuseConnection() == nil || m.GetReuseConnection().GetValue(),
		alpn:               tlsconf.ALPN(m.GetTlsOptions().GetAlpnProtocols(), r.At("tls_options")),
		criteria:           m.GetTransportSocketMatchCriteria(),
		healthyThreshold:   m.GetHealthyThreshold().GetValue(),
		unhealthyThreshold: m.GetUnhealthyThreshold().GetValue(),
		timeout:            r.Duration("timeout", m.GetTimeout(), 0),
		interval:           r.Duration("interval", m.GetInterval(), 0),
		noTraffic:          r.Duration("no_traffic_interval", m.GetNoTrafficInterval(), time.Minute),
		initialJitter:      r.Duration("initial_jitter", m.GetInitialJitter(), 0),
		intervalJitter:     r.Duration("interval_jitter", m.GetIntervalJitter(), 0),
		jitterPercent:      m.GetIntervalJitterPercent(),
	}
	c.events = parseEventLog(m, r)
	c.healthyEdge = r.Duration("healthy_edge_interval", m.GetHealthyEdgeInterval(), c.interval)
	c.unhealthy = r.Duration("unhealthy_interval", m.GetUnhealthyInterval(), c.interval)
	c.unhealthyEdge = r.Duration("unhealthy_edge_interval", m.GetUnhealthyEdgeInterval(), c.unhealthy)
	c.noTrafficHealthy = r.Duration("no_traffic_healthy_interval", m.GetNoTrafficHealthyInterval(), c.noTraffic)

	switch custom := m.GetCustomHealthCheck().GetTypedConfig(); {
	case m.GetHttpHealthCheck() != nil:
		c.probe = build(HTTP, nil, r)
	case m.GetTcpHealthCheck() != nil:
		c.probe = build(TCP, nil, r)
	case m.GetGrpcHealthCheck() != nil:
		c.probe = build(GRPC, nil, r)
	case custom != nil:
		c.probe = build(config.TypeURL(custom), custom, r.At("custom_health_check.typed_config"))
	default:
		r.Unsupported("custom_health_check", "a health check without a typed_config")
	}
	if c.probe.Check == nil && r.Err() == nil {
		r.Invalid("", "the checker has no Check")
	}
	return c
}

// FirstResultWithin is the longest that a host's first check can take.
func (c *Config) FirstResultWithin() time.Duration { return add(c.initialJitter, c.timeout) }

// MatchCriteria selects the transport socket for checks; nil means the host's own.
func (c *Config) MatchCriteria() *structpb.Struct { return c.criteria }

// pause returns the time from a result to the next check. An edge is a result that has not changed the host's state yet.
func (c *Config) pause(traffic, passed, edge bool) time.Duration {
	var base time.Duration
	switch {
	case !traffic && passed && !edge:
		base = c.noTrafficHealthy
	case !traffic:
		base = c.noTraffic
	case passed && edge:
		base = c.healthyEdge
	case passed:
		base = c.interval
	case edge:
		base = c.unhealthyEdge
	default:
		base = c.unhealthy
	}
	share := time.Duration(min(float64(base)*float64(c.jitterPercent)/100, math.MaxInt64/2))
	return max(add(add(base, below(share)), below(c.intervalJitter)), time.Millisecond)
}

func below(d time.Duration) time.Duration {
	if d <= 0 {
		return 0
	}
	return rand.N(d)
}

// add adds durations that are not negative, without overflow.
func add(a, b time.Duration) time.Duration { return a + min(b, math.MaxInt64-a) }
