package router

import (
	"strconv"
	"sync/atomic"

	"github.com/hearth/hearth/lds"
)

type counters struct {
	requests, completed, routed, noRoute, noCluster, redirects, direct *atomic.Uint64
	sentResets, receivedResets, badPaths, redirectedPaths              *atomic.Uint64
	idleTimeouts, requestTimeouts, durationTimeouts, headerTimeouts    *atomic.Uint64
	overloaded, abandonedMirrors                                       *atomic.Uint64
	byClass                                                            [6]*atomic.Uint64 // by a status's first digit
	active                                                             *atomic.Int64
}

func newCounters(fc *lds.FilterContext, prefix string) counters {
	counter := func(name string) *atomic.Uint64 { return fc.Counter("http", prefix, name) }
	c := counters{
		requests: counter("downstream_rq_total"), completed: counter("downstream_rq_completed"), routed: counter("rq_total"),
		noRoute: counter("no_route"), noCluster: counter("no_cluster"), redirects: counter("rq_redirect"), direct: counter("rq_direct_response"),
		sentResets: counter("downstream_rq_tx_reset"), receivedResets: counter("downstream_rq_rx_reset"),
		badPaths: counter("downstream_rq_failed_path_normalization"), redirectedPaths: counter("downstream_rq_redirected_with_normalized_path"),
		idleTimeouts: counter("downstream_rq_idle_timeout"), requestTimeouts: counter("downstream_rq_timeout"),
		durationTimeouts: counter("downstream_rq_max_duration_reached"), headerTimeouts: counter("downstream_rq_header_timeout"),
		overloaded: counter("downstream_rq_overload_close"), active: fc.Gauge("http", prefix, "downstream_rq_active"),
		abandonedMirrors: counter("rq_mirror_abandoned"),
	}
	for class := 1; class < len(c.byClass); class++ {
		c.byClass[class] = counter("downstream_rq_" + strconv.Itoa(class) + "xx")
	}
	return c
}
