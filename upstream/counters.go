package upstream

import (
	"cmp"
	"sync/atomic"

	"github.com/hearth/hearth/internal/stats"
	declared "github.com/hearth/hearth/stats"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// updateCounts is the few statistics that even an idle cluster has.
type updateCounts struct{ membership, empty, noRebuild uint32 }

// counters is the statistics of one cluster name, and what its circuit breakers have admitted. They outlive its versions.
type counters struct {
	own         [ownStats]atomic.Int64
	pool        pool.Stats
	breakers    [routingPriorities]breaker
	picks       atomic.Int64 // not yet ended; kept only for a policy that uses them
	dialled     atomic.Int64 // the active requests that are connections from Dial
	faultLogged atomic.Bool  // of an extension
	timings     timings
	declared    atomic.Pointer[declared.Scope]
	queue       hostQueue
	overflowed  atomic.Uint64                         // refusals by any circuit breaker, for load reports
	statuses    [5]atomic.Pointer[[100]atomic.Uint64] // responses by class, from 1xx, and the last two digits

	// The loop owns the rest.
	retiredDones uint64        // picks that ended with Done, on hosts that have left
	rare         *rareCounters // nil until one is needed
}

// rareCounters is those that many clusters never need.
type rareCounters struct {
	outliers outlier.Stats
	checks   health.Stats
	watches  struct{ attempts, successes, failures uint64 }
	balanced []uint64 // the counts of closed versions' balancers, by lb.Columns
}

// rarely is for the loop.
func (c *counters) rarely() *rareCounters {
	if c.rare == nil {
		c.rare = new(rareCounters)
	}
	return c.rare
}

func (c *Cluster) count() *counters { return ensure(&c.counters, zero[counters]) }

// counters is [Cluster.count] for the data path. A pick that outlasts its name stays with the counters that it began on.
func (v *Version) counters() *counters {
	if c := v.counted.Load(); c != nil {
		return c
	}
	return ensure(&v.counted, func() *counters {
		c := v.cluster.count()
		v.cluster.mu.Lock()
		defer v.cluster.mu.Unlock()
		c.setLimits(cmp.Or(v.cluster.serving.Load(), v).limits)
		return c
	})
}

// The indexes of counters.own.
const (
	rqTotal = iota
	rqActive
	rqCompleted
	rqTimeout
	rqPerTryTimeout
	rqDropOverload
	rqRetry
	rqRetrySuccess
	rqRetryOverflow
	rqRetryLimitExceeded
	cxNoneHealthy
	originalDstHostInvalid
	ownStats
)

func ownColumns() []stats.Column {
	return []stats.Column{
		rqTotal:                {Name: "upstream_rq_total"},
		rqActive:               {Name: "upstream_rq_active", Kind: stats.Gauge},
		rqCompleted:            {Name: "upstream_rq_completed"},
		rqTimeout:              {Name: "upstream_rq_timeout"},
		rqPerTryTimeout:        {Name: "upstream_rq_per_try_timeout"},
		rqDropOverload:         {Name: "upstream_rq_drop_overload"},
		rqRetry:                {Name: "upstream_rq_retry"},
		rqRetrySuccess:         {Name: "upstream_rq_retry_success"},
		rqRetryOverflow:        {Name: "upstream_rq_retry_overflow"},
		rqRetryLimitExceeded:   {Name: "upstream_rq_retry_limit_exceeded"},
		cxNoneHealthy:          {Name: "upstream_cx_none_healthy"},
		originalDstHostInvalid: {Name: "original_dst_host_invalid"},
	}
}

func (c *counters) countStatus(status int) {
	c.own[rqCompleted].Add(1)
	if class := status/100 - 1; class >= 0 && class < len(c.statuses) {
		ensure(&c.statuses[class], zero[[100]atomic.Uint64])[status%100].Add(1)
	}
}

// keepBalancerCounts saves the counters of a closing version's balancer for its successors.
func (b *balanced) keepBalancerCounts() {
	values := b.balancer.Stats()
	if values == nil {
		return
	}
	c := b.cluster.count().rarely()
	if c.balanced == nil {
		c.balanced = make([]uint64, len(values))
	}
	for i, column := range lb.Columns() {
		if column.Kind == stats.Counter {
			c.balanced[i] += values[i]
		}
	}
}

// hostCounts is the requests of one host, however they were sent.
type hostCounts struct{ total, succeeded, failed, timedOut uint64 }

// counts is for the loop.
func (h *Host) counts() hostCounts {
	dones := h.dones()
	u := h.used.Load()
	if u == nil {
		return hostCounts{total: dones, succeeded: dones}
	}
	// A Done counts as unsuccessful just before it counts at all, which must not make a counter step back.
	u.succeededShown = max(u.succeededShown, dones-min(dones, u.unsuccessful.Load())+u.succeeded.Load())
	return hostCounts{dones + u.issued.Load(), u.succeededShown, u.failed.Load(), u.timedOut.Load()}
}
