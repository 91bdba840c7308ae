package jwtauthn

import (
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
)

const (
	namespace = "envoy.filters.http.jwt_authn"
	// maxSignatures bounds what one request can make the proxy verify.
	maxSignatures = 32
)

// check is the filter's work on one request.
type check struct {
	*authn
	x          *filter.Exchange
	head       *match.Head // the exchange's, as it now stands
	forged     bool        // the client sent a header that only the proxy may set
	reroute    bool
	signatures int
	// In a dry run no key set is fetched, and unfetched says that one was needed.
	dry, unfetched bool
}

func (c *check) find(all []found, locations []location) []found {
	for _, l := range locations {
		all = l.find(all, c.head)
	}
	return all
}

func (c *check) parse(text string) (*token, status) {
	if t, ok := c.cache.Get(text); ok {
		c.stats.cacheHit.Add(1)
		return t, verified
	}
	c.stats.cacheMiss.Add(1)
	return parseToken(strings.Clone(text)) // the cache must not hold on to the rest of a request's head
}

// verify judges a token. If it is good, the request gets what the provider exports.
func (c *check) verify(p *provider, t *token, at location, audiences []string) status {
	if c.signatures == maxSignatures {
		return verificationFails
	}
	if c.dry {
		p = c.withoutFetching(p)
	}
	known := t.proof.Load()
	proven, s := p.verify(c.x.Context(), t, audiences)
	c.unfetched = c.unfetched || s == fetchFailed
	if s == verificationFails || s == verified && proven != known {
		c.signatures++
	}
	if s != verified {
		return s
	}
	if known == nil && len(t.text) <= c.maxCachedToken {
		c.cache.Add(t.text, t)
	}
	c.export(p, proven, at)
	return verified
}

func (c *check) export(p *provider, proven *proof, at location) {
	x := c.x
	if !p.forward {
		at.clear(x)
		if at.kind == inParameter {
			c.head = x.Head()
		}
	}
	c.setHeaders(proven.headers)
	if p.headerKey != "" {
		x.SetMetadata(namespace, p.headerKey, proven.header)
	}
	if p.payloadKey != "" {
		x.SetMetadata(namespace, p.payloadKey, proven.payload)
	}
	if p.reroute && (len(proven.headers) > 0 || p.payloadKey != "" || c.forged) {
		c.reroute = true
	}
}

// exportUnverified passes on the claims of a bad token. They go to headers alone, since metadata has no mark to tell
// them from verified ones.
func (c *check) exportUnverified(p *provider, t *token) {
	var claimed proof
	p.fill(&claimed, t)
	c.setHeaders(claimed.headers)
}

func (c *check) setHeaders(fields []httpio.Field) {
	h := c.x.Request.Header
	for _, field := range fields { // a requirement may come to one provider twice
		delete(h, field.Name)
	}
	for _, field := range fields {
		h[field.Name] = append(h[field.Name], field.Value)
	}
}

// failed notes a failure in the metadata, if there is a provider that asks for that, and returns it.
func (c *check) failed(p *provider, s status) status {
	if p != nil && p.failureKey != "" {
		c.x.SetMetadata(namespace, p.failureKey, structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{
			"code": structpb.NewNumberValue(float64(s)), "message": structpb.NewStringValue(s.String()),
		}}))
	}
	return s
}
