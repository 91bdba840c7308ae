package accesslog

import (
	"math/rand/v2"
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/stream"
)

// Filter says whether to log.
type Filter func(*stream.Info) bool

// Filter compiles a filter, at which the report stands. Without one, everything passes.
func (b Builder) Filter(r config.Report, cfg *accesslogv3.AccessLogFilter) Filter {
	switch f := cfg.GetFilterSpecifier().(type) {
	case *accesslogv3.AccessLogFilter_StatusCodeFilter:
		return compare(r, f.StatusCodeFilter.GetComparison(), func(i *stream.Info) int64 { return int64(i.Status) })
	case *accesslogv3.AccessLogFilter_DurationFilter:
		return compare(r, f.DurationFilter.GetComparison(), func(i *stream.Info) int64 { return i.Duration.Milliseconds() })
	case *accesslogv3.AccessLogFilter_NotHealthCheckFilter:
		return func(i *stream.Info) bool { return !i.HealthCheck }
	case *accesslogv3.AccessLogFilter_RuntimeFilter:
		return sample(r, f.RuntimeFilter)
	case *accesslogv3.AccessLogFilter_HeaderFilter:
		header := match.NewHeader(f.HeaderFilter.GetHeader(), r.At("header_filter.header"))
		return func(i *stream.Info) bool { return header.Match(i.Head()) }
	case *accesslogv3.AccessLogFilter_ResponseFlagFilter:
		wanted := f.ResponseFlagFilter.GetFlags()
		return func(i *stream.Info) bool {
			return slices.ContainsFunc(i.Flags, func(f stream.Flag) bool { return len(wanted) == 0 || slices.Contains(wanted, string(f)) })
		}
	case *accesslogv3.AccessLogFilter_AndFilter:
		return b.combine(r.At("and_filter"), f.AndFilter.GetFilters(), false)
	case *accesslogv3.AccessLogFilter_OrFilter:
		return b.combine(r.At("or_filter"), f.OrFilter.GetFilters(), true)
	case *accesslogv3.AccessLogFilter_TraceableFilter:
		return func(i *stream.Info) bool { return i.Trace.Forced && !i.HealthCheck } // as in Envoy, being sampled is not enough
	case *accesslogv3.AccessLogFilter_GrpcStatusFilter:
		return byGRPCStatus(f.GrpcStatusFilter)
	case *accesslogv3.AccessLogFilter_MetadataFilter:
		return byMetadata(r.At("metadata_filter"), f.MetadataFilter)
	case *accesslogv3.AccessLogFilter_LogTypeFilter:
		types, exclude := f.LogTypeFilter.GetTypes(), f.LogTypeFilter.GetExclude()
		return func(i *stream.Info) bool { return slices.Contains(types, i.LogType()) != exclude }
	case *accesslogv3.AccessLogFilter_ExtensionFilter:
		return b.extension(r.At("extension_filter.typed_config"), f.ExtensionFilter.GetTypedConfig())
	}
	return everything
}

func everything(*stream.Info) bool { return true }

func (b Builder) extension(r config.Report, cfg *anypb.Any) Filter {
	def := b.Extensions.Find(config.TypeURL(cfg))
	if def.LogFilter == nil {
		r.Unsupported("", "the log filter "+config.TypeURL(cfg))
		return everything
	}
	if built := def.LogFilter(b.Extensions.Context(b.Context, r, def), cfg); built != nil {
		return built
	}
	return everything
}

// sample goes by the request's ID, so that all the proxies on its way choose the same requests.
func sample(r config.Report, cfg *accesslogv3.RuntimeFilter) Filter {
	share := cfg.GetPercentSampled()
	whole := uint64(config.Always / config.Fraction(&typev3.FractionalPercent{Numerator: 1, Denominator: share.GetDenominator()}, 0))
	runtime, key, unset, independent := r.Runtime(), cfg.GetRuntimeKey(), uint64(share.GetNumerator()), cfg.GetUseIndependentRandomness()
	return func(i *stream.Info) bool {
		n, ok := i.RequestNumber()
		if !ok || independent {
			n = rand.Uint64()
		}
		return n%whole < runtime.Uint(key, unset)
	}
}

func byGRPCStatus(cfg *accesslogv3.GrpcStatusFilter) Filter {
	statuses, exclude := cfg.GetStatuses(), cfg.GetExclude()
	return func(i *stream.Info) bool {
		code, _ := i.GRPCStatus() // Unknown if there is none
		return slices.Contains(statuses, accesslogv3.GrpcStatusFilter_Status(code)) != exclude
	}
}

func byMetadata(r config.Report, cfg *accesslogv3.MetadataFilter) Filter {
	absent := config.Or(cfg.GetMatchIfKeyNotFound(), true)
	if cfg.GetMatcher() == nil {
		return func(*stream.Info) bool { return absent }
	}
	matcher, namespace := match.NewMetadata(cfg.GetMatcher(), r.At("matcher")), cfg.GetMatcher().GetFilter()
	var path []string
	for _, segment := range cfg.GetMatcher().GetPath() {
		path = append(path, segment.GetKey())
	}
	return func(i *stream.Info) bool {
		if match.Lookup(i.Metadata, namespace, path...) == nil {
			return absent
		}
		return matcher.Match(i.Metadata)
	}
}

// combine answers decisive as soon as one of the filters does.
func (b Builder) combine(r config.Report, configs []*accesslogv3.AccessLogFilter, decisive bool) Filter {
	filters := make([]Filter, len(configs))
	for i, cfg := range configs {
		filters[i] = b.Filter(r.Index("filters", i), cfg)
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
