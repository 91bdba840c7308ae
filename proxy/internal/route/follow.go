package route

import (
	"net/http"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	allowv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/internal_redirect/allow_listed_routes/v3"
	statev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/internal_redirect/filter_state/v3"
	previousv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/internal_redirect/previous_routes/v3"
	schemev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/internal_redirect/safe_cross_scheme/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/headername"
	"github.com/hearth/hearth/proxy/stream"
)

// Follow is an internal_redirect_policy: which of a host's redirects the proxy follows itself.
type Follow struct {
	// Limit is how many redirects a request may have followed, this one included.
	Limit       int
	CrossScheme bool
	// Copied names the headers that the next request takes from the redirect.
	Copied []string

	statuses   []uint32
	predicates []func(Hop) bool
}

// Hop is a redirect that might be followed.
type Hop struct {
	*stream.Info
	// Visited names the routes that the request has taken, and To the one that it would take.
	Visited []string
	To      string
	// Upgrades says that it leads from http to https.
	Upgrades bool
}

// newFollow returns nil if the route follows no redirect.
func newFollow(r config.Report, action *routev3.RouteAction) *Follow {
	cfg := action.GetInternalRedirectPolicy()
	if cfg == nil {
		if action.GetInternalRedirectAction() != routev3.RouteAction_HANDLE_INTERNAL_REDIRECT {
			return nil
		}
		cfg = &routev3.InternalRedirectPolicy{MaxInternalRedirects: action.GetMaxInternalRedirects()}
	}
	r = r.At("internal_redirect_policy")
	f := &Follow{Limit: config.Count(cfg.GetMaxInternalRedirects(), 1), CrossScheme: cfg.GetAllowCrossSchemeRedirect(), statuses: cfg.GetRedirectResponseCodes()}
	if len(f.statuses) == 0 {
		f.statuses = []uint32{http.StatusFound}
	}
	for i, name := range cfg.GetResponseHeadersToCopy() {
		f.Copied = append(f.Copied, headername.Editable(name, r.Index("response_headers_to_copy", i)))
	}
	for i, predicate := range cfg.GetPredicates() {
		f.predicates = append(f.predicates, newPredicate(r.Index("predicates", i).At("typed_config"), predicate.GetTypedConfig()))
	}
	return f
}

func newPredicate(r config.Report, typed *anypb.Any) func(Hop) bool {
	allow, state := new(allowv3.AllowListedRoutesConfig), new(statev3.FilterStateConfig)
	previous, scheme := new(previousv3.PreviousRoutesConfig), new(schemev3.SafeCrossSchemeConfig)
	switch config.TypeName(typed) {
	case proto.MessageName(allow):
		r.Unpack(typed, allow)
		return func(h Hop) bool { return slices.Contains(allow.GetAllowedRouteNames(), h.To) }
	case proto.MessageName(state):
		r.Unpack(typed, state)
		return func(h Hop) bool {
			if entry := h.FilterState(state.GetRedirectEnabledKey()); entry != nil {
				return entry.String() == "true"
			}
			return state.GetRedirectIfAbsent()
		}
	case proto.MessageName(previous):
		r.Unpack(typed, previous)
		return func(h Hop) bool { return !slices.Contains(h.Visited, h.To) }
	case proto.MessageName(scheme):
		r.Unpack(typed, scheme)
		return func(h Hop) bool { return !h.Upgrades }
	}
	r.Unsupported("", "internal redirect predicate "+string(config.TypeName(typed)))
	return nil
}

// Covers reports whether responses of this status are followed. The policy may be nil.
func (f *Follow) Covers(status int) bool {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return f != nil && slices.Contains(f.statuses, uint32(status))
	}
	return false
}

// Accepts reports whether every predicate does.
func (f *Follow) Accepts(h Hop) bool {
	return !slices.ContainsFunc(f.predicates, func(accepts func(Hop) bool) bool { return !accepts(h) })
}
