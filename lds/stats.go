package lds

import (
	"sync/atomic"

	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds/internal/rds"
)

type listenerStats struct {
	active, inspecting                                     atomic.Int64
	closed, overflows, globalOverflows, overloadRejections atomic.Uint64
	total, ended, unmatched                                atomic.Uint64
	inspectTimeouts, inspectEOFs, inspectErrors            atomic.Uint64
	handshakes, handshakeErrors, handshakeTimeouts         atomic.Uint64
	unconfiguredInspectors, unconfiguredFilters            atomic.Uint64
	tls                                                    tlsconf.Stats
}

// countRefusal counts a connection for a filter from ECDS that is closed, or else has no configuration.
func (s *listenerStats) countRefusal(closed bool, filter role) {
	switch {
	case closed:
		s.closed.Add(1)
	case filter == listenerFilter:
		s.unconfiguredInspectors.Add(1)
	default:
		s.unconfiguredFilters.Add(1)
	}
}

// acquireStats returns the statistics of a name, which outlive an update but not their last user.
func (m *Manager) acquireStats(name string) (s *listenerStats, release func()) {
	return m.listenerStats.Acquire(name, func() (*listenerStats, func()) {
		scope := m.env.Rules.Stats().NewScope()
		return &listenerStats{tls: tlsconf.Stats{Scope: scope, Prefix: "listener.{envoy_listener_address}.ssl.", Owner: name}}, scope.Close
	})
}

// Stats returns the statistics of the manager, the listeners and their route tables.
func (m *Manager) Stats() []stats.Table {
	tables := []stats.Table{
		m.managerTable(), m.listenerTable(), m.secretsTable(), rds.Stats(m.routeUses), m.routes.HostStats(),
		m.scopes.Stats("scoped_rds.%s"), m.extensions.Stats("extension_config_discovery.%s"),
	}
	if counters, ok := m.set.Counters(); ok {
		t := warm.CountersTable("listener_manager.lds", nil)
		t.Rows = []stats.Row{counters.Row(nil)}
		tables = append(tables, t)
	}
	return tables
}

func (m *Manager) routeUses(yield func(rds.Use) bool) {
	for p := range m.set.All() {
		for _, v := range []*warm.Version[*listener]{p.Active, p.Warming} {
			for i := 0; v != nil && i < len(v.Value.routes); i++ {
				if !yield(v.Value.routes[i]) {
					return
				}
			}
		}
	}
}

func (m *Manager) managerTable() stats.Table {
	var active, warming, draining, chains, started uint64
	for p := range m.set.All() {
		serving, pending := m.states(p)
		if serving != nil {
			active++
		}
		if pending != nil {
			warming++
		}
	}
	for r := range m.draining {
		if r.inPlace {
			chains += uint64(r.left)
		} else {
			draining++
		}
	}
	if m.accepting {
		started = 1
	}
	totals := m.set.Totals()
	return stats.Table{
		Pattern: "listener_manager",
		Columns: []stats.Column{
			{Name: "listener_added"}, {Name: "listener_modified"}, {Name: "listener_removed"}, {Name: "listener_stopped"},
			{Name: "listener_in_place_updated"}, {Name: "listener_create_success"}, {Name: "listener_create_failure"},
			{Name: "total_listeners_active", Kind: stats.Gauge}, {Name: "total_listeners_warming", Kind: stats.Gauge},
			{Name: "total_listeners_draining", Kind: stats.Gauge}, {Name: "total_filter_chains_draining", Kind: stats.Gauge},
			{Name: "workers_started", Kind: stats.Gauge},
		},
		Rows: []stats.Row{{Values: []uint64{
			totals.Added, totals.Modified, totals.Removed, m.counts.stopped,
			m.counts.inPlace, m.counts.created, m.counts.createFailures,
			active, warming, draining, chains, started,
		}}},
	}
}

func (m *Manager) listenerTable() stats.Table {
	t := stats.Table{Pattern: "listener.%s", Labels: []string{"envoy_listener_address"}, Columns: []stats.Column{
		{Name: "downstream_cx_active", Kind: stats.Gauge}, {Name: "downstream_pre_cx_active", Kind: stats.Gauge},
		{Name: "downstream_cx_total"}, {Name: "downstream_cx_destroy"}, {Name: "no_filter_chain_match"},
		{Name: "downstream_pre_cx_timeout"}, {Name: "downstream_listener_filter_remote_close"}, {Name: "downstream_listener_filter_error"},
		{Name: "downstream_cx_closed_part"}, {Name: "downstream_cx_overflow"}, {Name: "downstream_global_cx_overflow"}, {Name: "downstream_cx_overload_reject"},
		{Name: "ssl.handshake"}, {Name: "ssl.connection_error"}, {Name: "downstream_cx_transport_socket_connect_timeout"},
		{Name: "extension_config_missing"}, {Name: "network_extension_config_missing"},
	}}
	for name, s := range m.listenerStats.Snapshot() {
		t.Rows = append(t.Rows, stats.Row{Keys: []string{name}, Values: []uint64{
			uint64(s.active.Load()), uint64(s.inspecting.Load()),
			s.total.Load(), s.ended.Load(), s.unmatched.Load(),
			s.inspectTimeouts.Load(), s.inspectEOFs.Load(), s.inspectErrors.Load(),
			s.closed.Load(), s.overflows.Load(), s.globalOverflows.Load(), s.overloadRejections.Load(),
			s.handshakes.Load(), s.handshakeErrors.Load(), s.handshakeTimeouts.Load(),
			s.unconfiguredInspectors.Load(), s.unconfiguredFilters.Load(),
		}})
	}
	return t
}

// secretsTable has a row for each active listener that SDS has given a secret.
func (m *Manager) secretsTable() stats.Table {
	t := stats.Table{
		Pattern: "listener.%s", Labels: []string{"envoy_listener_address"},
		Columns: []stats.Column{{Name: "server_ssl_socket_factory.ssl_context_update_by_sds"}},
	}
	for p := range m.set.All() {
		if p.Active == nil {
			continue
		}
		var updates uint64
		for _, c := range p.Active.Value.chains {
			updates += c.tls.SecretUpdates()
		}
		if updates > 0 {
			t.Rows = append(t.Rows, stats.Row{Keys: []string{p.Active.Value.front.statName}, Values: []uint64{updates}})
		}
	}
	return t
}
