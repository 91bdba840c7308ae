// Package fault is Envoy's fault injection filter, which delays requests, fails them, and slows their responses.
package fault

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/stats"
)

// maxCallers is how many of the clients' service clusters get counters of their own.
const maxCallers = 100

// shared is what all the routes of one filter have in common.
type shared struct {
	name, statPrefix                     string
	scope                                *stats.Scope
	callers                              stats.Bounded
	delays, aborts, throttles, overflows *atomic.Uint64
	active                               *atomic.Int64
	state                                filter.Slot[state]
}

// state is what is being done to one request.
type state struct {
	active bool
	kibps  uint64
}

func newShared(ctx *filter.Context) *shared {
	counter := func(name string) *atomic.Uint64 { return ctx.Counter("http", ctx.StatPrefix, "fault."+name) }
	return &shared{
		name: ctx.Name, statPrefix: ctx.StatPrefix, scope: ctx.Stats(), callers: stats.Bounded{Max: maxCallers},
		delays: counter("delays_injected"), aborts: counter("aborts_injected"), throttles: counter("response_rl_injected"),
		overflows: counter("faults_overflow"), active: ctx.Gauge("http", ctx.StatPrefix, "fault.active_faults"),
	}
}

type fault struct {
	*shared
	cfg        *faultv3.HTTPFault
	runtime    *config.Runtime
	headers    match.Headers
	fixedDelay time.Duration
}

func (f *fault) request(x *filter.Exchange) *filter.Reply {
	if !f.applies(x) {
		return nil
	}
	d := draw{runtime: f.runtime, header: x.Request.Header, caller: x.Request.Header.Get("X-Envoy-Downstream-Service-Cluster")}
	if kibps := f.throughput(d); kibps > 0 && f.begin(x) {
		f.throttles.Add(1)
		f.state.Set(x, state{active: true, kibps: kibps})
	}
	if delay := f.delay(d); delay > 0 && f.begin(x) {
		f.count(f.delays, "delays_injected", d.caller)
		x.Flag(stream.DelayInjected)
		if !x.Sleep(delay) {
			return nil
		}
	}
	if reply := f.abort(d); reply != nil && f.begin(x) {
		f.count(f.aborts, "aborts_injected", d.caller)
		return reply
	}
	return nil
}

func (f *fault) applies(x *filter.Exchange) bool {
	cluster, nodes := f.cfg.GetUpstreamCluster(), f.cfg.GetDownstreamNodes()
	return (cluster == "" || x.Cluster != nil && x.Cluster.Name() == cluster) &&
		(len(nodes) == 0 || slices.Contains(nodes, x.Request.Header.Get("X-Envoy-Downstream-Service-Node"))) && f.headers.All(x.Head())
}

// begin counts the request as one active fault, however many it gets. It reports false if there are too many.
func (f *fault) begin(x *filter.Exchange) bool {
	if f.state.Get(x).active {
		return true
	}
	limit := uint64(config.Or(f.cfg.GetMaxActiveFaults(), math.MaxUint32))
	limit = f.runtime.Uint(cmp.Or(f.cfg.GetMaxActiveFaultsRuntime(), keyPrefix+"max_active_faults"), limit)
	if uint64(f.active.Add(1)) > limit {
		f.active.Add(-1)
		f.overflows.Add(1)
		return false
	}
	f.state.Set(x, state{active: true})
	for key, value := range f.cfg.GetFilterMetadata().GetFields() {
		x.SetMetadata(f.name, key, value)
	}
	return true
}

func (f *fault) count(total *atomic.Uint64, name, caller string) {
	total.Add(1)
	if caller != "" && !f.cfg.GetDisableDownstreamClusterStats() {
		f.scope.Counter("http.{envoy_http_conn_manager_prefix}.fault.{envoy_fault_downstream_cluster}."+name, f.statPrefix, f.callers.Value(caller)).Add(1)
	}
}

func (f *fault) throughput(d draw) uint64 {
	cfg := f.cfg.GetResponseRateLimit()
	kibps, percentHeader := cfg.GetFixedLimit().GetLimitKbps(), ""
	if cfg.GetHeaderLimit() != nil {
		kibps, _ = d.asked("X-Envoy-Fault-Throughput-Response")
		percentHeader = "X-Envoy-Fault-Throughput-Response-Percentage"
	}
	if kibps == 0 || !d.hit(f.cfg.GetResponseRateLimitPercentRuntime(), "rate_limit.response_percent", cfg.GetPercentage(), percentHeader) {
		return 0
	}
	return kibps
}

func (f *fault) delay(d draw) time.Duration {
	cfg := f.cfg.GetDelay()
	millis, wanted, percentHeader := uint64(f.fixedDelay.Milliseconds()), cfg != nil, ""
	if cfg.GetHeaderDelay() != nil {
		millis, wanted = d.asked("X-Envoy-Fault-Delay-Request")
		percentHeader = "X-Envoy-Fault-Delay-Request-Percentage"
	}
	if !wanted || !d.hit(f.cfg.GetDelayPercentRuntime(), "delay.fixed_delay_percent", cfg.GetPercentage(), percentHeader) {
		return 0
	}
	millis = d.number(f.cfg.GetDelayDurationRuntime(), "delay.fixed_duration_ms", millis)
	return time.Duration(min(millis, uint64(config.Forever.Milliseconds()))) * time.Millisecond
}

func (f *fault) abort(d draw) *filter.Reply {
	cfg := f.cfg.GetAbort()
	status, code, percentHeader := uint64(cfg.GetHttpStatus()), uint64(cfg.GetGrpcStatus()), ""
	_, hasCode := cfg.GetErrorType().(*faultv3.FaultAbort_GrpcStatus)
	if cfg.GetHeaderAbort() != nil {
		status, _ = d.asked("X-Envoy-Fault-Abort-Request")
		code, hasCode = d.asked("X-Envoy-Fault-Abort-Grpc-Request")
		percentHeader = "X-Envoy-Fault-Abort-Request-Percentage"
	}
	if !final(status) && !hasCode || !d.hit(f.cfg.GetAbortPercentRuntime(), "abort.abort_percent", cfg.GetPercentage(), percentHeader) {
		return nil
	}
	reply := &filter.Reply{
		Status: http.StatusOK, Body: cmp.Or(cfg.GetResponseBody(), "fault filter abort"), Details: "fault_filter_abort", Flag: stream.FaultInjected,
	}
	switch overridden := d.number(f.cfg.GetAbortHttpStatusRuntime(), "abort.http_status", status); {
	case !final(status):
		reply.GRPC = new(codes.Code(d.number(f.cfg.GetAbortGrpcStatusRuntime(), "abort.grpc_status", code)))
	case final(overridden):
		reply.Status = int(overridden)
	default:
		reply.Status = int(status)
	}
	return reply
}

func final(status uint64) bool { return status >= 200 && status < 600 }

func (f *fault) response(x *filter.Exchange, resp *http.Response) {
	if kibps := f.state.Get(x).kibps; kibps > 0 && resp.Body != http.NoBody {
		resp.Body = throttle(x.Context(), resp.Body, kibps)
	}
}

func (f *fault) end(x *filter.Exchange) {
	if f.state.Get(x).active {
		f.active.Add(-1)
	}
}
