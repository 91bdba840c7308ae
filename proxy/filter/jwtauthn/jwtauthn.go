package jwtauthn

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/base/share"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/challenge"
	"github.com/hearth/hearth/proxy/filter/internal/tally"
	"github.com/hearth/hearth/proxy/internal/route"
)

const (
	defaultCacheSize = 1000 // for each provider; Envoy's 100 are for each of its threads
	maxCacheSize     = 1 << 20
	defaultTokenSize = 4096
)

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(jwtv3.JwtAuthentication)), Fields: fields, Denies: true, KeepsNothing: true, Build: new(definition).build}
}

type definition struct {
	remotes share.Registry[remoteKey, *remote]
}

// authn is a configured filter.
type authn struct {
	providers []*provider // by name
	byName    map[string]*provider
	locations []location // of all providers
	reserved  []string   // the headers that providers fill
	steering  []string   // those of them on which routes may match

	rules    []rule
	named    map[string]*requirement
	stateKey string
	byState  map[string]*requirement

	bypassPreflight, terse bool

	cache          *lru.Cache[string, *token] // of tokens that a provider has verified
	maxCachedToken int
	stats          counters
}

type rule struct {
	match    route.Match
	requires *requirement
}

type counters struct{ allowed, denied, preflight, fetched, fetchFailed, cacheHit, cacheMiss *atomic.Uint64 }

func (d *definition) build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(jwtv3.JwtAuthentication)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	group := tally.Group{Scope: ctx.Stats(), Filter: "jwt_authn", Label: "envoy_jwt_authn_prefix", Prefix: cfg.GetStatPrefix()}
	counter := func(name string) *atomic.Uint64 { return group.Manager(ctx.StatPrefix, name) }
	a := &authn{
		byName: map[string]*provider{}, bypassPreflight: cfg.GetBypassCorsPreflight(), terse: cfg.GetStripFailureResponse(),
		stats: counters{
			allowed: counter("allowed"), denied: counter("denied"), preflight: counter("cors_preflight_bypassed"),
			fetched: counter("jwks_fetch_success"), fetchFailed: counter("jwks_fetch_failed"),
			cacheHit: counter("jwt_cache_hit"), cacheMiss: counter("jwt_cache_miss"),
		},
	}
	var cacheSize uint64
	for _, name := range slices.Sorted(maps.Keys(cfg.GetProviders())) {
		own := cfg.GetProviders()[name]
		a.add(name, d.newProvider(ctx, own, &a.stats, r.At("providers["+name+"]")))
		cacheSize += uint64(cmp.Or(own.GetJwtCacheConfig().GetJwtCacheSize(), defaultCacheSize))
		a.maxCachedToken = max(a.maxCachedToken, int(cmp.Or(own.GetJwtCacheConfig().GetJwtMaxTokenSize(), defaultTokenSize)))
	}
	a.cache, _ = lru.New[string, *token](int(min(max(cacheSize, 1), maxCacheSize))) // the size is positive
	a.compileRules(cfg, r)
	return &filter.Filter{Hooks: a.hooks(a.choose), PerRoute: a.perRoute}
}

func (a *authn) add(name string, p *provider) {
	a.providers, a.byName[name] = append(a.providers, p), p
	a.reserved = append(a.reserved, p.headerNames()...)
	if p.reroute {
		a.steering = append(a.steering, p.headerNames()...)
	}
	for _, l := range p.locations {
		if !slices.Contains(a.locations, l) {
			a.locations = append(a.locations, l)
		}
	}
}

func (a *authn) compileRules(cfg *jwtv3.JwtAuthentication, r config.Report) {
	compile := func(field string, all map[string]*jwtv3.JwtRequirement) map[string]*requirement {
		compiled := make(map[string]*requirement, len(all))
		for _, name := range slices.Sorted(maps.Keys(all)) {
			compiled[name] = a.newRequirement(all[name], r.At(field+"["+name+"]"))
		}
		return compiled
	}
	a.named = compile("requirement_map", cfg.GetRequirementMap())
	a.stateKey, a.byState = cfg.GetFilterStateRules().GetName(), compile("filter_state_rules.requires", cfg.GetFilterStateRules().GetRequires())
	for i, own := range cfg.GetRules() {
		r := r.Index("rules", i)
		requires := a.newRequirement(own.GetRequires(), r.At("requires"))
		if name := own.GetRequirementName(); name != "" {
			requires = a.named[name]
			if cfg.GetRequirementMap()[name] == nil {
				r.Invalid("requirement_name", "%q is not in requirement_map", name)
			}
		}
		a.rules = append(a.rules, rule{route.NewMatch(own.GetMatch(), r.At("match")), requires})
	}
}

