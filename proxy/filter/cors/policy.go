package cors

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// policy holds, of each setting, the value of the most specific level that has one.
type policy struct {
	origins                                 []match.String
	methods, headers, exposed, maxAge       string
	credentials, privateNetwork, answersAll bool
	enabled, shadow                         config.RuntimeChance
}

// policyConfig is the filter's CorsPolicy, or the deprecated one of a route table.
type policyConfig interface {
	GetAllowOriginStringMatch() []*matcherv3.StringMatcher
	GetAllowMethods() string
	GetAllowHeaders() string
	GetExposeHeaders() string
	GetMaxAge() string
	GetAllowCredentials() *wrapperspb.BoolValue
	GetAllowPrivateNetworkAccess() *wrapperspb.BoolValue
	GetForwardNotMatchingPreflights() *wrapperspb.BoolValue
	GetFilterEnabled() *corev3.RuntimeFractionalPercent
	GetShadowEnabled() *corev3.RuntimeFractionalPercent
}

func (p *policy) override(cfg policyConfig, r config.Report) {
	if matchers := cfg.GetAllowOriginStringMatch(); len(matchers) > 0 {
		p.origins = make([]match.String, len(matchers))
		for i, m := range matchers {
			p.origins[i] = match.NewString(m, r.Index("allow_origin_string_match", i))
		}
	}
	p.methods, p.headers = cmp.Or(cfg.GetAllowMethods(), p.methods), cmp.Or(cfg.GetAllowHeaders(), p.headers)
	p.exposed, p.maxAge = cmp.Or(cfg.GetExposeHeaders(), p.exposed), cmp.Or(cfg.GetMaxAge(), p.maxAge)
	p.credentials = config.Or(cfg.GetAllowCredentials(), p.credentials)
	p.privateNetwork = config.Or(cfg.GetAllowPrivateNetworkAccess(), p.privateNetwork)
	p.answersAll = !config.Or(cfg.GetForwardNotMatchingPreflights(), !p.answersAll)
	p.enabled, p.shadow = r.RuntimeChance(cfg.GetFilterEnabled(), config.Always), r.RuntimeChance(cfg.GetShadowEnabled(), 0)
}

// allows takes a matcher that accepts "*" to stand for every origin, as Envoy does.
func (p *policy) allows(origin string) bool {
	return slices.ContainsFunc(p.origins, func(m match.String) bool { return m.Match("*") || m.Match(origin) })
}

// permit writes the answer to a preflight request.
func (p *policy) permit(answer, request http.Header) {
	orAsked := func(allowed, name string) string {
		if allowed == "*" { // a browser takes a star literally when it sends credentials
			return strings.Join(request[name], ",")
		}
		return allowed
	}
	setIfAny(answer, "Access-Control-Allow-Methods", orAsked(p.methods, "Access-Control-Request-Method"))
	setIfAny(answer, "Access-Control-Allow-Headers", orAsked(p.headers, "Access-Control-Request-Headers"))
	setIfAny(answer, "Access-Control-Max-Age", p.maxAge)
	if p.privateNetwork && request.Get("Access-Control-Request-Private-Network") == "true" {
		answer.Set("Access-Control-Allow-Private-Network", "true")
	}
}

func setIfAny(h http.Header, name, value string) {
	if value != "" {
		h.Set(name, value)
	}
}
