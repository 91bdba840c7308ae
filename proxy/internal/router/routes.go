package router

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"sync/atomic"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/route"
)

// boundTable is a route table with one router's filters at each of its levels.
type boundTable struct {
	*route.Table
	chains route.Chains // nil if the filters failed, and then every route is closed
}

// routes follows a router's table. Routers whose filters are configured alike share one from RDS, which only one of them has
// compiled. The others follow their own filters down it when their first request comes.
type routes struct {
	live   *lds.Live[*route.Table] // nil for an inline table
	scopes *scopes                 // if set, nothing else is
	own    *chain.Chain
	rules  config.Report

	serving atomic.Pointer[boundTable]

	mu       sync.Mutex
	compiled *boundTable // the latest that this router has compiled, until it serves
}

func (rs *routes) open(fc *lds.FilterContext, cfg *hcmv3.HttpConnectionManager, own *chain.Chain) {
	rds := cfg.GetRds()
	env := route.Env{
		Cluster: fc.Cluster, ClusterExists: fc.ClusterExists,
		BufferLimit: fc.BufferLimit, Inline: rds == nil, Chain: own,
	}
	if cfg.GetScopedRoutes() != nil {
		rs.scopes = newScopes(fc, cfg, env)
		return
	}
	if rds == nil {
		fc.Report.At("route_config").Check(cfg.GetRouteConfig())
		rs.serving.Store(compileInline(fc.Report.At("route_config"), env, cfg.GetRouteConfig()))
		return
	}
	rs.own, rs.rules = own, fc.Report.Fork()
	source := lds.RouteSource{Name: rds.GetRouteConfigName(), Source: rds.GetConfigSource(), StatPrefix: cfg.GetStatPrefix(), Share: shareKey(cfg, env)}
	rs.live = lds.WatchRoutes(fc, source, func(r config.Report, cfg *routev3.RouteConfiguration) (*route.Table, error) {
		r.Check(cfg)
		table, chains := route.Compile(r, env, cfg)
		if r.Usable() {
			rs.mu.Lock()
			defer rs.mu.Unlock()
			rs.compiled = &boundTable{table, chains}
		}
		return table, nil
	})
}

// shareKey sums up all that the compiling of a table takes from its connection manager.
func shareKey(cfg *hcmv3.HttpConnectionManager, env route.Env) string {
	filters, err := proto.MarshalOptions{Deterministic: true}.Marshal(&hcmv3.HttpConnectionManager{HttpFilters: cfg.GetHttpFilters()})
	if err != nil {
		return ""
	}
	return fmt.Sprintf("router %x %d", sha256.Sum256(filters), env.BufferLimit)
}

// compileInline compiles a table whose fields have been checked.
func compileInline(r config.Report, env route.Env, cfg *routev3.RouteConfiguration) *boundTable {
	if cfg.GetVhds() != nil {
		r.Unsupported("vhds", "VHDS for a table that does not come from RDS")
	}
	table, chains := route.Compile(r, env, cfg)
	return &boundTable{table, chains}
}

// load returns nil if no table has arrived.
func (rs *routes) load() *boundTable {
	bound := rs.serving.Load()
	if rs.live == nil {
		return bound
	}
	if bound != nil && bound.Table == rs.latest() {
		return bound
	}
	return rs.bind()
}

// latest returns nil if no table has arrived.
func (rs *routes) latest() *route.Table {
	table, ok := rs.live.Load()
	if !ok && rs.serving.Load() != nil {
		return route.Closed
	}
	return table
}

func (rs *routes) bind() *boundTable {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	table, bound := rs.latest(), rs.serving.Load()
	switch {
	case table == nil, bound != nil && bound.Table == table:
	case rs.compiled != nil && rs.compiled.Table == table:
		bound, rs.compiled = rs.compiled, nil
	default:
		bound = &boundTable{table, rs.follow(table)}
	}
	rs.serving.Store(bound)
	return bound
}

// follow takes the router's filters down a table that another has compiled. It returns nil if they refuse it, or panic.
func (rs *routes) follow(table *route.Table) (chains route.Chains) {
	r := rs.rules.Fork()
	if p := guard.Run(func() { chains = table.Chains(rs.own, r) }); p != nil {
		r.Invalid("", "%v", p)
	}
	if !r.Valid() {
		r.Logger().Error("the HTTP filters have refused a route table that they had accepted", "error", r.Err())
		return nil
	}
	return chains
}
