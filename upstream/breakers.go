package upstream

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// routingPriorities is the number of sets of circuit breakers: DEFAULT and HIGH.
const routingPriorities = 2

func (h *Hint) routingPriority() int {
	if h.HighPriority {
		return 1
	}
	return 0
}

// limits is the configuration of one set of circuit breakers.
type limits struct {
	connections, hostConnections, pending, requests uint32
	retries                                         uint32 // with a budget, its floor
	budgeted, trackRemaining                        bool
	budgetPercent                                   float64
	budgetInterval                                  time.Duration // 0 to count the active and pending requests
}

func parseLimits(c *clusterv3.CircuitBreakers, r config.Report) (all [routingPriorities]limits) {
	for i, t := range c.GetPerHostThresholds() {
		if t.GetMaxPendingRequests() != nil || t.GetMaxRequests() != nil || t.GetMaxRetries() != nil || t.GetRetryBudget() != nil {
			r.Index("per_host_thresholds", i).Invalid("", "only max_connections can be set for each host")
		}
	}
	for priority := range all {
		t := firstFor(c.GetThresholds(), priority)
		l := limits{
			connections:     config.Or(t.GetMaxConnections(), uint32(1024)),
			hostConnections: config.Or(firstFor(c.GetPerHostThresholds(), priority).GetMaxConnections(), uint32(math.MaxUint32)),
			pending:         config.Or(t.GetMaxPendingRequests(), uint32(1024)),
			requests:        config.Or(t.GetMaxRequests(), uint32(1024)),
			retries:         config.Or(t.GetMaxRetries(), uint32(3)),
			trackRemaining:  t.GetTrackRemaining(),
		}
		if budget := t.GetRetryBudget(); budget != nil {
			l.budgeted, l.budgetPercent, l.retries = true, 20, config.Or(budget.GetMinRetryConcurrency(), uint32(3))
			l.budgetInterval = r.At("thresholds").Duration("retry_budget.budget_interval", budget.GetBudgetInterval(), 0)
			if percent := budget.GetBudgetPercent(); percent != nil {
				l.budgetPercent = percent.GetValue()
			}
		}
		all[priority] = l
	}
	return all
}

func firstFor(list []*clusterv3.CircuitBreakers_Thresholds, priority int) *clusterv3.CircuitBreakers_Thresholds {
	for _, t := range list {
		if int(t.GetPriority()) == priority {
			return t
		}
	}
	return nil
}

// retryLimit is how many retries may be under way beside that many requests.
func (l *limits) retryLimit(requests int64) uint32 {
	if !l.budgeted {
		return l.retries
	}
	return max(uint32(l.budgetPercent/100*float64(requests)), l.retries)
}

// breaker is what one set of circuit breakers has admitted.
type breaker struct {
	pool.Limits
	retries atomic.Int64
	window  atomic.Pointer[budgetWindow] // nil without a budget_interval
}

// applyLimits sets the maxima of the name's circuit breakers to those of its serving version. What they have admitted goes
// on counting, whichever version it came through.
func (c *Cluster) applyLimits() {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, counted := c.serving.Load(), c.counters.Load()
	if v != nil && counted != nil {
		counted.setLimits(v.limits)
	}
}

func (c *counters) setLimits(all *[routingPriorities]limits) {
	for i, l := range all {
		b := &c.breakers[i]
		b.MaxConnections.Store(l.connections)
		b.MaxHostConnections.Store(l.hostConnections)
		b.MaxPending.Store(l.pending)
		b.MaxRequests.Store(l.requests)
	}
}

// openBreakers names the limits that a request would find reached. It makes no counters.
func (v *Version) openBreakers(h *Hint) (open []string) {
	l, now := v.limits[h.routingPriority()], new(breaker)
	if counted := v.cluster.counters.Load(); counted != nil {
		now = &counted.breakers[h.routingPriority()]
	}
	note := func(field string, used *atomic.Int64, limit uint32) {
		if used.Load() >= int64(limit) {
			open = append(open, fmt.Sprintf("%s (%d)", field, limit))
		}
	}
	note("max_connections", &now.Connections, l.connections)
	note("max_pending_requests", &now.Pending, l.pending)
	note("max_requests", &now.Requests, l.requests)
	return open
}

// Retry is an admitted retry.
type Retry struct {
	counters *counters
	priority int
}

// BeginRetry admits one retry against max_retries or the retry budget, or fails with [ErrOverflow].
func (c *Cluster) BeginRetry(h Hint) (Retry, error) {
	v := c.serving.Load()
	if v == nil {
		return Retry{}, c.refuse(ErrUnknownCluster)
	}
	u, priority := v.counters(), h.routingPriority()
	b := &u.breakers[priority]
	if !pool.Take(&b.retries, v.limits[priority].retryLimit(v.budgetedRequests(priority))) {
		u.own[rqRetryOverflow].Add(1)
		return Retry{}, c.refuse(ErrOverflow)
	}
	u.own[rqRetry].Add(1)
	return Retry{u, priority}, nil
}

// Done ends the retry, once its attempt has a result. The zero Retry does nothing.
func (r Retry) Done(succeeded bool) {
	if r.counters == nil {
		return
	}
	r.counters.breakers[r.priority].retries.Add(-1)
	if succeeded {
		r.counters.own[rqRetrySuccess].Add(1)
	}
}

// RetriesExhausted counts a request that would have been retried, had it any attempts left.
func (c *Cluster) RetriesExhausted() {
	if v := c.serving.Load(); v != nil {
		v.counters().own[rqRetryLimitExceeded].Add(1)
	}
}
