package cds

import (
	"cmp"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"

	"github.com/hearth/hearth/eds"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/stats"
)

// Names lists the active clusters, in order.
func (m *Manager) Names() []string {
	var names []string
	for _, p := range m.set.Sorted() {
		if p.Active != nil {
			names = append(names, p.Name)
		}
	}
	return names
}

// Status describes an active cluster, without its hosts. It is nil if there is none of that name.
func (m *Manager) Status(name string) *adminv3.ClusterStatus {
	p := m.set.Get(name)
	if p == nil || p.Active == nil {
		return nil
	}
	status := p.Active.Value.Status()
	status.AddedViaApi = !p.Static
	return status
}

// Dump describes the configuration of every cluster, unredacted.
func (m *Manager) Dump() *adminv3.ClustersConfigDump {
	counters, _ := m.set.Counters()
	dump := &adminv3.ClustersConfigDump{VersionInfo: counters.Version}
	for _, p := range m.set.Sorted() {
		if p.Static {
			if v := cmp.Or(p.Active, p.Warming); v != nil {
				dump.StaticClusters = append(dump.StaticClusters, &adminv3.ClustersConfigDump_StaticCluster{
					Cluster: warm.Pack(message, v.Wire.Bytes()), LastUpdated: warm.Timestamp(v.Updated),
				})
			}
			continue
		}
		add := func(list *[]*adminv3.ClustersConfigDump_DynamicCluster, v *warm.Version[*cluster]) {
			if v != nil {
				*list = append(*list, &adminv3.ClustersConfigDump_DynamicCluster{
					VersionInfo: v.Version, Cluster: warm.Pack(message, v.Wire.Bytes()), LastUpdated: warm.Timestamp(v.Updated),
					ErrorState: p.Rejected.Dump(),
				})
			}
		}
		add(&dump.DynamicActiveClusters, p.Active)
		add(&dump.DynamicWarmingClusters, p.Warming)
	}
	return dump
}

// DumpEndpoints describes the assignments of EDS clusters.
func (m *Manager) DumpEndpoints() *adminv3.EndpointsConfigDump { return m.assignments.Dump() }

// Stats returns the statistics of the manager, of CDS, and of each cluster's warming and EDS subscription.
func (m *Manager) Stats() []stats.Table {
	label := []string{"envoy_cluster_name"}
	warmingState := stats.Table{Pattern: "cluster.%s", Labels: label, Columns: []stats.Column{{Name: "warming_state", Kind: stats.Gauge}}}
	subscriptions := eds.Table()
	warmingState.Rows, subscriptions.Rows = make([]stats.Row, 0, m.set.Len()), make([]stats.Row, 0, m.set.Len())
	var active, warming uint64
	for p := range m.set.All() {
		v := cmp.Or(p.Active, p.Warming)
		if v == nil {
			continue
		}
		row := stats.Row{Keys: []string{v.Value.StatName()}}
		if p.Active != nil {
			active++
		}
		if p.Warming != nil {
			warming++
			row.Values = []uint64{1}
		}
		warmingState.Rows = append(warmingState.Rows, row)
		v.Value.endpoints.AddRow(&subscriptions, row.Keys)
	}
	totals := m.set.Totals()
	tables := []stats.Table{warmingState, subscriptions, {
		Pattern: "cluster_manager",
		Columns: []stats.Column{
			{Name: "cluster_added"}, {Name: "cluster_modified"}, {Name: "cluster_removed"},
			{Name: "active_clusters", Kind: stats.Gauge}, {Name: "warming_clusters", Kind: stats.Gauge},
		},
		Rows: []stats.Row{{Values: []uint64{totals.Added, totals.Modified, totals.Removed, active, warming}}},
	}}
	if counters, ok := m.set.Counters(); ok {
		cds := warm.CountersTable("cluster_manager.cds", nil)
		cds.Rows = []stats.Row{counters.Row(nil)}
		tables = append(tables, cds)
	}
	if counters := m.demands.Counters(); counters != (warm.Counters{}) {
		onDemand := warm.CountersTable("cluster_manager.odcds", nil)
		onDemand.Rows = []stats.Row{counters.Row(nil)}
		tables = append(tables, onDemand)
	}
	return append(tables, m.assignments.CollectionStats())
}

// Has reports whether a cluster is active or warming. Call it off the control goroutine.
func (m *Manager) Has(name string) bool { return m.set.Has(name) }
