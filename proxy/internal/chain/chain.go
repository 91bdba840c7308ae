// Package chain builds the HTTP filters of a connection manager as middleware, and judges those that nobody implements.
package chain

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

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
	// Handler runs the middleware and then the router. It is nil if there is no middleware.
	Handler http.Handler
}

// New builds the filters that come before the router.
func New(fc *lds.FilterContext, configs []*hcmv3.HttpFilter, factories map[string]Factory, router http.Handler) *Chain {
	links := make([]link, len(configs))
	for i, config := range configs {
		links[i] = newLink(fc, fc.Report.Index("http_filters", i), config, factories[lds.TypeURL(config.GetTypedConfig())])
	}
	return assemble(links, router)
}

func newLink(fc *lds.FilterContext, r lds.Report, config *hcmv3.HttpFilter, factory Factory) link {
	l := link{config: config, enabled: !config.GetDisabled()}
	if factory == nil {
		r.Skip(config.GetName(), r.Unwrap(config.GetTypedConfig()), config.GetIsOptional() || config.GetDisabled())
		return l
	}
	outer := fc.Report
	defer func() { fc.Report = outer }()
	fc.Report = r.At("typed_config")
	if typed := fc.Report.Unwrap(config.GetTypedConfig()); typed != nil {
		filter, err := factory(fc, typed)
		fc.Report.Fail("", err)
		l.filter, l.wrap = &filter, filter.Middleware
	}
	return l
}

func assemble(links []link, router http.Handler) *Chain {
	c := &Chain{links: links, router: router}
	next := router
	for _, l := range slices.Backward(links) {
		if l.enabled && l.wrap != nil {
			next = l.wrap(next)
			c.Handler = next
		}
	}
	return c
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
		if lds.TypeURL(entry.Config) == "type.googleapis.com/envoy.config.route.v3.FilterConfig" && !r.Unpack(entry.Config, entry) {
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
	return assemble(links, c.router)
}

func (l *link) override(r lds.Report, entry *routev3.FilterConfig) {
	if l.enabled = !entry.GetDisabled(); !l.enabled {
		return
	}
	name, config := l.config.GetName(), r.Unwrap(entry.GetConfig())
	configured := config.GetTypeUrl() != ""
	switch {
	case l.filter == nil:
		// It was left out while it did nothing. This may switch it on.
		optional := l.config.GetIsOptional()
		if l.config.GetDisabled() && !r.Skip(name, r.Unwrap(l.config.GetTypedConfig()), optional) {
			return
		}
		if configured {
			r.Skip(name, config, optional || entry.GetIsOptional())
		}
	case !configured:
		l.wrap = l.filter.Middleware
	case l.filter.ForRoute != nil:
		var err error
		l.wrap, err = l.filter.ForRoute(config)
		r.Fail("", err)
	case entry.GetIsOptional():
		r.Skip(name, config, true)
	default:
		r.Fail("", errors.New("the filter takes no per-route configuration"))
	}
}

// LegacyCORS judges the deprecated cors field of a virtual host or route, which switches the CORS filter on.
func (c *Chain) LegacyCORS(r lds.Report, policy *routev3.CorsPolicy) {
	if policy == nil {
		return
	}
	for _, l := range c.links {
		if l.enabled && lds.TypeURL(l.config.GetTypedConfig()) == "type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors" {
			r.At("cors").Skip(l.config.GetName(), &anypb.Any{TypeUrl: "type.googleapis.com/envoy.config.route.v3.CorsPolicy"}, l.config.GetIsOptional())
		}
	}
}
