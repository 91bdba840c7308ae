// Package localratelimit is Envoy's local rate limit filters, HTTP and network, which keep token buckets in the process.
//
// Each configuration has buckets of its own: that of the filter, and each that a route table gives it. The routes below
// a level share that level's buckets.
package localratelimit

import (
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"weak"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	localv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/stats"
)

var bucketRule = config.Rule{Message: "envoy.type.v3.TokenBucket", Works: "max_tokens tokens_per_fill fill_interval"}

var fields = &config.Fields{Include: []*config.Fields{descriptor.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit",
		Works: `stat_prefix status token_bucket filter_enabled filter_enforced request_headers_to_add_when_not_enforced
		response_headers_to_add descriptors stage local_rate_limit_per_downstream_connection enable_x_ratelimit_headers vh_rate_limits
		always_consume_default_token_bucket rate_limited_as_resource_exhausted rate_limits max_dynamic_descriptors enable_retry_after_header`},
	{Message: "envoy.extensions.common.ratelimit.v3.LocalRateLimitDescriptor", Works: "entries token_bucket shadow_mode"},
	{Message: "envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry", Works: "key value"},
	bucketRule,
}}

// Definition returns the HTTP filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(localv3.LocalRateLimit)), Fields: fields, Denies: true, KeepsNothing: true, Build: build}
}

// base is what all configurations of one filter share.
type base struct {
	source string // the node's cluster
	scope  *stats.Scope
	shown  filter.Slot[*bucket] // the one of which the response tells
}

// policy is one LocalRateLimit, with its buckets.
type policy struct {
	*base
	cfg               *localv3.LocalRateLimit
	enabled, enforced config.RuntimeChance
	own               []*descriptor.Limit
	reply             filter.Reply
	toReply, toHost   stream.Edits

	plan         *plan
	buckets      *buckets  // or else
	byConnection *sync.Map // of weak.Pointer[stream.Peer] to *buckets

	stats struct{ enabled, ok, limited, enforced, shadowed *atomic.Uint64 }
}

// limiter is the filter at some level of a route table.
type limiter struct {
	*policy
	levels descriptor.Levels
	limits []*descriptor.Limit
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	b := &base{source: ctx.Node().GetCluster(), scope: ctx.Stats()}
	p := b.newPolicy(typed, ctx.Report)
	if p == nil {
		return nil
	}
	return p.filter(descriptor.Levels{})
}

func (b *base) newPolicy(typed *anypb.Any, r config.Report) *policy {
	cfg := new(localv3.LocalRateLimit)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	p := &policy{
		base: b, cfg: cfg, plan: newPlan(cfg, r),
		enabled: r.RuntimeChance(cfg.GetFilterEnabled(), 0), enforced: r.RuntimeChance(cfg.GetFilterEnforced(), 0),
		own:     descriptor.Compile(cfg.GetRateLimits(), b.source, r, "rate_limits"),
		reply:   descriptor.OverLimit(cfg.GetStatus(), cfg.GetRateLimitedAsResourceExhausted(), "local_rate_limited"),
		toReply: stream.NewAdditions(cfg.GetResponseHeadersToAdd(), r, "response_headers_to_add"),
		toHost:  stream.NewAdditions(cfg.GetRequestHeadersToAddWhenNotEnforced(), r, "request_headers_to_add_when_not_enforced"),
	}
	p.reply.Body = "local_rate_limited"
	if cfg.GetLocalRateLimitPerDownstreamConnection() {
		p.byConnection = new(sync.Map)
	} else {
		p.buckets = p.plan.newBuckets()
	}
	for i, limit := range p.own {
		if limit.AtEnd {
			r.Index("rate_limits", i).Unsupported("apply_on_stream_done", "a local limit that counts finished requests")
		}
	}
	counter := func(name string) *atomic.Uint64 {
		return b.scope.Counter("{envoy_local_http_ratelimit_prefix}.http_local_rate_limit."+name, cfg.GetStatPrefix())
	}
	p.stats.enabled, p.stats.ok, p.stats.limited = counter("enabled"), counter("ok"), counter("rate_limited")
	p.stats.enforced, p.stats.shadowed = counter("enforced"), counter("shadow_mode")
	return p
}

// filter has no hooks unless the policy can be enabled.
func (p *policy) filter(levels descriptor.Levels) *filter.Filter {
	l := &limiter{policy: p, levels: levels}
	switch {
	case len(p.cfg.GetDescriptors()) == 0:
	case len(p.own) > 0:
		l.limits = p.own
	default: // as in Envoy, a limit with a disable_key is for the global filter alone
		l.limits = slices.DeleteFunc(levels.Select(p.cfg.GetStage(), p.cfg.GetVhRateLimits()), func(limit *descriptor.Limit) bool {
			return limit.AtEnd || limit.DisableKey != ""
		})
	}
	f := &filter.Filter{PerRoute: l.below, ReadsLevels: true}
	if p.cfg.GetFilterEnabled() != nil {
		f.Hooks = filter.Hooks{Request: l.request, Response: p.response, Explain: l.explain}
	}
	return f
}

func (l *limiter) below(r config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
	p := l.policy
	if typed != nil {
		p = l.newPolicy(typed, r)
		if p == nil {
			return nil
		}
		if p.cfg.GetTokenBucket() == nil {
			r.Invalid("token_bucket", "is required in a route table")
		}
	}
	return p.filter(l.levels.Below(level, l.source, r))
}

// bucketsFor keeps a connection's buckets for as long as anything refers to the connection.
func (p *policy) bucketsFor(peer *stream.Peer) *buckets {
	if p.buckets != nil {
		return p.buckets
	}
	all, key := p.byConnection, weak.Make(peer)
	own, known := all.Load(key)
	if !known {
		own, known = all.LoadOrStore(key, p.plan.newBuckets())
	}
	if !known {
		runtime.AddCleanup(peer, func(key weak.Pointer[stream.Peer]) { all.Delete(key) }, key)
	}
	return own.(*buckets)
}

func (l *limiter) request(x *filter.Exchange) *filter.Reply {
	if !l.enabled.Hit() {
		return nil
	}
	l.stats.enabled.Add(1)
	d := l.bucketsFor(x.Peer).decide(&x.Info, l.limits, false)
	show := l.cfg.GetEnableXRatelimitHeaders() == commonv3.XRateLimitHeadersRFCVersion_DRAFT_VERSION_03
	if d.limit != nil {
		show = d.limit.ShowsQuota(show)
	}
	if show {
		l.shown.Set(x, d.bucket)
	}
	switch {
	case d.shadowed:
		l.stats.limited.Add(1)
		l.stats.shadowed.Add(1)
		return nil
	case !d.refused:
		l.stats.ok.Add(1)
		return nil
	}
	l.stats.limited.Add(1)
	if !l.enforced.Hit() {
		l.toHost.Apply(x.Request.Header, &x.Info)
		return nil
	}
	l.stats.enforced.Add(1)
	reply := l.reply
	reply.Header = http.Header{}
	l.toReply.Apply(reply.Header, &x.Info)
	if l.cfg.GetEnableRetryAfterHeader() {
		_, wait := d.bucket.level()
		descriptor.AddRetryAfter(&reply, wait)
	}
	return &reply
}

func (b *base) response(x *filter.Exchange, resp *http.Response) {
	if shown := b.shown.Get(x); shown != nil {
		remaining, wait := shown.level()
		descriptor.AddQuota(resp.Header, strconv.Itoa(shown.size), remaining, wait)
	}
}
