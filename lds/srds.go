package lds

import (
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
)

// allScopes is the one collection of a source's scopes, unless a locator names another.
const allScopes = "scopes"

var scopeMessage = (*routev3.ScopedRouteConfiguration)(nil).ProtoReflect().Descriptor()

// routeScope is one version of a ScopedRouteConfiguration.
type routeScope struct {
	name, key, table string
	onDemand         bool
}

// closedTable is what a closed scope has in place of its table's name.
const closedTable = ""

// scopeOf returns a member's scope. One that is closed keeps its key, or has one that no request does.
func scopeOf(m *warm.Member[*routeScope]) routeScope {
	switch {
	case m.Lack == nil:
		return *m.Value
	case m.Wire == nil:
		return routeScope{key: "closed " + m.Name, table: closedTable}
	}
	return routeScope{key: m.Value.key, table: closedTable}
}

// closedScopes returns nil if there are none. Their NACKs are the feed's.
func closedScopes(all *warm.Members[*routeScope]) *warm.Verdict {
	if all.Lack != nil {
		return &warm.Verdict{Closed: []config.Closed{{Part: "every scope", Cause: config.Finding{Err: all.Lack}}}}
	}
	var closed []config.Closed
	for m := range all.All() {
		if m.Lack != nil {
			closed = append(closed, config.Closed{Part: "scope " + strconv.Quote(m.Name), Cause: config.Finding{Err: m.Lack}})
		}
	}
	if closed == nil {
		return nil
	}
	return &warm.Verdict{Closed: closed}
}

func newScopeFeed(env *warm.Env) *warm.Feed[*warm.Members[*routeScope]] {
	return warm.NewCollections(env, warm.CollectionOptions[*routeScope]{
		Kind: "routing scopes", Service: "SRDS", Message: scopeMessage, Of: func(string) string { return allScopes },
		Matching: []protoreflect.Name{"name", "key", "route_configuration_name"}, Verdict: closedScopes,
		Decode: func(wire []byte, r config.Report) *routeScope {
			cfg := new(routev3.ScopedRouteConfiguration)
			if !r.With(Fields).Decode(wire, cfg) {
				return new(routeScope)
			}
			if cfg.GetRouteConfigurationName() == "" {
				r.Invalid("route_configuration_name", "a scope from SRDS must name its route table")
			}
			var key []byte
			for _, fragment := range cfg.GetKey().GetFragments() {
				key = AppendScopeKey(key, fragment.GetStringKey())
			}
			return &routeScope{key: string(key), table: cfg.GetRouteConfigurationName(), onDemand: cfg.GetOnDemand()}
		},
	})
}
