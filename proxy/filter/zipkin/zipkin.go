// Package zipkin sends traces to a Zipkin collector, through a cluster.
package zipkin

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	"github.com/openzipkin/zipkin-go/model"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/batch"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
)

var fields = &config.Fields{Include: []*config.Fields{callout.PostFields}, Rules: []config.Rule{{
	Message: "envoy.config.trace.v3.ZipkinConfig",
	Works:   "collector_cluster collector_endpoint collector_hostname collector_service trace_id_128bit shared_span_context trace_context_option",
	Ignored: "split_spans_for_request timestamp_trace_ids",
	Partly:  map[string]string{"collector_endpoint_version": "HTTP_JSON; JSON is also sent for HTTP_PROTO"},
}}}

// Definition returns the tracer.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(tracev3.ZipkinConfig)), Fields: fields, Tracer: newTracer}
}

func newTracer(ctx *filter.TelemetryContext, typed *anypb.Any) *filter.Tracer {
	r, cfg := ctx.Report, new(tracev3.ZipkinConfig)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	switch cfg.GetCollectorEndpointVersion() {
	case tracev3.ZipkinConfig_GRPC:
		r.Unsupported("collector_endpoint_version", "Zipkin over gRPC")
	case tracev3.ZipkinConfig_HTTP_PROTO:
		r.Ignore("collector_endpoint_version", "spans are sent as JSON, which the same endpoint takes")
	default:
	}
	poster := newPoster(ctx, cfg)
	queue := batch.Open(ctx, typed, batch.Options{
		What: "Zipkin spans", Interval: time.Second, Size: batch.SpanSize,
		Sent: ctx.Stats().Counter("tracing.zipkin.spans_sent"), Dropped: ctx.Stats().Counter("tracing.zipkin.spans_dropped"),
		Send: func(ctx context.Context, spans [][]byte) (int, error) {
			_, err := poster.Post(ctx, "application/json", slices.Concat([]byte("["), bytes.Join(spans, []byte(",")), []byte("]")))
			return 0, err
		},
	})
	service := ctx.Node().GetCluster()
	tracer := &filter.Tracer{
		Headers: []filter.TraceHeaders{filter.B3}, ShortIDs: !cfg.GetTraceId_128Bit(), SharesSpans: config.Or(cfg.GetSharedSpanContext(), true),
		Start: func(s *filter.Span) func() { return func() { queue.Add(json.Marshal(encode(s, service))) } },
	}
	if cfg.GetTraceContextOption() == tracev3.ZipkinConfig_USE_B3_WITH_W3C_PROPAGATION {
		tracer.Headers, tracer.ShortIDs = append(tracer.Headers, filter.W3C), false
	}
	return tracer
}

func newPoster(ctx *filter.TelemetryContext, cfg *tracev3.ZipkinConfig) *callout.Poster {
	if service := cfg.GetCollectorService(); service != nil {
		return callout.NewPoster(service, batch.Timeout, ctx.Cluster, ctx.Report.At("collector_service"))
	}
	path := cfg.GetCollectorEndpoint()
	if cfg.GetCollectorCluster() == "" || path == "" {
		ctx.Report.Invalid("", "needs collector_service, or collector_cluster and collector_endpoint")
		return nil
	}
	if path[0] != '/' {
		path = "/" + path
	}
	to := &corev3.HttpUri{Uri: cfg.GetCollectorHostname() + path, HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: cfg.GetCollectorCluster()}}
	return callout.NewPoster(&corev3.HttpService{HttpUri: to}, batch.Timeout, ctx.Cluster, ctx.Report)
}

func encode(s *filter.Span, service string) *model.SpanModel {
	span := &model.SpanModel{
		Name: s.Name, Kind: model.Server, Shared: s.Shared, Timestamp: s.Start, Duration: s.End.Sub(s.Start),
		LocalEndpoint: &model.Endpoint{ServiceName: service, Port: s.Local.Port()}, Tags: make(map[string]string, len(s.Tags)),
	}
	span.TraceID, _ = model.TraceIDFromHex(s.TraceID) // a span's IDs have been checked
	span.ID = id(s.ID)
	if s.ParentID != "" {
		span.ParentID = new(id(s.ParentID))
	}
	if s.Client {
		span.Kind = model.Client
	}
	if ip := s.Local.Addr(); ip.Is4() {
		span.LocalEndpoint.IPv4 = ip.AsSlice()
	} else {
		span.LocalEndpoint.IPv6 = ip.AsSlice()
	}
	for _, tag := range s.Tags {
		span.Tags[tag.Key] = tag.Value
	}
	return span
}

func id(digits string) model.ID {
	n, _ := strconv.ParseUint(digits, 16, 64)
	return model.ID(n)
}
