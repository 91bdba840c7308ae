package otlp

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	samplersv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/tracers/opentelemetry/samplers/v3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/batch"
)

func newTracer(ctx *filter.TelemetryContext, typed *anypb.Any) *filter.Tracer {
	cfg := new(tracev3.OpenTelemetryConfig)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	tracer := &filter.Tracer{Headers: []filter.TraceHeaders{filter.W3C}, Start: func(*filter.Span) func() { return func() {} }}
	if cfg.GetSampler() != nil {
		tracer.Sample = newSampler(cfg.GetSampler(), ctx.Report.At("sampler"))
	}
	if cfg.GetGrpcService() != nil || cfg.GetHttpService() != nil { // with neither, the context is only passed on
		queue := openTraces(ctx, typed, cfg)
		tracer.Start = func(s *filter.Span) func() { return func() { queue.AddMessage(encode(s)) } }
	}
	return tracer
}

func openTraces(ctx *filter.TelemetryContext, typed *anypb.Any, cfg *tracev3.OpenTelemetryConfig) *batch.Queue {
	res := resource{}
	if config.Or(cfg.GetSetServiceNameResourceAttribute(), true) {
		res["service.name"] = text(cmp.Or(cfg.GetServiceName(), "unknown_service:envoy"))
	}
	if config.Or(cfg.GetSetTelemetrySdkResourceAttributes(), true) {
		res["telemetry.sdk.language"], res["telemetry.sdk.name"] = text("go"), text("hearth")
	}
	res.detect(cfg.GetResourceDetectors(), ctx.Report)
	source := &resourcepb.Resource{Attributes: res.list()}
	var library *commonpb.InstrumentationScope
	if config.Or(cfg.GetSetInstrumentationScope(), true) {
		library = &commonpb.InstrumentationScope{Name: "envoy"}
	}
	send := newExport(ctx, "/opentelemetry.proto.collector.trace.v1.TraceService/Export", cfg.GetGrpcService(), cfg.GetHttpService())
	return batch.Open(ctx, typed, batch.Options{
		What: "OpenTelemetry spans", Interval: time.Second, Size: batch.SpanSize, Limit: config.Count(cfg.GetMaxCacheSize(), 0),
		Sent: ctx.Stats().Counter("tracing.opentelemetry.spans_sent"), Dropped: ctx.Stats().Counter("tracing.opentelemetry.spans_dropped"),
		Send: func(ctx context.Context, spans [][]byte) (int, error) {
			scope := batch.Embed(&tracepb.ScopeSpans{Scope: library}, "spans", spans)
			return send(ctx, &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{Resource: source, ScopeSpans: []*tracepb.ScopeSpans{scope}}}})
		},
	})
}

// sampledFlag is W3C's trace flag, which every span that is exported has.
const sampledFlag = 1

// knownMethods are those that OpenTelemetry's conventions let stand, so that clients cannot make up values.
var knownMethods = []string{"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}

func encode(s *filter.Span) *tracepb.Span {
	span := &tracepb.Span{
		TraceId: id(s.TraceID, 16), SpanId: id(s.ID, 8), ParentSpanId: id(s.ParentID, 8), TraceState: s.State,
		Name: s.Name, Kind: tracepb.Span_SPAN_KIND_SERVER, Attributes: appendTags(make([]*commonpb.KeyValue, 0, len(s.Tags)), s.Tags),
		StartTimeUnixNano: uint64(s.Start.UnixNano()), EndTimeUnixNano: uint64(s.End.UnixNano()), Flags: sampledFlag,
	}
	for _, attribute := range span.GetAttributes() {
		if attribute.GetKey() == "http.method" && !slices.Contains(knownMethods, attribute.GetValue().GetStringValue()) {
			attribute.Value = text("_OTHER")
		}
	}
	if s.Client {
		span.Kind = tracepb.Span_SPAN_KIND_CLIENT
	}
	if s.Failed {
		span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
	}
	return span
}

// newSampler returns nil for one that is not implemented, so that the connection manager decides.
func newSampler(sampler *corev3.TypedExtensionConfig, r config.Report) func(string, filter.Sampling) bool {
	typed, r := sampler.GetTypedConfig(), r.At("typed_config")
	switch config.TypeName(typed) {
	case samplerPackage + "AlwaysOnSamplerConfig":
		return func(string, filter.Sampling) bool { return true }
	case samplerPackage + "TraceIdRatioBasedSamplerConfig":
		cfg := new(samplersv3.TraceIdRatioBasedSamplerConfig)
		r.Unpack(typed, cfg)
		share := config.Fraction(cfg.GetSamplingPercentage(), 0)
		return func(traceID string, _ filter.Sampling) bool {
			n, _ := strconv.ParseUint(traceID[len(traceID)-14:], 16, 64) // the part that W3C wants random
			return config.Chance(n)%config.Always < share
		}
	case samplerPackage + "ParentBasedSamplerConfig":
		cfg := new(samplersv3.ParentBasedSamplerConfig)
		if !r.Unpack(typed, cfg) {
			return nil
		}
		if config.TypeName(cfg.GetWrappedSampler().GetTypedConfig()) == config.TypeName(typed) {
			r.Unsupported("wrapped_sampler", "a parent-based sampler inside another")
			return nil
		}
		root := newSampler(cfg.GetWrappedSampler(), r.At("wrapped_sampler"))
		if root == nil {
			return nil
		}
		return func(traceID string, caller filter.Sampling) bool {
			return caller == filter.Sampled || caller == filter.Undecided && root(traceID, caller)
		}
	}
	r.Ignore("", "the sampler "+string(config.TypeName(typed))+" is left out, so the connection manager decides")
	return nil
}
