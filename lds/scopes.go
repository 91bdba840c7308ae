package lds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/lds/internal/rds"
)

// ScopeSource says where routing scopes and their tables come from.
type ScopeSource struct {
	Scopes     *corev3.ConfigSource // scoped_rds_config_source
	Locator    string               // srds_resources_locator, or empty
	Routes     *corev3.ConfigSource // rds_config_source
	StatPrefix string
}

func (s ScopeSource) resolve(sources *source.Set, r config.Report) source.Ref {
	const peer = "scoped_rds_config_source"
	if s.Locator == "" {
		return sources.Resolve(s.Scopes, r.At(peer))
	}
	return sources.ResolveCollection(xdstype.Scope, "srds_resources_locator", s.Locator, peer, s.Scopes, r).Apart()
}

// AppendScopeKey adds a fragment to the key of a scope, which starts empty.
func AppendScopeKey(key []byte, fragment string) []byte {
	return append(append(strconv.AppendInt(key, int64(len(fragment)), 10), ':'), fragment...)
}

// Scopes is the route tables of a filter's scopes, which the control plane keeps current.
type Scopes[T any] struct {
	manager  *Manager
	from     source.Ref
	newTable func(name string) *Live[T]
	serving  sync.Map // *servedScope[T], by key

	// The rest belongs to the loop. It is shared by the listener versions that have the filter, which all get the same updates.
	serial   uint64
	accepted map[string]routeScope // by name
	refused  error
	tables   map[string]*scopeTable[T]
	keys     map[string]string // by name: the key under which a scope is served
	users    map[*scopeUser[T]]struct{}
}

type scopeTable[T any] struct {
	*Live[T]
	settled  chan struct{} // closed when the first wait for it has ended
	demanded bool          // by a request; it belongs to the loop
}

type servedScope[T any] struct {
	name  string
	table *scopeTable[T]
}

// WatchScopes is [WatchRoutes] for the tables that the scopes of a source name. The listener waits for the first scopes, and for
// the table of each that is not on demand. Later, a scope that changes goes on as it was until its table has come. One whose
// key another has is rejected. The report stands at the connection manager.
func WatchScopes[T any](fc *FilterContext, from ScopeSource, compile func(Report, *routev3.RouteConfiguration) (T, error)) *Scopes[T] {
	m, r := managerOf(fc), fc.Report.At("scoped_routes")
	tables, newLive := m.env.Sources.Resolve(from.Routes, r.At("rds_config_source")), liveTables(fc, compile)
	s := &Scopes[T]{
		manager: m, from: from.resolve(m.env.Sources, r.At("scoped_rds")),
		newTable: func(name string) *Live[T] {
			return newLive(RouteSource{Name: name, StatPrefix: from.StatPrefix}, tables)
		},
		keys: map[string]string{}, users: map[*scopeUser[T]]struct{}{},
	}
	fc.needs.feeds = append(fc.needs.feeds, s)
	return s
}

// Find returns the table of the scope with that key, or nil if there is no such scope. See [AppendScopeKey] and [Live.Closed].
func (s *Scopes[T]) Find(key []byte) *Live[T] {
	if served := s.find(string(key)); served != nil {
		return served.table.Live
	}
	return nil
}

func (s *Scopes[T]) find(key string) *servedScope[T] {
	value, _ := s.serving.Load(key)
	served, _ := value.(*servedScope[T])
	return served
}

// Fetch asks for the table of a scope that is on demand, and waits for it: until ctx ends, and for 5 s at most.
func (s *Scopes[T]) Fetch(ctx context.Context, key []byte) error {
	served := s.find(string(key))
	if served == nil {
		return errors.New("no scope has the request's key")
	}
	select {
	case <-served.table.settled:
		return nil
	default:
	}
	s.manager.env.Loop.Post(func() { s.demand(served.table) })
	ctx, cancel := context.WithTimeoutCause(ctx, warm.DemandTimeout, initmgr.ErrTimeout)
	defer cancel()
	select {
	case <-served.table.settled:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("RDS for scope %q: %w", served.name, context.Cause(ctx))
	}
}

func (s *Scopes[T]) demand(t *scopeTable[T]) {
	if !t.demanded {
		t.demanded = true
		for u := range s.users {
			u.follow()
		}
	}
}

