package rbac

import (
	"cmp"

	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/filter"
)

const httpNamespace = "envoy.filters.http.rbac"

// Definition returns the HTTP filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(httpv3.RBAC)), Fields: fields, Denies: true, KeepsNothing: true, Build: buildHTTP}
}

// httpFilter is what the routes of one filter share.
type httpFilter struct {
	compiler
	prefix, shadowPrefix     string
	counters, shadowCounters *counters
}

func buildHTTP(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	cfg := new(httpv3.RBAC)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	f := &httpFilter{
		compiler: compiler{env: expr.NewEnv(ctx.FilterContext), http: true},
		prefix:   cfg.GetRulesStatPrefix(), shadowPrefix: cfg.GetShadowRulesStatPrefix(),
	}
	scope, name := ctx.Stats(), statName{"http.{envoy_http_conn_manager_prefix}.rbac", []string{ctx.StatPrefix}}
	f.counters = newCounters(scope, name.with("envoy_rbac_http_prefix", f.prefix), "")
	f.shadowCounters = newCounters(scope, name.with("envoy_rbac_http_prefix", f.shadowPrefix), "shadow_")
	return &filter.Filter{Hooks: f.hooks(cfg, ctx.Report), PerRoute: f.perRoute}
}

func (f *httpFilter) perRoute(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(httpv3.RBACPerRoute)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	return &filter.Filter{Hooks: f.hooks(cfg.GetRbac(), r.At("rbac"))}
}

func (f *httpFilter) hooks(cfg *httpv3.RBAC, r config.Report) filter.Hooks {
	byPolicy := cfg.GetTrackPerRuleStats()
	g := &guard{
		enforced: mode{engine: f.engine(cfg.GetRules(), cfg.GetMatcher(), "", r), counters: f.counters, byPolicy: byPolicy},
		shadow:   mode{engine: f.engine(cfg.GetShadowRules(), cfg.GetShadowMatcher(), "shadow_", r), counters: f.shadowCounters, byPolicy: byPolicy},
	}
	if g.enforced.engine == nil && g.shadow.engine == nil {
		return filter.Hooks{}
	}
	g.enforced.writeTo(httpNamespace, cmp.Or(cfg.GetRulesStatPrefix(), f.prefix)+"enforced")
	g.shadow.writeTo(httpNamespace, cmp.Or(cfg.GetShadowRulesStatPrefix(), f.shadowPrefix)+"shadow")
	return filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply { return g.check(&x.Info) }, Explain: g.explainRequest}
}
