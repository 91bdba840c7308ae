package hcm

import (
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/stats"
)

type counters struct {
	connections, secure, upgrades tally
	http1, http2                  versionCounters

	destroyed, protocolErrors                       *atomic.Uint64
	idleTimeouts, maxDurations, maxRequests, drains *atomic.Uint64
	received, sent                                  *atomic.Uint64 // bytes, inside any TLS

	requestTime, connectionTime *stats.Histogram // in milliseconds
}

type versionCounters struct {
	connections tally
	requests    *atomic.Uint64
}

// tally counts things that begin and end.
type tally struct {
	total  *atomic.Uint64
	active *atomic.Int64
}

func (t tally) begin() {
	t.total.Add(1)
	t.active.Add(1)
}

func (t tally) end() { t.active.Add(-1) }

// transferred is a codec's meter.
func (c *counters) transferred(read, written int) {
	if read > 0 {
		c.received.Add(uint64(read))
	}
	if written > 0 {
		c.sent.Add(uint64(written))
	}
}

func record(h *stats.Histogram, d time.Duration) { h.Record(uint64(max(d.Milliseconds(), 0))) }

func newCounters(fc *lds.FilterContext, prefix string) counters {
	counter := func(name string) *atomic.Uint64 { return fc.Counter("http", prefix, name) }
	histogram := func(name string) *stats.Histogram {
		return fc.Stats().Histogram("http.{envoy_http_conn_manager_prefix}."+name, prefix)
	}
	pair := func(name string) tally {
		return tally{counter(name + "_total"), fc.Gauge("http", prefix, name+"_active")}
	}
	return counters{
		connections: pair("downstream_cx"), secure: pair("downstream_cx_ssl"), upgrades: pair("downstream_cx_upgrades"),
		http1:     versionCounters{pair("downstream_cx_http1"), counter("downstream_rq_http1_total")},
		http2:     versionCounters{pair("downstream_cx_http2"), counter("downstream_rq_http2_total")},
		destroyed: counter("downstream_cx_destroy"), protocolErrors: counter("downstream_cx_protocol_error"),
		idleTimeouts: counter("downstream_cx_idle_timeout"), maxDurations: counter("downstream_cx_max_duration_reached"),
		maxRequests: counter("downstream_cx_max_requests_reached"), drains: counter("downstream_cx_drain_close"),
		received: counter("downstream_cx_rx_bytes_total"), sent: counter("downstream_cx_tx_bytes_total"),
		requestTime: histogram("downstream_rq_time"), connectionTime: histogram("downstream_cx_length_ms"),
	}
}
