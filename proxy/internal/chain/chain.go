// Package chain builds the HTTP filters of a connection manager, follows them down a route table, and judges those that
// nobody implements.
package chain

import (
	"cmp"
	"maps"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

// Chain is the filters in force at one level of a route table. It does not change.
type Chain struct {
	// Steps are the filters that are enabled and have a hook.
	Steps []Step
	// FetchesRoutes says that a filter has [filter.Filter.FetchesRoutes]. It is set only in the connection manager's own chain.
	FetchesRoutes bool

	links []link
	cors  bool // this level or one above has the deprecated cors field
}

// Step is a filter that runs.
type Step struct {
	filter.Hooks
	Name         string
	Index        int  // in http_filters
	KeepsNothing bool // as its definition says
}

// link is one entry of http_filters, as it stands at some level.
type link struct {
	name         string
	filter       *filter.Filter    // nil if it is left out
	missing      *hcmv3.HttpFilter // its entry, in that case
	enabled      bool
	keepsNothing bool
}

// Scope is a level of a route table that has something to say to filters. It belongs to no connection manager.
type Scope struct {
	filter.Level
	Configs map[string]*anypb.Any // typed_per_filter_config
}

// Empty reports whether the level leaves every chain as it is.
func (s *Scope) Empty() bool { return len(s.Configs) == 0 && !s.hasFields() }

func (s *Scope) hasFields() bool { return s.Cors != nil || len(s.RateLimits) > 0 }

// New builds the filters that come before the router.
func (b *Builder) New(configs []*hcmv3.HttpFilter) *Chain {
	c := &Chain{links: make([]link, len(configs))}
	for i, cfg := range configs {
		r, inert := b.Context.Report.Index("http_filters", i), cfg.GetIsOptional() || cfg.GetDisabled()
		l := link{name: cfg.GetName(), enabled: !cfg.GetDisabled()}
		if cfg.GetConfigDiscovery() != nil {
			l.filter = b.discover(r, cfg)
		} else {
			l.filter = b.build(r, "typed_config", cfg.GetName(), cfg.GetTypedConfig(), inert)
			l.keepsNothing = l.filter != nil && b.Definitions[config.TypeURL(cfg.GetTypedConfig())].KeepsNothing
		}
		c.FetchesRoutes = c.FetchesRoutes || l.enabled && l.filter != nil && l.filter.FetchesRoutes
		if l.filter == nil {
			l.missing = cfg
		}
		c.links[i] = l
	}
	c.listSteps()
	return c
}

func (c *Chain) listSteps() {
	for i, l := range c.links {
		if f := l.filter; l.enabled && f != nil && (f.Request != nil || f.Response != nil || f.End != nil) {
			c.Steps = append(c.Steps, Step{f.Hooks, l.name, i, l.keepsNothing})
		}
	}
}

// Below returns the chain for the routes below a level, at which the report stands.
func (c *Chain) Below(s *Scope, r config.Report) *Chain {
	below := &Chain{links: slices.Clone(c.links), cors: c.cors || s.Cors != nil}
	configured := make([]bool, len(c.links))
	for _, name := range slices.Sorted(maps.Keys(s.Configs)) {
		r := r.At("typed_per_filter_config[" + name + "]")
		entry := &routev3.FilterConfig{Config: s.Configs[name]}
		if config.TypeName(entry.GetConfig()) == "envoy.config.route.v3.FilterConfig" && !r.Unpack(s.Configs[name], entry) {
			continue
		}
		named := false
		for i := range below.links {
			if below.links[i].name == name {
				configured[i] = below.links[i].override(entry, s.Level, r)
				named = true
			}
		}
		if !named {
			r.Ignore("", "per-route configuration for a filter that is not in http_filters has no effect")
		}
	}
	for i := range below.links {
		l := &below.links[i]
		if l.filter != nil && l.filter.ReadsLevels && s.hasFields() && !configured[i] {
			l.filter = cmp.Or(l.filter.PerRoute(r, nil, s.Level), l.filter)
		}
		if l.filter == nil && l.enabled && below.cors {
			l.judgeCORS(s, r)
		}
	}
	below.listSteps()
	return below
}

// override applies an entry of typed_per_filter_config, and reports whether it called PerRoute.
func (l *link) override(entry *routev3.FilterConfig, level filter.Level, r config.Report) bool {
	l.enabled = !entry.GetDisabled()
	if !l.enabled {
		return false
	}
	typed := r.Unwrap(entry.GetConfig())
	configured := typed.GetTypeUrl() != ""
	switch {
	case l.filter == nil:
		// It was left out while it did nothing. This may switch it on.
		optional := l.missing.GetIsOptional()
		if l.missing.GetDisabled() && !r.Skip(l.name, r.Unwrap(l.missing.GetTypedConfig()), optional) {
			return false
		}
		if configured {
			r.Skip(l.name, typed, optional || entry.GetIsOptional())
		}
	case !configured: // it only switches the filter on, with the configuration from above
	case l.filter.PerRoute != nil:
		l.filter = cmp.Or(l.filter.PerRoute(r, typed, level), l.filter)
		return true
	case entry.GetIsOptional():
		r.Skip(l.name, typed, true)
	default:
		r.Invalid("", "the filter takes no per-route configuration")
	}
	return false
}

// judgeCORS makes a policy in the deprecated field a lack, if the filter that was left out would act on it.
func (l *link) judgeCORS(s *Scope, r config.Report) {
	if config.TypeName(l.missing.GetTypedConfig()) != "envoy.extensions.filters.http.cors.v3.Cors" {
		return
	}
	field := "typed_per_filter_config"
	switch {
	case s.Cors != nil && s.Kind == filter.Route:
		field = "route.cors"
	case s.Cors != nil:
		field = "cors"
	}
	r.At(field).Skip(l.name, &anypb.Any{TypeUrl: "type.googleapis.com/envoy.config.route.v3.CorsPolicy"}, l.missing.GetIsOptional())
}
