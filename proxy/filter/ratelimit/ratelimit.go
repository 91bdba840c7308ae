// Package ratelimit is Envoy's global rate limit filter, which sends a request's descriptors to a service over gRPC.
//
// As in Envoy, a request goes on when the service fails, unless failure_mode_deny is set.
package ratelimit

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	limitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
	"github.com/hearth/hearth/proxy/filter/internal/tally"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	apiPackage  = "envoy.extensions.filters.http.ratelimit.v3."
	enabledKey  = "ratelimit.http_filter_enabled"
	enforcedKey = "ratelimit.http_filter_enforcing"
)

var fields = &config.Fields{
	Include:     []*config.Fields{callout.Fields, descriptor.Fields},
	RuntimeKeys: []string{enabledKey, enforcedKey, "ratelimit.*.http_filter_enabled"},
	Rules: []config.Rule{
		{Message: apiPackage + "RateLimit",
			Works: `domain stage request_type timeout failure_mode_deny rate_limited_as_resource_exhausted rate_limit_service
			enable_x_ratelimit_headers disable_x_envoy_ratelimited_header rate_limited_status response_headers_to_add status_on_error
			stat_prefix filter_enabled filter_enforced failure_mode_deny_percent rate_limits metadata_namespace enable_retry_after_header`},
		{Message: apiPackage + "RateLimitPerRoute", Works: "vh_rate_limits rate_limits domain"},
		{Message: "envoy.config.ratelimit.v3.RateLimitServiceConfig", Works: "grpc_service transport_api_version"},
	},
}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(limitv3.RateLimit)), Fields: fields, Denies: true, Build: build}
}

// settings are those that no route can change.
type settings struct {
	cfg     *limitv3.RateLimit
	source  string // the node's cluster
	own     []*descriptor.Limit
	service *callout.GRPC

	runtime                       *config.Runtime
	enabled, enforced, failClosed config.RuntimeChance
	overLimit, onError            filter.Reply
	additions                     stream.Edits

	state    filter.Slot[*state]
	clusters *tally.Clusters
	log      *callout.FailureLog

	// These are for the calls that outlive their exchange.
	ctx     context.Context
	reports sync.WaitGroup
}

// limiter is the filter at some level of a route table.
type limiter struct {
	*settings
	levels   descriptor.Levels
	perRoute *limitv3.RateLimitPerRoute // the most specific, or nil
	routeOwn []*descriptor.Limit        // its rate_limits

	domain         string
	atStart, atEnd []*descriptor.Limit
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(limitv3.RateLimit)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	service, at := cfg.GetRateLimitService(), r.At("rate_limit_service")
	callout.CheckVersion(service.GetTransportApiVersion(), at)
	group := tally.Group{Filter: "ratelimit", Label: "envoy_ratelimit_prefix", Prefix: cfg.GetStatPrefix()}
	s := &settings{
		cfg: cfg, source: ctx.Node().GetCluster(), runtime: r.Runtime(),
		service:   callout.NewGRPC(service.GetGrpcService(), 0, ctx.Cluster, at.At("grpc_service")),
		enabled:   config.RuntimeChance{Runtime: r.Runtime(), Key: enabledKey, Default: config.Always},
		enforced:  config.RuntimeChance{Runtime: r.Runtime(), Key: enforcedKey, Default: config.Always},
		overLimit: descriptor.OverLimit(cfg.GetRateLimitedStatus(), cfg.GetRateLimitedAsResourceExhausted(), "request_rate_limited"),
		onError:   filter.Reply{Status: http.StatusInternalServerError, Details: "rate_limiter_error", Flag: stream.RateLimitServiceError},
		additions: stream.NewAdditions(cfg.GetResponseHeadersToAdd(), r, "response_headers_to_add"),
		clusters:  group.Clusters(ctx.FilterContext),
		log:       callout.NewFailureLog(ctx.Logger.With("filter", ctx.Name), "a call to the rate limit service failed"),
	}
	s.service.Timeout = r.Duration("timeout", cfg.GetTimeout(), 20*time.Millisecond) // Envoy does not read the service's
	s.own = descriptor.Compile(cfg.GetRateLimits(), s.source, r, "rate_limits")
	if cfg.GetFilterEnabled() != nil {
		s.enabled = r.RuntimeChance(cfg.GetFilterEnabled(), config.Always)
	}
	if cfg.GetFilterEnforced() != nil {
		s.enforced = r.RuntimeChance(cfg.GetFilterEnforced(), config.Always)
	}
	var failClosed config.Chance
	if cfg.GetFailureModeDeny() {
		failClosed = config.Always
	}
	s.failClosed = r.RuntimeChance(cfg.GetFailureModeDenyPercent(), failClosed)
	if status := int(cfg.GetStatusOnError().GetCode()); status >= 200 {
		s.onError.Status = status
	}
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(context.Background())
	ctx.OnClose(func() {
		late := time.AfterFunc(time.Second, cancel)
		s.reports.Wait()
		late.Stop()
		cancel()
	})
	return limiter{settings: s}.filter()
}

// filter settles what applies at the limiter's level. One that has no limits has no hooks.
func (l limiter) filter() *filter.Filter {
	limits := l.routeOwn
	if len(limits) == 0 {
		limits = l.own
	}
	if len(limits) == 0 {
		limits = l.levels.Select(l.cfg.GetStage(), commonv3.VhRateLimitsOptions(l.perRoute.GetVhRateLimits()))
	}
	l.domain = cmp.Or(l.perRoute.GetDomain(), l.cfg.GetDomain())
	l.atStart = slices.DeleteFunc(slices.Clone(limits), func(limit *descriptor.Limit) bool { return limit.AtEnd })
	l.atEnd = slices.DeleteFunc(slices.Clone(limits), func(limit *descriptor.Limit) bool { return !limit.AtEnd })
	f := &filter.Filter{PerRoute: l.below, ReadsLevels: true}
	if len(limits) > 0 {
		f.Hooks = filter.Hooks{Request: l.request, Response: l.response, End: l.end, Explain: l.explain}
	}
	return f
}

func (l *limiter) below(r config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
	own := *l
	own.levels = l.levels.Below(level, l.source, r)
	if typed != nil {
		own.perRoute = new(limitv3.RateLimitPerRoute)
		if !r.Unpack(typed, own.perRoute) {
			return nil
		}
		own.routeOwn = descriptor.Compile(own.perRoute.GetRateLimits(), l.source, r, "rate_limits")
	}
	return own.filter()
}
