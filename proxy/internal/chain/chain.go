// Package chain builds the HTTP filters of a connection manager as middleware, and judges those that nobody implements.
package chain

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
)

// Middleware wraps the rest of a chain.
type Middleware = func(next http.Handler) http.Handler

// Filter is proxy.HTTPFilter.
type Filter struct {
	Middleware Middleware
	ForRoute   func(config *anypb.Any) (Middleware, error)
}

// Factory is proxy.HTTPFactory.
type Factory func(fc *lds.FilterContext, config *anypb.Any) (Filter, error)

// link is one entry of http_filters, as it stands at some level of a route table.
type link struct {
	config  *hcmv3.HttpFilter
	filter  *Filter    // nil if nobody implements it
	wrap    Middleware // for the most specific configuration so far
	enabled bool
}

// Chain is the filters in force at one level of a route table. It does not change.
type Chain struct {
	links  []link
	router http.Handler
	cors   bool // a level above has the deprecated cors field
	// Handler runs the middleware and then the router. It is nil if there is no middleware.
	Handler http.Handler
}

// New builds the filters that come before the router.
func New(fc *lds.FilterContext, configs []*hcmv3.HttpFilter, factories map[string]Factory, router http.Handler) *Chain {
	links := make([]link, len(configs))
	for i, cfg := range configs {
		links[i] = newLink(fc, fc.Report.Index("http_filters", i), cfg, factories[config.TypeURL(cfg.GetTypedConfig())])
	}
	return assemble(fc.Report.At("http_filters"), Chain{links: links, router: router})
}

func newLink(fc *lds.FilterContext, r lds.Report, cfg *hcmv3.HttpFilter, factory Factory) link {
	l := link{config: cfg, enabled: !cfg.GetDisabled()}
	if factory == nil {
		r.Skip(cfg.GetName(), r.Unwrap(cfg.GetTypedConfig()), cfg.GetIsOptional() || cfg.GetDisabled())
		return l
	}
	outer := fc.Report
	defer func() { fc.Report = outer }()
	fc.Report = r.At("typed_config")
	if typed := fc.Report.Unwrap(cfg.GetTypedConfig()); typed != nil {
		filter, err := factory(fc, typed)
		fc.Report.Fail("", err)
		l.filter, l.wrap = &filter, filter.Middleware
	}
	return l
}

// assemble fills in c's handler.
func assemble(r lds.Report, c Chain) *Chain {
	next := c.router
	for _, l := range slices.Backward(c.links) {
		if !l.enabled || l.wrap == nil {
			continue
		}
		if next = l.wrap(next); next == nil { // as the chain's handler, it would let requests past every filter
			r.Fail("", fmt.Errorf("the middleware of filter %s returned a nil handler", l.config.GetName()))
			break
		}
		c.Handler = next
	}
	return &c
}

// With returns the chain below a level that has the given typed_per_filter_config.
func (c *Chain) With(r lds.Report, configs map[string]*anypb.Any) *Chain {
	if len(configs) == 0 {
		return c
	}
	links := slices.Clone(c.links)
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		r := r.At("typed_per_filter_config[" + name + "]")
		entry := &routev3.FilterConfig{Config: configs[name]}
		if config.TypeURL(entry.Config) == "type.googleapis.com/envoy.config.route.v3.FilterConfig" && !r.Unpack(entry.Config, entry) {
			continue
		}
		named := false
		for i := range links {
			if links[i].config.GetName() == name {
				links[i].override(r, entry)
				named = true
			}
		}
		if !named {
			r.Ignore("", "per-route configuration for a filter that is not in http_filters has no effect")
		}
	}
	r = r.At("typed_per_filter_config")
	below := assemble(r, Chain{links: links, router: c.router, cors: c.cors})
	below.judgeCORS(r)
	return below
}

func (l *link) override(r lds.Report, entry *routev3.FilterConfig) {
	if l.enabled = !entry.GetDisabled(); !l.enabled {
		return
	}
	name, cfg := l.config.GetName(), r.Unwrap(entry.GetConfig())
	configured := cfg.GetTypeUrl() != ""
	switch {
	case l.filter == nil:
		// It was left out while it did nothing. This may switch it on.
		optional := l.config.GetIsOptional()
		if l.config.GetDisabled() && !r.Skip(name, r.Unwrap(l.config.GetTypedConfig()), optional) {
			return
		}
		if configured {
			r.Skip(name, cfg, optional || entry.GetIsOptional())
		}
	case !configured: // it only switches the filter on, with the configuration from above
	case l.filter.ForRoute != nil:
		var err error
		l.wrap, err = l.filter.ForRoute(cfg)
		r.Fail("", err)
	case entry.GetIsOptional():
		r.Skip(name, cfg, true)
	default:
		r.Fail("", errors.New("the filter takes no per-route configuration"))
	}
}

// WithLegacyCORS returns the chain below a virtual host or route whose deprecated cors field has the given value.
func (c *Chain) WithLegacyCORS(r lds.Report, policy *routev3.CorsPolicy) *Chain {
	if policy == nil {
		return c
	}
	below := *c
	below.cors = true
	below.judgeCORS(r.At("cors"))
	return &below
}

// judgeCORS rejects a policy in the deprecated field if a CORS filter would act on it.
func (c *Chain) judgeCORS(r lds.Report) {
	for _, l := range c.links {
		if c.cors && l.enabled && config.TypeURL(l.config.GetTypedConfig()) == "type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors" {
			r.Skip(l.config.GetName(), &anypb.Any{TypeUrl: "type.googleapis.com/envoy.config.route.v3.CorsPolicy"}, l.config.GetIsOptional())
		}
	}
}
