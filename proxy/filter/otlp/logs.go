package otlp

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	logsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/open_telemetry/v3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/batch"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

func newLog(ctx *filter.TelemetryContext, typed *anypb.Any) func(*stream.Info) {
	r, cfg := ctx.Report, new(logsv3.OpenTelemetryAccessLogConfig)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	common := cfg.GetCommonConfig() // the older place of several fields
	queue := openLog(ctx, typed, cfg)
	body := newValue(cfg.GetBody(), ctx.Operators, r.At("body"))
	attributes := newList(cfg.GetAttributes(), ctx.Operators, r.At("attributes"))
	tags := slices.Concat(telemetry.NewTags(common.GetCustomTags(), ctx.Operators, r.At("common_config")), telemetry.NewTags(cfg.GetCustomTags(), ctx.Operators, r))
	state := slices.Concat(common.GetFilterStateObjectsToLog(), cfg.GetFilterStateObjectsToLog())
	return func(info *stream.Info) {
		record := &logspb.LogRecord{
			TimeUnixNano: uint64(info.Start.UnixNano()), Body: body(info), Attributes: appendTags(attributes(info), tags.Apply(nil, info)),
			TraceId: id(info.Trace.ID, 16), SpanId: id(info.Trace.Span, 8),
		}
		for _, key := range state {
			if value := info.FilterState(key); value != nil {
				record.Attributes = append(record.Attributes, &commonpb.KeyValue{Key: key, Value: text(value.String())})
			}
		}
		queue.AddMessage(record)
	}
}

func openLog(ctx *filter.TelemetryContext, typed *anypb.Any, cfg *logsv3.OpenTelemetryAccessLogConfig) *batch.Queue {
	r, common, res := ctx.Report, cfg.GetCommonConfig(), resource{}
	if node := ctx.Node(); !cfg.GetDisableBuiltinLabels() {
		res = resource{
			"log_name": text(cmp.Or(cfg.GetLogName(), common.GetLogName())), "zone_name": text(node.GetLocality().GetZone()),
			"cluster_name": text(node.GetCluster()), "node_name": text(node.GetId()),
		}
	}
	res.detect(cfg.GetResourceDetectors(), r)
	for _, pair := range cfg.GetResourceAttributes().GetValues() {
		res[pair.GetKey()] = pair.GetValue()
	}
	source := &resourcepb.Resource{Attributes: res.list()}
	send := newExport(ctx, "/opentelemetry.proto.collector.logs.v1.LogsService/Export", cmp.Or(cfg.GetGrpcService(), common.GetGrpcService()), cfg.GetHttpService())
	counter := func(name string) *atomic.Uint64 {
		const scope = "access_logs.open_telemetry_access_log."
		if prefix := strings.TrimSuffix(cfg.GetStatPrefix(), "."); prefix != "" {
			return ctx.Stats().Counter(scope+"{envoy_access_log_prefix}."+name, prefix)
		}
		return ctx.Stats().Counter(scope + name)
	}
	return batch.Open(ctx, typed, batch.Options{
		What:     "OpenTelemetry access logs",
		Interval: r.Duration("buffer_flush_interval", cmp.Or(cfg.GetBufferFlushInterval(), common.GetBufferFlushInterval()), time.Second),
		Size:     config.Count(cmp.Or(cfg.GetBufferSizeBytes(), common.GetBufferSizeBytes()), batch.LogSize),
		Sent:     counter("logs_written"), Dropped: counter("logs_dropped"),
		Send: func(ctx context.Context, records [][]byte) (int, error) {
			scope := batch.Embed(new(logspb.ScopeLogs), "log_records", records)
			return send(ctx, &logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{Resource: source, ScopeLogs: []*logspb.ScopeLogs{scope}}}})
		},
	})
}

// newValue compiles a value, in which each string is a format.
func newValue(cfg *commonpb.AnyValue, operators stream.Operators, r config.Report) func(*stream.Info) *commonpb.AnyValue {
	switch kind := cfg.GetValue().(type) {
	case *commonpb.AnyValue_StringValue:
		format := stream.NewLogFormat(kind.StringValue, operators, r.At("string_value"))
		return func(info *stream.Info) *commonpb.AnyValue { return text(string(format.Append(nil, info, "-"))) }
	case *commonpb.AnyValue_KvlistValue:
		list := newList(kind.KvlistValue, operators, r.At("kvlist_value"))
		return func(info *stream.Info) *commonpb.AnyValue {
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: list(info)}}}
		}
	case *commonpb.AnyValue_ArrayValue:
		var elements []func(*stream.Info) *commonpb.AnyValue
		for i, element := range kind.ArrayValue.GetValues() {
			elements = append(elements, newValue(element, operators, r.Index("array_value.values", i)))
		}
		return func(info *stream.Info) *commonpb.AnyValue {
			array := new(commonpb.ArrayValue)
			for _, element := range elements {
				array.Values = append(array.Values, element(info))
			}
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: array}}
		}
	}
	return func(*stream.Info) *commonpb.AnyValue { return cfg }
}

func newList(cfg *commonpb.KeyValueList, operators stream.Operators, r config.Report) func(*stream.Info) []*commonpb.KeyValue {
	var keys []string
	var values []func(*stream.Info) *commonpb.AnyValue
	for i, pair := range cfg.GetValues() {
		keys, values = append(keys, pair.GetKey()), append(values, newValue(pair.GetValue(), operators, r.Index("values", i).At("value")))
	}
	return func(info *stream.Info) []*commonpb.KeyValue {
		list := make([]*commonpb.KeyValue, len(keys))
		for i, key := range keys {
			list[i] = &commonpb.KeyValue{Key: key, Value: values[i](info)}
		}
		return list
	}
}
