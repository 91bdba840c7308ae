package stats

import (
	"strings"

	"github.com/hearth/hearth/stats"
)

// Tables returns the statistics of extensions.
func Tables(r *stats.Registry) []Table {
	var tables []Table
	for _, f := range r.Snapshot() {
		parts := make([]string, len(f.Parts))
		for i, part := range f.Parts {
			parts[i] = strings.ReplaceAll(sanitise(part), "%", "_")
		}
		t := Table{Pattern: strings.Join(parts, "%s"), Labels: f.Labels, Rows: make([]Row, len(f.Series))}
		switch f.Kind {
		case stats.KindCounter:
			t.Columns = []Column{{Kind: Counter}}
		case stats.KindGauge:
			t.Columns = []Column{{Kind: Gauge}}
		case stats.KindHistogram:
			t.Histograms = []string{""}
		}
		for i, s := range f.Series {
			t.Rows[i] = Row{Keys: s.Values, Values: []uint64{s.Number}, Histograms: []*stats.Histogram{s.Histogram}}
		}
		tables = append(tables, t)
	}
	return tables
}
