// Package rds supplies listeners with their route tables. It knows nothing of what is in one: each user compiles its own.
package rds

import (
	"iter"
	"sync"
	"sync/atomic"
	"weak"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/stats"
)

var message = (*routev3.RouteConfiguration)(nil).ProtoReflect().Descriptor()

// Manager follows the route tables in use. Call its methods on the loop.
type Manager struct {
	env     *warm.Env
	secrets *sds.Manager
	feed    *warm.Feed[*table]
	hosts   *warm.Feed[*hosts]
	aliases *warm.Demands
	decoded atomic.Uint64 // numbers the tables
}

// table is one valid version of a route table.
type table struct {
	wire       []byte
	serial     uint64                                     // higher is later
	hostSource *source.Ref                                // of its vhds, or nil
	lacks      error                                      // of that source, which is then nil, or of the table's size
	secrets    sds.Needs                                  // those that its extensions name, which nothing uses
	spare      atomic.Pointer[routev3.RouteConfiguration] // what validation decoded, until the first user takes it

	mu     sync.Mutex
	shared map[Share]weak.Pointer[compilation] // each lasts while a watch has it
}

// NewManager returns a manager with no users. It suits any goroutine.
func NewManager(env *warm.Env, secrets *sds.Manager) *Manager {
	m := &Manager{env: env, secrets: secrets, hosts: newHostFeed(env), aliases: warm.NewAliases(env, "virtual host", "VHDS", hostMessage)}
	m.feed = warm.NewFeed(env, warm.FeedOptions[*table]{
		Kind: "route table", Service: "RDS", Message: message, Decode: m.decode, Closed: m.closed,
	})
	return m
}

// closed returns an empty table that each user closes as a whole.
func (m *Manager) closed(lack error) *table { return &table{serial: m.decoded.Add(1), lacks: lack} }

func (m *Manager) decode(wire []byte, r config.Report) *table {
	if size := r.Fork(); !size.CheckSize(message, wire) {
		return m.closed(size.Err())
	}
	t, cfg := &table{wire: wire, serial: m.decoded.Add(1)}, new(routev3.RouteConfiguration)
	r.Fail("", proto.Unmarshal(wire, cfg))
	if r.Err() == nil && r.Validate(cfg) {
		t.spare.Store(cfg)
		t.secrets = m.secrets.Mentioned(wire)
	}
	if vhds := cfg.GetVhds(); vhds != nil && r.Err() == nil {
		own := r.Fork()
		at := own.At("vhds.config_source")
		t.hostSource = new(m.env.Sources.Resolve(vhds.GetConfigSource(), at))
		m.env.Sources.RequireDelta(*t.hostSource, xdstype.VirtualHost, at)
		if own.Valid() && own.Err() != nil { // each user closes the table
			t.hostSource, t.lacks = nil, own.Err()
		} else {
			r.Merge(own)
		}
	}
	return t
}

// Close ends the requests for virtual hosts.
func (m *Manager) Close() { m.aliases.Close() }

// HostStats returns the statistics of VHDS, for each table.
func (m *Manager) HostStats() stats.Table { return m.hosts.Stats("vhds.%s") }

// Stats returns the statistics of the uses, with one row for each pair of prefix and name.
func Stats(uses iter.Seq[Use]) stats.Table {
	t := warm.CountersTable("http.%s.rds.%s", []string{"envoy_http_conn_manager_prefix", "envoy_rds_route_config"},
		stats.Column{Name: "config_reload"})
	seen := map[[2]string]bool{}
	for u := range uses {
		if key := [2]string{u.watch.StatPrefix, u.watch.Name}; !seen[key] {
			seen[key] = true
			t.Rows = append(t.Rows, u.usage.Resource().Row(key[:], u.watch.reloads))
		}
	}
	return t
}

// Dump describes the route tables in use, sorted by name. One that has never arrived has only its name.
func (m *Manager) Dump() *adminv3.RoutesConfigDump {
	dump := new(adminv3.RoutesConfigDump)
	for _, res := range m.feed.Sorted() {
		wire := res.Wire
		if wire == nil {
			wire, _ = proto.Marshal(&routev3.RouteConfiguration{Name: res.Name}) // the name came from a valid message
		}
		entry := &adminv3.RoutesConfigDump_DynamicRouteConfig{
			RouteConfig: warm.Pack(message, wire), VersionInfo: res.Version, LastUpdated: warm.Timestamp(res.Updated),
		}
		entry.ClientStatus, entry.ErrorState = res.ClientStatus()
		dump.DynamicRouteConfigs = append(dump.DynamicRouteConfigs, entry)
	}
	return dump
}
