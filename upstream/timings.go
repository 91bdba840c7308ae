package upstream

import (
	"crypto/tls"
	"net"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/stats"
)

// timings is a cluster's histograms, in milliseconds.
type timings struct{ request, connect, connection stats.Histogram }

func timingNames() []string {
	return []string{"upstream_rq_time", "upstream_cx_connect_ms", "upstream_cx_length_ms"}
}

// list is in the order of timingNames.
func (t *timings) list() []*stats.Histogram {
	return []*stats.Histogram{&t.request, &t.connect, &t.connection}
}

func (t *timings) connectionEnded(lasted time.Duration) { t.connection.Record(milliseconds(lasted)) }

func milliseconds(d time.Duration) uint64 { return uint64(max(0, d.Milliseconds())) }

// scope holds the statistics that a cluster name gets only when they first have something to count.
func (c *counters) scope(m *Manager) *stats.Scope {
	return ensure(&c.declared, m.options.Stats.NewScope)
}

// countHandshake takes the result of a TLS handshake that nobody gave up.
func (v *Version) countHandshake(conn net.Conn, err error) {
	s := tlsconf.Stats{Scope: v.counters().scope(v.manager), Prefix: "cluster.{envoy_cluster_name}.ssl.", Owner: v.statName}
	if secure, ok := conn.(*tls.Conn); ok {
		s.Scope.Counter(s.Prefix+"handshake", s.Owner).Add(1)
		s.Succeeded(new(secure.ConnectionState()))
		return
	}
	s.Scope.Counter(s.Prefix+"connection_error", s.Owner).Add(1)
	s.Failed(err)
}
