package lds

import (
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/hearth/hearth/stats"
)

// Stats returns the scope for the filter's statistics, which is closed with the filter. The scope may be used at any time.
func (fc *FilterContext) Stats() *stats.Scope {
	if fc.stats == nil {
		fc.stats = managerOf(fc).env.Rules.Stats().NewScope()
		fc.OnClose(fc.stats.Close)
	}
	return fc.stats
}

// Counter returns the statistic "<kind>.<prefix>.<name>", such as "http.ingress.downstream_rq_total". Filters that
// ask for the same one share it, so it outlives a listener update. In Prometheus the prefix is a label.
func (fc *FilterContext) Counter(kind, prefix, name string) *atomic.Uint64 {
	if class := responseClass.FindStringSubmatch(name); class != nil && kind == "http" {
		return fc.Stats().Counter(fc.statName(kind, "downstream_rq_{envoy_response_code_class}xx"), prefix, class[1])
	}
	return fc.Stats().Counter(fc.statName(kind, name), prefix)
}

// Gauge is [FilterContext.Counter] for a value that also goes down.
func (fc *FilterContext) Gauge(kind, prefix, name string) *atomic.Int64 {
	return fc.Stats().Gauge(fc.statName(kind, name), prefix)
}

// In Prometheus, Envoy makes a label of the class of a response.
var responseClass = regexp.MustCompile(`^downstream_rq_(\d)xx$`)

func (fc *FilterContext) statName(kind, name string) string {
	switch {
	case kind == "http":
		return "http.{envoy_http_conn_manager_prefix}." + name
	case kind == "" || strings.Trim(kind, "abcdefghijklmnopqrstuvwxyz0123456789_") != "":
		fc.Report.Invalid("", "the kind of a statistic must be a lower-case word, not %q", kind)
		kind = "invalid"
	}
	return kind + ".{envoy_" + kind + "_prefix}." + name
}