// chooser returns the requirement for a request, or nil.
type chooser func(*filter.Exchange, *match.Head) *requirement

// choose is the [chooser] of a route that names no requirement.
func (a *authn) choose(x *filter.Exchange, head *match.Head) *requirement {
	q := route.Query{Info: &x.Info, Head: head, Random: rand.Uint64()}
	for i := range a.rules {
		if a.rules[i].match.Matches(q) {
			return a.rules[i].requires
		}
	}
	if entry := x.FilterState(a.stateKey); entry != nil {
		return a.byState[entry.String()]
	}
	return nil
}

func (a *authn) perRoute(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(jwtv3.PerRouteConfig)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	name := cfg.GetRequirementName()
	requires, known := a.named[name]
	if name == "" || known {
		return &filter.Filter{Hooks: a.hooks(func(*filter.Exchange, *match.Head) *requirement { return requires })}
	}
	// This is no fault of the table, since the listener that has the name may be on its way.
	text := "Wrong requirement_name: " + name
	reply := &filter.Reply{Status: http.StatusForbidden, Details: details(text)}
	if !a.terse {
		reply.Body = "Failed JWT authentication: " + text
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: func(*filter.Exchange) *filter.Reply {
		a.stats.denied.Add(1)
		return reply
	}, Explain: func(*filter.Exchange) filter.Verdict {
		return filter.Verdict{Text: "denies it: the route names a requirement that is not in requirement_map", Reply: reply}
	}}}
}

func (a *authn) hooks(choose chooser) filter.Hooks {
	return filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
		c := check{authn: a, x: x}
		return c.run(choose)
	}, Explain: func(x *filter.Exchange) filter.Verdict { return a.explain(x, choose) }}
}

// run returns nil if the request may go on.
func (c *check) run(choose chooser) *filter.Reply {
	a, x := c.authn, c.x
	c.head = x.Head()
	steered := slices.ContainsFunc(a.steering, func(name string) bool { return x.Request.Header[name] != nil })
	for _, name := range a.reserved {
		c.forged = c.forged || x.Request.Header[name] != nil
		delete(x.Request.Header, name)
	}
	if a.bypassPreflight && isPreflight(x.Request) {
		a.stats.preflight.Add(1)
	} else if requires := choose(x, c.head); requires != nil {
		asked := *c.head
		if s := c.meet(requires); s != verified {
			return a.deny(&asked, s)
		}
	}
	judged := x.Route
	if c.reroute || steered {
		x.Reroute()
	}
	if !c.reroute && x.Route != judged { // a forged claim chose the route, and the right one may have another requirement
		return a.deny(x.Head(), missing)
	}
	a.stats.allowed.Add(1)
	return nil
}

func isPreflight(req *http.Request) bool {
	return req.Method == http.MethodOptions && req.Header.Get("Origin") != "" && req.Header.Get("Access-Control-Request-Method") != ""
}

func (a *authn) deny(asked *match.Head, s status) *filter.Reply {
	a.stats.denied.Add(1)
	reply := &filter.Reply{Status: http.StatusUnauthorized, Details: details(s.String())}
	if s == audienceNotAllowed {
		reply.Status = http.StatusForbidden
	}
	if a.terse {
		return reply
	}
	parameters := `, error="invalid_token"`
	if s == missing {
		parameters = ""
	}
	reply.Body, reply.Header = s.String(), challenge.Header("Bearer", challenge.Realm(asked), parameters)
	return reply
}

func details(text string) string {
	return "jwt_authn_access_denied{" + strings.Join(strings.Fields(text), "_") + "}"
}
