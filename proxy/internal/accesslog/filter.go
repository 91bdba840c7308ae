package accesslog

import (
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/stream"
)

// Filter says whether to log.
type Filter func(*stream.Info) bool

// NewFilter lets everything through a kind of filter that is not implemented. The support table reports those.
func NewFilter(r config.Report, cfg *accesslogv3.AccessLogFilter) Filter {
	switch f := cfg.GetFilterSpecifier().(type) {
	case *accesslogv3.AccessLogFilter_StatusCodeFilter:
		return compare(r, f.StatusCodeFilter.GetComparison(), func(i *stream.Info) int64 { return int64(i.Status) })
	case *accesslogv3.AccessLogFilter_DurationFilter:
		return compare(r, f.DurationFilter.GetComparison(), func(i *stream.Info) int64 { return i.Duration.Milliseconds() })
	case *accesslogv3.AccessLogFilter_NotHealthCheckFilter:
		return func(i *stream.Info) bool { return !i.HealthCheck }
	case *accesslogv3.AccessLogFilter_RuntimeFilter:
		chance := config.RuntimeChance{Runtime: r.Runtime(), Key: f.RuntimeFilter.GetRuntimeKey(), Default: config.Fraction(f.RuntimeFilter.GetPercentSampled(), 0)}
		return func(*stream.Info) bool { return chance.Hit() }
	case *accesslogv3.AccessLogFilter_HeaderFilter:
		header := match.NewHeader(f.HeaderFilter.GetHeader(), r.At("header_filter.header"))
		return func(i *stream.Info) bool { return header.Match(i.Head()) }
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
func combine(r config.Report, configs []*accesslogv3.AccessLogFilter, decisive bool) Filter {
	filters := make([]Filter, len(configs))
	for i, cfg := range configs {
		filters[i] = NewFilter(r.Index("filters", i), cfg)
	}
	return func(i *stream.Info) bool {
		return slices.ContainsFunc(filters, func(f Filter) bool { return f(i) == decisive }) == decisive
	}
}

func compare(r config.Report, c *accesslogv3.ComparisonFilter, of func(*stream.Info) int64) Filter {
	op, runtime, key, unset := c.GetOp(), r.Runtime(), c.GetValue().GetRuntimeKey(), uint64(c.GetValue().GetDefaultValue())
	return func(i *stream.Info) bool {
		bound := int64(runtime.Uint(key, unset))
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
