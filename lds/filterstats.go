package lds

import (
	"strings"
	"sync/atomic"

	"github.com/hearth/hearth/internal/stats"
)

// Counter returns the statistic "<kind>.<prefix>.<name>", such as "http.ingress.downstream_rq_total". Filters that
// ask for the same one share it, so it outlives a listener update. In Prometheus the prefix is a label.
func (fc *FilterContext) Counter(kind, prefix, name string) *atomic.Uint64 {
	return &fc.stat(statKey{kind, prefix, name, stats.Counter}).counter
}

// Gauge is [FilterContext.Counter] for a value that also goes down.
func (fc *FilterContext) Gauge(kind, prefix, name string) *atomic.Int64 {
	return &fc.stat(statKey{kind, prefix, name, stats.Gauge}).gauge
}

func (fc *FilterContext) stat(key statKey) *stat {
	if key.kind == "" || strings.Trim(key.kind, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		fc.Report.Invalid("", "the kind of a statistic must be a lower-case word, not %q", key.kind)
		return new(stat)
	}
	s, release := fc.manager.filterStats.acquire(key)
	fc.OnClose(release)
	return s
}
