// Package tracerprovider gives the spans of connection managers to a program's own OpenTelemetry TracerProvider.
package tracerprovider

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

const (
	tracers = "type.googleapis.com/envoy.config.trace.v3."
	zipkin  = tracers + "ZipkinConfig"
)

// Definition returns a tracer for each connection manager whose tracing names OpenTelemetry, Zipkin or no provider. List it
// after any other tracer. It reads nothing of the named provider's configuration. It uses W3C's headers, and for Zipkin B3's too.
//
// The provider is asked only about the requests that the connection manager or the caller has sampled. Its own sampler may
// then decline them.
func Definition(provider trace.TracerProvider) filter.Definition {
	tracer := provider.Tracer("github.com/hearth/hearth/proxy")
	return filter.Definition{
		TypeURLs: []string{"", tracers + "OpenTelemetryConfig", zipkin},
		Tracer: func(_ *filter.TelemetryContext, typed *anypb.Any) *filter.Tracer {
			headers := []filter.TraceHeaders{filter.W3C}
			if config.TypeURL(typed) == zipkin {
				headers = []filter.TraceHeaders{filter.B3, filter.W3C}
			}
			return &filter.Tracer{Headers: headers, Start: func(s *filter.Span) func() { return start(tracer, s) }}
		},
	}
}

func start(tracer trace.Tracer, s *filter.Span) (end func()) {
	kind := trace.SpanKindServer
	if s.Client {
		kind = trace.SpanKindClient
	}
	_, span := tracer.Start(parent(s), s.Name, trace.WithSpanKind(kind), trace.WithTimestamp(s.Start))
	own := span.SpanContext()
	if !span.IsRecording() || !own.IsSampled() {
		span.End()
		return nil
	}
	s.TraceID, s.ID = own.TraceID().String(), own.SpanID().String()
	return func() {
		attributes := make([]attribute.KeyValue, len(s.Tags))
		for i, tag := range s.Tags {
			attributes[i] = attribute.String(tag.Key, tag.Value)
		}
		span.SetName(s.Name)
		span.SetAttributes(attributes...)
		if s.Failed {
			span.SetStatus(codes.Error, "")
		}
		span.End(trace.WithTimestamp(s.End))
	}
}

func parent(s *filter.Span) context.Context {
	if s.ParentID == "" {
		return context.Background()
	}
	caller := trace.SpanContextConfig{TraceFlags: trace.FlagsSampled, Remote: true}
	caller.TraceID, _ = trace.TraceIDFromHex(strings.Repeat("0", 32-len(s.TraceID)) + s.TraceID) // a span's IDs have been checked
	caller.SpanID, _ = trace.SpanIDFromHex(s.ParentID)
	caller.TraceState, _ = trace.ParseTraceState(s.State) // a malformed one is dropped
	return trace.ContextWithSpanContext(context.Background(), trace.NewSpanContext(caller))
}
