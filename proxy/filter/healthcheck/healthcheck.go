// Package healthcheck is Envoy's health_check filter, which answers the checks of a load balancer or another proxy.
package healthcheck

import (
	"net/http"
	"sync/atomic"
	"time"

	healthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/health_check/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

var fields = &config.Fields{Include: []*config.Fields{match.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.health_check.v3.HealthCheck", Works: "pass_through_mode headers cache_time cluster_min_healthy_percentages"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(healthv3.HealthCheck)), Fields: fields, KeepsNothing: true, Build: build}
}

type healthCheck struct {
	isCheck     match.Headers
	passThrough bool
	cacheTime   time.Duration
	required    []requirement
	unhealthy   func() bool
	cluster     string // the node's

	cached atomic.Pointer[result]
	checks filter.Slot[outcome]
	stats  counters
}

// requirement is the share of a cluster's hosts that must be able to serve.
type requirement struct {
	cluster *upstream.Cluster
	percent int
}

// result is a host's answer to a check that was passed through.
type result struct {
	status   int
	degraded bool
	expires  time.Time
}

type outcome uint8

const (
	notACheck outcome = iota
	answered
	passedThrough
)

type counters struct{ total, failed, ok, cached, noCluster, emptyCluster, unhealthyCluster, degraded *atomic.Uint64 }

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(healthv3.HealthCheck)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	counter := func(name string) *atomic.Uint64 { return ctx.Counter("http", ctx.StatPrefix, "health_check."+name) }
	h := &healthCheck{
		isCheck: match.NewHeaders(cfg.GetHeaders(), r, "headers"), passThrough: cfg.GetPassThroughMode().GetValue(),
		cacheTime: r.Duration("cache_time", cfg.GetCacheTime(), 0), unhealthy: ctx.Unhealthy, cluster: ctx.Node().GetCluster(),
		stats: counters{
			total: counter("request_total"), failed: counter("failed"), ok: counter("ok"), cached: counter("cached_response"),
			noCluster: counter("failed_cluster_not_found"), emptyCluster: counter("failed_cluster_empty"),
			unhealthyCluster: counter("failed_cluster_unhealthy"), degraded: counter("degraded"),
		},
	}
	if !h.passThrough && h.cacheTime > 0 {
		r.Invalid("cache_time", "needs pass_through_mode")
	}
	for name, percent := range cfg.GetClusterMinHealthyPercentages() {
		h.required = append(h.required, requirement{ctx.Cluster(name), int(percent.GetValue())})
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: h.request, Response: h.response, Explain: h.explain}}
}

func (h *healthCheck) request(x *filter.Exchange) *filter.Reply {
	if !h.isCheck.All(x.Head()) {
		return nil
	}
	x.HealthCheck = true
	reply := h.answer()
	if reply == nil {
		h.checks.Set(x, passedThrough)
		return nil
	}
	h.checks.Set(x, answered)
	h.stats.total.Add(1)
	if reply.Status/100 == 2 {
		h.stats.ok.Add(1)
	} else {
		h.stats.failed.Add(1)
		reply.Flag = stream.FailedHealthCheck
	}
	return reply
}

// answer returns nil if a host is to answer.
func (h *healthCheck) answer() *filter.Reply {
	switch {
	case h.unhealthy():
		return &filter.Reply{Status: http.StatusServiceUnavailable, Details: "health_check_failed"}
	case h.passThrough:
		return h.fromCache()
	case len(h.required) == 0:
		return &filter.Reply{Status: http.StatusOK, Details: "health_check_ok"}
	}
	for _, req := range h.required {
		if counter, details := h.judge(req); counter != nil {
			counter.Add(1)
			return &filter.Reply{Status: http.StatusServiceUnavailable, Details: details}
		}
	}
	return &filter.Reply{Status: http.StatusOK, Details: "health_check_ok_cluster_healthy"}
}

// judge returns the counter and details of a failure, or nil.
func (h *healthCheck) judge(req requirement) (*atomic.Uint64, string) {
	if !req.cluster.Exists() {
		return h.stats.noCluster, "health_check_failed_no_cluster_found"
	}
	hosts, serving := req.cluster.Hosts(), 0
	for _, host := range hosts {
		if host.Health != upstream.Unhealthy {
			serving++
		}
	}
	switch {
	case len(hosts) == 0 && req.percent > 0:
		return h.stats.emptyCluster, "health_check_failed_cluster_empty"
	case 100*serving < len(hosts)*req.percent:
		return h.stats.unhealthyCluster, "health_check_failed_cluster_unhealthy"
	}
	return nil, ""
}

func (h *healthCheck) fromCache() *filter.Reply {
	last := h.cached.Load()
	if last == nil || !time.Now().Before(last.expires) {
		return nil
	}
	h.stats.cached.Add(1)
	reply := &filter.Reply{Status: last.status, Details: "health_check_cached"}
	if last.degraded {
		h.stats.degraded.Add(1)
		reply.Header = http.Header{"X-Envoy-Degraded": {""}}
	}
	return reply
}

func (h *healthCheck) response(x *filter.Exchange, resp *http.Response) {
	outcome := h.checks.Get(x)
	if outcome == passedThrough && h.cacheTime > 0 {
		h.cached.Store(&result{resp.StatusCode, resp.Header["X-Envoy-Degraded"] != nil, time.Now().Add(h.cacheTime)})
	}
	if outcome != notACheck {
		resp.Header.Set("X-Envoy-Upstream-Healthchecked-Cluster", h.cluster)
	}
	if h.unhealthy() { // on every response, so that callers leave without waiting for a check
		resp.Header.Set("X-Envoy-Immediate-Health-Check-Fail", "true")
	}
}
