package router

import (
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/route"
)

// scopes chooses a request's route table by a key that is made of its headers.
type scopes struct {
	fragments []fragment
	inline    map[string]*boundTable   // by key
	live      *lds.Scopes[*boundTable] // nil for an inline list
}

// fragment takes one part of a key from a header.
type fragment struct {
	header    match.Name
	separator string // between elements; empty for one
	index     int
	key, pair string // if key is set, the element is the one that starts with key and pair
}

func newScopes(fc *lds.FilterContext, manager *hcmv3.HttpConnectionManager, env route.Env) *scopes {
	cfg, r, s := manager.GetScopedRoutes(), fc.Report.At("scoped_routes"), new(scopes)
	for i, f := range cfg.GetScopeKeyBuilder().GetFragments() {
		h := f.GetHeaderValueExtractor()
		if h.GetExtractType() == nil || h.GetElementSeparator() == "" && h.GetIndex() != 0 {
			r.At("scope_key_builder").Index("fragments", i).Invalid("header_value_extractor", "needs an element, or an index, which is 0 without an element_separator")
		}
		s.fragments = append(s.fragments, fragment{
			match.NewName(h.GetName()), h.GetElementSeparator(), int(h.GetIndex()), h.GetElement().GetKey(), h.GetElement().GetSeparator(),
		})
	}
	if srds := cfg.GetScopedRds(); srds != nil {
		env.Inline = false
		from := lds.ScopeSource{
			Scopes: srds.GetScopedRdsConfigSource(), Locator: srds.GetSrdsResourcesLocator(), Routes: cfg.GetRdsConfigSource(), StatPrefix: manager.GetStatPrefix(),
		}
		s.live = lds.WatchScopes(fc, from, func(r config.Report, cfg *routev3.RouteConfiguration) (*boundTable, error) {
			r.Check(cfg)
			table, chains := route.Compile(r, env, cfg)
			return &boundTable{table, chains}, nil
		})
		return s
	}
	s.inline = map[string]*boundTable{}
	for i, scope := range cfg.GetScopedRouteConfigurationsList().GetScopedRouteConfigurations() {
		r := r.At("scoped_route_configurations_list").Index("scoped_route_configurations", i)
		var key []byte
		for _, f := range scope.GetKey().GetFragments() {
			key = lds.AppendScopeKey(key, f.GetStringKey())
		}
		switch {
		case scope.GetRouteConfiguration() == nil || scope.GetRouteConfigurationName() != "" || scope.GetOnDemand():
			r.Invalid("route_configuration", "an inline scope must hold its route table, and can neither name one nor be on demand")
		case s.inline[string(key)] != nil:
			r.Invalid("key", "another scope has the same key")
		default:
			s.inline[string(key)] = compileInline(r.At("route_configuration"), env, scope.GetRouteConfiguration())
		}
	}
	return s
}

// key returns nil if the request lacks a fragment.
func (s *scopes) key(head *match.Head, room []byte) []byte {
	for i := range s.fragments {
		text, found := s.fragments[i].extract(head)
		if !found {
			return nil
		}
		room = lds.AppendScopeKey(room, text)
	}
	return room
}

func (f *fragment) extract(head *match.Head) (string, bool) {
	if _, present := head.Get(f.header); !present {
		return "", false
	}
	rest := head.First(f.header)
	for i, more := 0, true; more; i++ {
		element := rest
		more = false
		if f.separator != "" {
			element, rest, more = strings.Cut(rest, f.separator)
		}
		if f.key == "" && i == f.index {
			return element, true
		}
		if key, value, _ := strings.Cut(element, f.pair); f.key != "" && key == f.key {
			return value, true
		}
	}
	return "", false
}

var closedScope = &boundTable{Table: route.Closed}

// find returns nil if the request is in no scope, or its table has not come. The second result is nil unless RDS supplies it.
func (s *scopes) find(head *match.Head) (*boundTable, *lds.Live[*boundTable]) {
	key := s.key(head, make([]byte, 0, 128))
	if s.live == nil || key == nil {
		return s.inline[string(key)], nil
	}
	live := s.live.Find(key)
	if live == nil {
		return nil, nil
	}
	if live.Closed() {
		return closedScope, nil
	}
	table, _ := live.Load()
	return table, live
}
