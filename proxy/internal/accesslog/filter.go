package accesslog

import (
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
)

// filter says whether to log.
type filter func(*stream.Info) bool

// newFilter lets everything through a kind of filter that is not implemented. The support table reports those.
func newFilter(r lds.Report, cfg *accesslogv3.AccessLogFilter) filter {
	switch f := cfg.GetFilterSpecifier().(type) {
	case *accesslogv3.AccessLogFilter_StatusCodeFilter:
		return compare(f.StatusCodeFilter.GetComparison(), func(i *stream.Info) int64 { return int64(i.Status) })
	case *accesslogv3.AccessLogFilter_DurationFilter:
		return compare(f.DurationFilter.GetComparison(), func(i *stream.Info) int64 { return i.Duration.Milliseconds() })
	case *accesslogv3.AccessLogFilter_NotHealthCheckFilter:
		return func(i *stream.Info) bool { return !i.HealthCheck }
	case *accesslogv3.AccessLogFilter_RuntimeFilter:
		var chance setting.Chance
		if p := f.RuntimeFilter.GetPercentSampled(); p != nil {
			chance = setting.NewChance(p)
		}
		return func(*stream.Info) bool { return chance.Hit() }
	case *accesslogv3.AccessLogFilter_HeaderFilter:
		holds := matcher.Header(r.At("header_filter.header"), f.HeaderFilter.GetHeader())
		return func(i *stream.Info) bool { return holds(&i.Request) }
	case *accesslogv3.AccessLogFilter_ResponseFlagFilter:
		wanted := f.ResponseFlagFilter.GetFlags()
		return func(i *stream.Info) bool {
			return slices.ContainsFunc(i.Flags, func(f stream.Flag) bool { return len(wanted) == 0 || slices.Contains(wanted, string(f)) })
		}
	case *accesslogv3.AccessLogFilter_AndFilter:
		return combine(r.At("and_filter"), f.AndFilter.GetFilters(), false)
	case *accesslogv3.AccessLogFilter_OrFilter:
		return combine(r.At("or_filter"), f.OrFilter.GetFilters(), true)
	}
	return func(*stream.Info) bool { return true }
}

// combine answers decisive as soon as one of the filters does.
func combine(r lds.Report, configs []*accesslogv3.AccessLogFilter, decisive bool) filter {
	filters := make([]filter, len(configs))
	for i, cfg := range configs {
		filters[i] = newFilter(r.Index("filters", i), cfg)
	}
	return func(i *stream.Info) bool {
		return slices.ContainsFunc(filters, func(f filter) bool { return f(i) == decisive }) == decisive
	}
}

func compare(c *accesslogv3.ComparisonFilter, of func(*stream.Info) int64) filter {
	op, bound := c.GetOp(), int64(c.GetValue().GetDefaultValue())
	return func(i *stream.Info) bool {
		switch op {
		case accesslogv3.ComparisonFilter_GE:
			return of(i) >= bound
		case accesslogv3.ComparisonFilter_LE:
			return of(i) <= bound
		case accesslogv3.ComparisonFilter_NE:
			return of(i) != bound
		}
		return of(i) == bound
	}
}
