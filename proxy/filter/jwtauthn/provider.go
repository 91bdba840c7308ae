package jwtauthn

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
)

// provider is a configured JwtProvider.
type provider struct {
	locations []location
	issuer    string   // empty for any
	audiences []string // empty for any
	subjects  *match.String
	// These are in seconds. A token's remaining lifetime is infinite if it has no expiry.
	skew, maxLifetime float64

	local  *keySet // or else
	remote *remote

	export
	forward, reroute bool
	failureKey       string // in the metadata
}

// newProvider reads cfg, at which the report stands.
func (d *definition) newProvider(ctx *filter.Context, cfg *jwtv3.JwtProvider, counters *counters, r config.Report) *provider {
	p := &provider{
		locations: newLocations(cfg), issuer: cfg.GetIssuer(), audiences: plainAudiences(cfg.GetAudiences()),
		skew: float64(cmp.Or(cfg.GetClockSkewSeconds(), 60)), maxLifetime: math.Inf(1),
		export: newExport(cfg, r), forward: cfg.GetForward(), reroute: cfg.GetClearRouteCache(), failureKey: cfg.GetFailedStatusInMetadata(),
	}
	if cfg.GetSubjects() != nil {
		p.subjects = new(match.NewString(cfg.GetSubjects(), r.At("subjects")))
	}
	switch {
	case cfg.GetMaxLifetime() != nil:
		p.maxLifetime = r.Duration("max_lifetime", cfg.GetMaxLifetime(), 0).Seconds()
	case cfg.GetRequireExpiration():
		p.maxLifetime = math.MaxFloat64
	}
	if cfg.GetRemoteJwks() != nil {
		p.remote = d.newRemote(ctx, cfg.GetRemoteJwks(), counters, r.At("remote_jwks"))
	} else if data, ok := r.DataSource("local_jwks", cfg.GetLocalJwks(), maxKeySet); ok {
		var err error
		p.local, err = parseKeySet(data)
		r.Fail("local_jwks", err)
	}
	return p
}

func plainAudiences(audiences []string) (plain []string) {
	for _, audience := range audiences {
		plain = append(plain, plainAudience(audience))
	}
	return plain
}

func (p *provider) judgeClaims(t *token, audiences []string) status {
	now := float64(time.Now().Unix())
	switch {
	case p.issuer != "" && t.issuer != p.issuer:
		return unknownIssuer
	case now+p.skew < t.notBefore:
		return notYetValid
	case now > t.expiry+p.skew:
		return expired
	case len(audiences) > 0 && !slices.ContainsFunc(t.audiences, func(a string) bool { return slices.Contains(audiences, a) }):
		return audienceNotAllowed
	case p.subjects != nil && !p.subjects.Match(t.subject), t.expiry-now > p.maxLifetime:
		return verificationFails
	}
	return verified
}

// verify judges a token for these audiences.
func (p *provider) verify(ctx context.Context, t *token, audiences []string) (*proof, status) {
	if s := p.judgeClaims(t, audiences); s != verified {
		return nil, s
	}
	keys := p.local
	if p.remote != nil {
		keys = p.remote.keys(ctx)
	}
	if keys == nil {
		return nil, fetchFailed
	}
	if known := t.proof.Load(); known != nil && known.by == p && known.keys == keys {
		return known, verified
	}
	if s := keys.verify(t); s != verified {
		return nil, s
	}
	proven := &proof{by: p, keys: keys}
	p.fill(proven, t)
	t.proof.Store(proven)
	return proven, verified
}
