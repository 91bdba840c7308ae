// Package cors is Envoy's CORS filter, which answers browsers' preflight requests and marks the responses that a page of
// another origin may read.
package cors

import (
	"net/http"
	"sync/atomic"

	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
)

const policyFields = `allow_origin_string_match allow_methods allow_headers expose_headers max_age allow_credentials filter_enabled
shadow_enabled allow_private_network_access forward_not_matching_preflights`

var fields = &config.Fields{Include: []*config.Fields{match.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.cors.v3.CorsPolicy", Works: policyFields},
	{Message: "envoy.config.route.v3.CorsPolicy", Works: policyFields},
	{Message: "envoy.config.route.v3.VirtualHost", Works: "cors"},
	{Message: "envoy.config.route.v3.RouteAction", Works: "cors"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(corsv3.Cors)), Fields: fields, KeepsNothing: true, Build: build}
}

// cors is the filter at one level of a route table.
type cors struct {
	policy
	typed bool // the policy is from typed_per_filter_config, so the deprecated fields no longer count
	*shared
}

type shared struct {
	valid, invalid *atomic.Uint64
	allowed        filter.Slot[*grant]
}

// grant is an origin that may read the response.
type grant struct {
	origin string
	by     *policy
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	if !ctx.Report.Unpack(typed, new(corsv3.Cors)) {
		return nil
	}
	top := cors{shared: &shared{
		valid: ctx.Counter("http", ctx.StatPrefix, "cors.origin_valid"), invalid: ctx.Counter("http", ctx.StatPrefix, "cors.origin_invalid"),
	}}
	return &filter.Filter{PerRoute: top.below, ReadsLevels: true}
}

func (c cors) below(r config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
	switch cfg := new(corsv3.CorsPolicy); {
	case typed != nil && r.Unpack(typed, cfg):
		if !c.typed {
			c.policy, c.typed = policy{}, true
		}
		c.override(cfg, r)
	case typed != nil, level.Cors == nil, c.typed:
		return nil
	case level.Kind == filter.Route:
		c.override(level.Cors, r.At("route.cors"))
	default:
		c.override(level.Cors, r.At("cors"))
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: c.request, Response: c.response, Explain: c.explain}, PerRoute: c.below}
}

func (c *cors) request(x *filter.Exchange) *filter.Reply {
	h := x.Request.Header
	origin, enabled := h.Get("Origin"), c.enabled.Hit()
	if origin == "" || !enabled && !c.shadow.Hit() {
		return nil
	}
	allowed := c.allows(origin)
	if allowed {
		c.valid.Add(1)
	} else {
		c.invalid.Add(1)
	}
	if !enabled {
		return nil
	}
	if allowed {
		c.allowed.Set(x, &grant{origin, &c.policy})
	}
	preflight := x.Request.Method == http.MethodOptions && h.Get("Access-Control-Request-Method") != ""
	if !preflight || !allowed && !c.answersAll {
		return nil
	}
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}
	if allowed {
		c.permit(resp.Header, h)
	}
	return &filter.Reply{Response: resp, Details: "cors_response"}
}

func (c *cors) response(x *filter.Exchange, resp *http.Response) {
	g := c.allowed.Get(x)
	if g == nil {
		return
	}
	resp.Header.Set("Access-Control-Allow-Origin", g.origin)
	if g.by.credentials {
		resp.Header.Set("Access-Control-Allow-Credentials", "true")
	}
	setIfAny(resp.Header, "Access-Control-Expose-Headers", g.by.exposed)
}
