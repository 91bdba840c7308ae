package server

import (
	"runtime"
	"runtime/metrics"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/server/internal/admin"
)

// Collector returns the server's statistics, under Envoy's names, for a Prometheus registry. Two servers in one registry
// need a label to tell them apart: see [prometheus.WrapRegistererWith].
func (s *Server) Collector() prometheus.Collector {
	return stats.NewCollector(func() []stats.Table {
		tables, _ := stats.Labelled(backend{s}.Stats(), stats.Query{View: s.statsView})
		return tables
	})
}

func (b backend) Stats() []stats.Table {
	var clusters, listeners []stats.Table
	b.s.loop.Do(func() {
		clusters, listeners = slices.Concat(b.s.clusters.Stats(), b.s.upstream.Stats(), b.s.services.stats(), []stats.Table{b.s.secrets.Stats()}), b.s.listeners.Stats()
	})
	server := b.serverStats(stats.Sum(listeners, "listener.%s", "downstream_cx_active"))
	return slices.Concat(clusters, listeners, b.s.env.Sources.Stats(), b.s.admin.Stats(), stats.Tables(b.s.env.Rules.Stats()), []stats.Table{server})
}

func (b backend) serverStats(connections uint64) stats.Table {
	memory := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(memory)
	state, live := b.State(), uint64(0)
	if state == admin.Live {
		live = 1
	}
	table := stats.Table{Pattern: "server", Rows: []stats.Row{{Values: []uint64{
		uint64(state), live, uint64(b.uptime().Seconds()), uint64(runtime.GOMAXPROCS(0)), memory[0].Value.Uint64(), memory[1].Value.Uint64(),
		memory[2].Value.Uint64(), uint64(runtime.NumGoroutine()), connections, b.s.daysUntilFirstExpiry(), b.s.opts.logs.Dropped(),
	}}}}
	for _, name := range []string{
		"state", "live", "uptime", "concurrency", "memory_allocated", "memory_heap_size", "memory_live", "goroutines", "total_connections",
		"days_until_first_cert_expiring",
	} {
		table.Columns = append(table.Columns, stats.Column{Name: name, Kind: stats.Gauge})
	}
	table.Columns = append(table.Columns, stats.Column{Name: "dropped_log_lines", Kind: stats.Counter})
	return table
}
