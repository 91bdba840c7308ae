package stats

import (
	"strings"

	"github.com/hearth/hearth/stats"
)

// Reading is a statistic together with its value, so that the two cannot come apart.
type Reading struct {
	Column
	Value uint64
}

// Count is the reading of a counter.
func Count(name string, value uint64) Reading { return Reading{Column{name, Counter}, value} }

// Level is the reading of a gauge. A negative value reads as 0.
func Level[N int | int64 | uint32 | uint64](name string, value N) Reading {
	return Reading{Column{name, Gauge}, uint64(max(value, 0))}
}

// Flag is the reading of a gauge that is 0 or 1.
func Flag(name string, set bool) Reading {
	if set {
		return Level(name, 1)
	}
	return Level(name, 0)
}

// Add appends a row. Every row of a table must have the same statistics, in the same order.
func (t *Table) Add(keys []string, readings ...Reading) {
	values := make([]uint64, len(readings))
	for i, r := range readings {
		values[i] = r.Value
		if i == len(t.Columns) {
			t.Columns = append(t.Columns, r.Column)
		}
	}
	t.Rows = append(t.Rows, Row{Keys: keys, Values: values})
}

// Single returns the table of something that a server has only one of.
func Single(pattern string, readings ...Reading) Table {
	t := Table{Pattern: pattern}
	t.Add(nil, readings...)
	return t
}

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
