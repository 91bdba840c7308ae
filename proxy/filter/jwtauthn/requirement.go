package jwtauthn

import (
	"cmp"
	"slices"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"

	"github.com/hearth/hearth/config"
)

type requirementKind uint8

const (
	nothing requirementKind = iota
	oneProvider
	anyProvider // each token is judged by the provider of its issuer
	anyOf
	allOf
)

// requirement is a compiled JwtRequirement. The zero value is always met.
type requirement struct {
	kind                      requirementKind
	provider                  *provider
	audiences                 []string
	parts                     []*requirement
	allowMissing, allowFailed bool
	statusHeader              string // if set, a bad token yields its claims too, and this header says so
}

// newRequirement compiles cfg, at which the report stands.
func (a *authn) newRequirement(cfg *jwtv3.JwtRequirement, r config.Report) *requirement {
	switch kind := cfg.GetRequiresType().(type) {
	case *jwtv3.JwtRequirement_ProviderName:
		return a.requireProvider(kind.ProviderName, nil, r.At("provider_name"))
	case *jwtv3.JwtRequirement_ProviderAndAudiences:
		with := kind.ProviderAndAudiences
		return a.requireProvider(with.GetProviderName(), with.GetAudiences(), r.At("provider_and_audiences.provider_name"))
	case *jwtv3.JwtRequirement_AllowMissing:
		return &requirement{kind: anyProvider, allowMissing: true}
	case *jwtv3.JwtRequirement_AllowMissingOrFailed:
		return &requirement{kind: anyProvider, allowFailed: true}
	case *jwtv3.JwtRequirement_ExtractOnlyWithoutValidation:
		name := cmp.Or(kind.ExtractOnlyWithoutValidation.GetVerificationStatusHeader(), "x-jwt-signature-verified")
		name = headerName(name, r.At("extract_only_without_validation.verification_status_header"))
		a.reserved = append(a.reserved, name)
		return &requirement{kind: anyProvider, allowFailed: true, statusHeader: name}
	case *jwtv3.JwtRequirement_RequiresAll:
		all := &requirement{kind: allOf}
		for i, part := range kind.RequiresAll.GetRequirements() {
			all.parts = append(all.parts, a.newRequirement(part, r.Index("requires_all.requirements", i)))
		}
		return all
	case *jwtv3.JwtRequirement_RequiresAny:
		// Here allow_missing and allow_missing_or_failed pardon the other parts, and look for no tokens of their own.
		some := &requirement{kind: anyOf}
		for i, cfg := range kind.RequiresAny.GetRequirements() {
			if cfg.GetAllowMissing() != nil || cfg.GetAllowMissingOrFailed() != nil {
				some.allowMissing, some.allowFailed = true, some.allowFailed || cfg.GetAllowMissingOrFailed() != nil
				continue
			}
			some.parts = append(some.parts, a.newRequirement(cfg, r.Index("requires_any.requirements", i)))
		}
		if len(some.parts) == 0 {
			some.kind = anyProvider
		}
		return some
	}
	return new(requirement)
}

func (a *authn) requireProvider(name string, audiences []string, r config.Report) *requirement {
	p := a.byName[name]
	if p == nil {
		r.Invalid("", "%q is not in providers", name)
		return nil
	}
	q := &requirement{kind: oneProvider, provider: p, audiences: p.audiences}
	if len(audiences) > 0 {
		q.audiences = plainAudiences(audiences)
	}
	return q
}

// meet verifies the tokens that a requirement asks for.
func (c *check) meet(q *requirement) (s status) {
	switch q.kind {
	case oneProvider:
		s = c.byProvider(q.provider, q.audiences)
	case anyProvider:
		s = c.byIssuer(q.statusHeader)
	case allOf:
		for i := 0; i < len(q.parts) && s == verified; i++ {
			s = c.meet(q.parts[i])
		}
	case anyOf:
		s = missing
		for i := 0; i < len(q.parts) && s != verified; i++ {
			s = moreTelling(s, c.meet(q.parts[i]))
		}
	}
	if q.allowFailed || q.allowMissing && s == missing {
		return verified
	}
	return s
}

// moreTelling chooses between the outcomes of two alternatives. That a token is another provider's says little, and
// that there is none says least.
func moreTelling(old, latest status) status {
	if old == missing || latest != missing && latest != unknownIssuer {
		return latest
	}
	return old
}

func (c *check) byProvider(p *provider, audiences []string) status {
	tokens := c.find(make([]found, 0, 2), p.locations)
	if len(tokens) == 0 {
		return c.failed(p, missing)
	}
	for _, f := range tokens {
		t, s := c.parse(f.text)
		if s == verified {
			s = c.verify(p, t, f.at, audiences)
		}
		if s != verified {
			return c.failed(p, s)
		}
	}
	return verified
}

// byIssuer verifies every token in any provider's locations, and returns the first failure.
func (c *check) byIssuer(statusHeader string) (first status) {
	var only *provider
	if len(c.providers) == 1 {
		only = c.providers[0]
	}
	tokens := c.find(nil, c.locations)
	if len(tokens) == 0 {
		return c.failed(only, missing)
	}
	for _, f := range tokens {
		p := only
		t, s := c.parse(f.text)
		if s == verified {
			p, s = cmp.Or(c.providerOf(t.issuer, f.at), c.providerOf("", f.at)), unknownIssuer
			if p != nil {
				s = c.verify(p, t, f.at, p.audiences)
			}
			if p != nil && s != verified && statusHeader != "" {
				c.exportUnverified(p, t)
			}
		}
		if s != verified {
			first = cmp.Or(first, c.failed(cmp.Or(p, only), s))
		}
	}
	if first != verified && statusHeader != "" {
		c.x.Request.Header[statusHeader] = []string{"false"}
	}
	return first
}

func (a *authn) providerOf(issuer string, at location) *provider {
	for _, p := range a.providers {
		if p.issuer == issuer && slices.Contains(p.locations, at) {
			return p
		}
	}
	return nil
}
