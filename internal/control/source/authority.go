package source

import (
	"slices"
	"strings"
	"unique"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/internal/proto/xdstype"
)

// authorities is the bootstrap's config_sources and default_config_source.
type authorities struct {
	named    map[string]Ref
	fallback *Ref
}

// AddAuthorities gives the sources of xdstp names. The report stands at the bootstrap. Call it before any source is resolved.
func (s *Set) AddAuthorities(sources []*corev3.ConfigSource, fallback *corev3.ConfigSource, r config.Report) {
	s.authorities.named = map[string]Ref{}
	for i, cs := range slices.Backward(sources) { // the first to name an authority has it
		ref := s.Resolve(cs, r.Index("config_sources", i))
		for _, authority := range cs.GetAuthorities() {
			s.authorities.named[authority.GetName()] = ref
		}
	}
	if fallback != nil {
		s.authorities.fallback = new(s.Resolve(fallback, r.At("default_config_source")))
	}
}

// ResolveFor is [Set.Resolve] for the resource of that name, whose authority may choose another source than its peer: the one
// that stands beside the name, if there is one. In order, an xdstp name takes a peer that lists its authority, the first of
// the bootstrap's config_sources that does, a peer that lists none, and the default_config_source.
func (s *Set) ResolveFor(name string, peer *corev3.ConfigSource, r config.Report) Ref {
	if !xdstp.Is(name) {
		return s.Resolve(peer, r)
	}
	authority, _ := xdstp.Split(name)
	listed := slices.ContainsFunc(peer.GetAuthorities(), func(a *xdscorev3.Authority) bool { return a.GetName() == authority })
	ref, known := s.authorities.named[authority]
	switch {
	case listed, !known && peer.GetConfigSourceSpecifier() != nil && len(peer.GetAuthorities()) == 0:
		return s.Resolve(peer, r)
	case known:
	case s.authorities.fallback != nil:
		ref = *s.authorities.fallback
	default:
		r.Invalid("", "no source has the authority %q, and the bootstrap has no default_config_source", authority)
	}
	ref.Timeout = r.Duration("initial_fetch_timeout", peer.GetInitialFetchTimeout(), ref.Timeout)
	return ref
}

// ResolveCollection is [Set.ResolveFor] for a locator in field, which must be a glob of the type. The report stands at the
// message that has both the locator and the peer, which is in peerField.
func (s *Set) ResolveCollection(typ *xdstype.Type, field, locator, peerField string, peer *corev3.ConfigSource, r config.Report) Ref {
	_, path := xdstp.Split(locator)
	switch {
	case strings.HasPrefix(locator, "file:"), strings.HasPrefix(locator, "http:"), xdstp.Is(locator) && strings.Contains(locator, "#"):
		r.Unsupported(field, "a locator with directives, or with another scheme than xdstp")
	case !xdstp.Is(locator):
		r.Invalid(field, "%q is not of the form xdstp://authority/%s/path/*", locator, typ.Name())
	case !xdstp.IsGlob(locator):
		r.Unsupported(field, "a list collection; a glob, which ends in /*, works")
	case !strings.HasPrefix(path, typ.Name()+"/"):
		r.Invalid(field, "the resource type in %q must be %s", locator, typ.Name())
	default:
		ref := s.ResolveFor(locator, peer, r.At(peerField))
		ref.collection = unique.Make(identity{key: xdstp.Canonical(locator)})
		return ref
	}
	return Ref{}
}

// Collection is the glob that stands in place of a wildcard, or empty.
func (r Ref) Collection() string {
	if r.collection == (unique.Handle[identity]{}) {
		return ""
	}
	return r.collection.Value().key
}
