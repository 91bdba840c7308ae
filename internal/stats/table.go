// Package stats renders Envoy's statistics from snapshots.
//
// A part of the server keeps plain atomics, so that an idle object costs nothing, and on a scrape returns them as tables:
// one row for each cluster, listener or subscription, one column for each statistic. [Tables] does that for the registry of
// extensions.
package stats

import (
	"slices"

	"github.com/hearth/hearth/stats"
)

// Kind tells a counter from a gauge.
type Kind uint8

// The kinds of numeric statistic.
const (
	Counter Kind = iota
	Gauge
)

// Column is one statistic of every row in a table.
type Column struct {
	Name string // the end of Envoy's name, such as "upstream_rq_total" or "health_check.attempt"
	Kind Kind
}

// Table is a snapshot of the statistics of one kind of object. Several tables may share a Pattern, and then differ in
// their columns or in their rows. If the only column has no name, the Pattern is the whole name, such as
// "cluster.%s.upstream_rq_%sxx".
type Table struct {
	Pattern    string   // the start of Envoy's name, with %s for each key: "server", "cluster.%s", "http.%s.rds.%s"
	Labels     []string // the Prometheus label of each %s, such as "envoy_cluster_name"
	Columns    []Column
	Texts      []string // the names of the text readouts, such as "version_text"
	Histograms []string // the names of the histograms, such as "upstream_rq_time"
	Rows       []Row
}

// Row holds the statistics of one object.
type Row struct {
	Keys       []string           // one for each of the table's Labels, exactly as configured
	Values     []uint64           // by column; missing ones are 0, so an idle object needs no slice
	Texts      []string           // by text readout; missing ones are empty
	Histograms []*stats.Histogram // read when they are rendered; missing, nil and empty ones are not shown

	buckets []float64 // of its histograms; nil for Envoy's
}

// Sum adds up one column over all the rows of the tables that have the pattern.
func Sum(tables []Table, pattern, column string) (sum uint64) {
	for _, t := range tables {
		i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == column })
		if t.Pattern != pattern || i < 0 {
			continue
		}
		for _, row := range t.Rows {
			if i < len(row.Values) {
				sum += row.Values[i]
			}
		}
	}
	return sum
}