func (s *Scopes[T]) want(c *warm.Candidate) {
	u := &scopeUser[T]{Scopes: s, c: c, followed: map[string]*followedScope{}}
	c.OnEnd(func() { delete(s.users, u) })
	s.manager.scopes.Want(c, warm.Use[*warm.Members[*routeScope]]{Source: s.from, Name: cmp.Or(s.from.Collection(), allScopes), Apply: func(all *warm.Members[*routeScope]) error {
		s.users[u] = struct{}{}
		if all.Serial != s.serial {
			s.accept(all)
		}
		u.follow()
		return s.refused
	}})
}

func (s *Scopes[T]) mention(*warm.Candidate) {} // a wildcard or a glob names nothing

// accept settles which version of each scope counts, and stops serving those that have gone.
func (s *Scopes[T]) accept(all *warm.Members[*routeScope]) {
	before, owners, refused := s.accepted, map[string]string{}, map[string]error{}
	s.serial, s.accepted = all.Serial, map[string]routeScope{}
	claim := func(name string, scope routeScope) bool {
		if owners[scope.key] != "" {
			return false
		}
		scope.name = name
		if all.Lack != nil {
			scope.table = closedTable
		}
		owners[scope.key], s.accepted[name] = name, scope
		return true
	}
	var moved []*warm.Member[*routeScope]
	for m := range all.All() { // a key stays with the scope that has it
		if old, known := before[m.Name]; !known || old.key != scopeOf(m).key || !claim(m.Name, scopeOf(m)) {
			moved = append(moved, m)
		}
	}
	moved = slices.DeleteFunc(moved, func(m *warm.Member[*routeScope]) bool { return claim(m.Name, scopeOf(m)) })
	for _, m := range moved {
		refused[m.Name] = config.Finding{Path: "key", Err: fmt.Errorf("scope %q has the same key", owners[scopeOf(m).key])}
		if old, known := before[m.Name]; known {
			claim(m.Name, old)
		}
	}
	s.refused = warm.MemberErrors(refused, nil)

	closed := &scopeTable[T]{Live: &Live[T]{closed: true, watch: new(rds.Watch)}, settled: make(chan struct{})}
	closed.settle()
	tables := map[string]*scopeTable[T]{closedTable: closed}
	for _, scope := range s.accepted {
		if tables[scope.table] == nil {
			tables[scope.table] = s.tables[scope.table]
		}
		if tables[scope.table] == nil {
			tables[scope.table] = &scopeTable[T]{Live: s.newTable(scope.table), settled: make(chan struct{})}
		}
	}
	s.tables = tables
	for name := range s.keys {
		if _, stays := s.accepted[name]; !stays {
			s.withdraw(name)
		}
	}
}

func (s *Scopes[T]) serve(scope routeScope, table *scopeTable[T]) {
	if key, served := s.keys[scope.name]; served && key != scope.key {
		s.withdraw(scope.name)
	}
	s.keys[scope.name] = scope.key
	s.serving.Store(scope.key, &servedScope[T]{scope.name, table})
}

func (s *Scopes[T]) withdraw(name string) {
	if served := s.find(s.keys[name]); served != nil && served.name == name {
		s.serving.Delete(s.keys[name])
	}
	delete(s.keys, name)
}

// scopeUser is one listener version's use of the scopes.
type scopeUser[T any] struct {
	*Scopes[T]
	c        *warm.Candidate
	followed map[string]*followedScope // by name
}

type followedScope struct {
	routeScope
	sequel *warm.Sequel // nil while its table is not wanted
}

// follow brings the version's waits into line with the accepted scopes.
func (u *scopeUser[T]) follow() {
	for name, f := range u.followed {
		if _, stays := u.accepted[name]; !stays {
			f.close()
			delete(u.followed, name)
		}
	}
	for name, scope := range u.accepted {
		f, table := u.followed[name], u.tables[scope.table]
		wanted := !table.closed && (!scope.onDemand || table.demanded)
		if f == nil {
			f = new(followedScope)
			u.followed[name] = f
		}
		if f.routeScope == scope && wanted == (f.sequel != nil) {
			continue
		}
		f.routeScope = scope
		if !wanted {
			f.close()
			u.serve(scope, table)
			continue
		}
		if f.sequel == nil {
			f.sequel = u.c.Sequel("RDS of scope", initmgr.Key{Kind: "scope", Name: name})
		}
		f.sequel.Replace(func(c *warm.Candidate) { u.manager.routes.Want(c, table.watch) }, func() {
			u.serve(scope, table)
			table.settle()
		})
	}
}

func (t *scopeTable[T]) settle() {
	select {
	case <-t.settled:
	default:
		close(t.settled)
	}
}

func (f *followedScope) close() {
	if f.sequel != nil {
		f.sequel.Close()
		f.sequel = nil
	}
}
