// Package health runs Envoy's active health checks: HTTP, TCP and gRPC.
//
// The state of each host belongs to the control loop. A goroutine exists only while a check is under way: a connection
// that is kept between checks has no reader, so the package speaks HTTP itself instead of using net/http's client.
package health

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

const (
	maxSendBytes     = 16 << 10 // one HTTP/2 frame
	maxResponseBytes = 1 << 20  // searched for the expected blocks
)

// Config is a parsed health check.
type Config struct {
	prober   prober
	reuse    bool
	alpn     []string
	criteria *structpb.Struct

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
func Parse(checks []*corev3.HealthCheck, r config.Report) *Config {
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
		timeout:            m.GetTimeout().AsDuration(),
		interval:           m.GetInterval().AsDuration(),
		noTraffic:          cmp.Or(m.GetNoTrafficInterval().AsDuration(), time.Minute),
		initialJitter:      max(m.GetInitialJitter().AsDuration(), 0),
		intervalJitter:     max(m.GetIntervalJitter().AsDuration(), 0),
		jitterPercent:      m.GetIntervalJitterPercent(),
	}
	c.healthyEdge = cmp.Or(m.GetHealthyEdgeInterval().AsDuration(), c.interval)
	c.unhealthy = cmp.Or(m.GetUnhealthyInterval().AsDuration(), c.interval)
	c.unhealthyEdge = cmp.Or(m.GetUnhealthyEdgeInterval().AsDuration(), c.unhealthy)
	c.noTrafficHealthy = cmp.Or(m.GetNoTrafficHealthyInterval().AsDuration(), c.noTraffic)

	switch {
	case m.GetHttpHealthCheck() != nil:
		c.prober = newHTTPProber(m.GetHttpHealthCheck(), r.At("http_health_check"))
	case m.GetTcpHealthCheck() != nil:
		c.prober = newTCPProber(m.GetTcpHealthCheck(), r.At("tcp_health_check"))
	case m.GetGrpcHealthCheck() != nil:
		c.prober = newGRPCProber(m.GetGrpcHealthCheck(), r.At("grpc_health_check"))
	case m.GetCustomHealthCheck() == nil: // the support table rejects a custom one
		r.Invalid("", "an HTTP, TCP or gRPC check is required")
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

func parsePayload(m *corev3.HealthCheck_Payload, r config.Report) []byte {
	if m.GetText() == "" {
		return m.GetBinary()
	}
	data, err := hex.DecodeString(m.GetText())
	if err != nil {
		r.Invalid("text", "not hexadecimal")
	}
	return data
}

func parseSend(m *corev3.HealthCheck_Payload, r config.Report) []byte {
	data := parsePayload(m, r.At("send"))
	if len(data) > maxSendBytes {
		r.Invalid("send", "%d bytes exceed the limit of %d", len(data), maxSendBytes)
	}
	return data
}

// blocks must occur in a response in this order, with anything between them.
type blocks [][]byte

func parseReceive(list []*corev3.HealthCheck_Payload, room int, r config.Report) (b blocks) {
	size := 0
	for i, m := range list {
		b = append(b, parsePayload(m, r.Index("receive", i)))
		size += len(b[i])
	}
	if size > room {
		r.Invalid("receive", "%d bytes do not fit in the response buffer of %d", size, room)
	}
	return b
}

// consume returns the blocks that are still missing after data, and the end of data in which the next may have begun.
func (b blocks) consume(data []byte) (missing blocks, tail []byte) {
	for ; len(b) > 0; b = b[1:] {
		_, after, found := bytes.Cut(data, b[0])
		if !found {
			return b, data[max(0, len(data)-len(b[0])+1):]
		}
		data = after
	}
	return nil, nil
}
