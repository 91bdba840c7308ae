package telemetrytest

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/openzipkin/zipkin-go/model"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hearth/hearth/proxy/filter/tracerprovider"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

const (
	callerTrace = "0af7651916cd43dd8448eb211c80319c"
	callerSpan  = "b7ad6b7169203331"
	caller      = "00-" + callerTrace + "-" + callerSpan
)

func tracing(tracer, fields, more string) string {
	return "tracing: {" + proxytest.List(`provider: {name: t, typed_config: {"@type": type.googleapis.com/envoy.config.trace.v3.`+tracer+", "+fields+"}}", more) + "}"
}

func echo(names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, name := range names {
			fmt.Fprint(w, r.Header.Get(name), " ")
		}
	}
}

func TestOpenTelemetrySpan(t *testing.T) {
	c := newCollector(t)
	s := setup(c.addr, tracing("OpenTelemetryConfig", service+", service_name: shop", `max_path_tag_length: 4, custom_tags: [
		{tag: user, request_header: {name: x-user}}, {tag: tier, literal: {value: any}}, {tag: code, value: "%CEL(response.code)%"},
		{tag: owner, metadata: {kind: {route: {}}, metadata_key: {key: ns, path: [{key: owner}]}}}, {tag: none, environment: {name: HEARTH_UNSET}}]`))
	s.Routes = proxytest.Route("/", "decorator: {operation: buy}, metadata: {filter_metadata: {ns: {owner: ann}}}, tracing: {custom_tags: [{tag: tier, literal: {value: gold}}]}")
	s.Web = echo("Traceparent", "Tracestate")
	p := s.Start(t)
	answer := p.Get("/cart", "Traceparent: "+caller+"-01", "Tracestate: a=b", "X-User: b\xffb", "X-Request-Id: id", "User-Agent: test")
	p.Close()
	batch := next(t, c.spans)
	span := batch.GetScopeSpans()[0].GetSpans()[0]
	proxytest.Same(t, "service", "shop", texts(batch.GetResource().GetAttributes())["service.name"])
	proxytest.Same(t, "upstream's headers", fmt.Sprintf("00-%s-%x-01 a=b ", callerTrace, span.GetSpanId()), answer.Text)
	proxytest.Same(t, "decorator", "buy", answer.Headers("X-Envoy-Decorator-Operation"))
	proxytest.Same(t, "span", callerTrace+" "+callerSpan+" a=b buy SPAN_KIND_SERVER",
		fmt.Sprintf("%x %x %s %s %v", span.GetTraceId(), span.GetParentSpanId(), span.GetTraceState(), span.GetName(), span.GetKind()))
	tags := texts(span.GetAttributes())
	delete(tags, "upstream_address")
	proxytest.Same(t, "tags", map[string]string{
		"node_id": "one", "guid:x-request-id": "id", "http.url": "http://site.test/car", "http.method": "GET", "http.protocol": "HTTP/1.1",
		"downstream_cluster": "-", "user_agent": "test", "peer.address": "127.0.0.1", "request_size": "0", "response_size": "60", "component": "proxy",
		"upstream_cluster": "web", "upstream_cluster.name": "web", "response_flags": "-", "http.status_code": "200",
		"user": "b!b", "tier": "gold", "code": "200", "owner": "ann",
	}, tags)
}

func TestOpenTelemetryFlagsAndRareMethods(t *testing.T) {
	c := newCollector(t)
	p := setup(c.addr, tracing("OpenTelemetryConfig", service, "")).Start(t)
	p.Do("PURGE", "/", nil)
	p.Close()
	span := next(t, c.spans).GetScopeSpans()[0].GetSpans()[0]
	proxytest.Same(t, "flags and method", "1 _OTHER", fmt.Sprint(span.GetFlags(), " ", texts(span.GetAttributes())["http.method"]))
}

func TestSampling(t *testing.T) {
	const samplers = "tracers.opentelemetry.samplers.v3."
	never := "{name: s, typed_config: " + proxytest.Typed(samplers+"TraceIdRatioBasedSamplerConfig", "sampling_percentage: {numerator: 0}") + "}"
	byParent := "sampler: {name: s, typed_config: " + proxytest.Typed(samplers+"ParentBasedSamplerConfig", "wrapped_sampler: "+never) + "}"
	const low, high, rest = "X-Request-Id: 000003e7-0000-", "X-Request-Id: 000003e8-0000-", "000-8000-000000000000" // 999 and 1000
	for _, c := range []struct {
		tracing, tracer, route string
		headers                []string
		want                   string // the flags, and the ID's version
	}{
		{"", "", "", nil, "01 9"},
		{"random_sampling: {value: 10}", "", "", []string{low + "4" + rest}, "01 9"},
		{"random_sampling: {value: 10}", "", "", []string{high + "4" + rest}, "00 4"},
		{"random_sampling: {value: 0}", "", "", []string{high + "9" + rest}, "01 9"},
		{"overall_sampling: {value: 10}", "", "", []string{high + "9" + rest}, "00 4"},
		{"random_sampling: {value: 0}", "", "", []string{"X-Client-Trace-Id: a"}, "01 b"},
		{"random_sampling: {value: 0}, client_sampling: {value: 0}", "", "", []string{"X-Client-Trace-Id: a"}, "00 4"},
		{"random_sampling: {value: 0}", "", "", []string{"X-Envoy-Force-Trace: true"}, "00 4"}, // the client is not internal
		{"random_sampling: {value: 0}", "", "", []string{"Traceparent: " + caller + "-01"}, "01 4"},
		{"random_sampling: {value: 0}", "", "", []string{"Traceparent: " + strings.ToUpper(caller) + "-01"}, "00 4"},
		{"", "", "", []string{"Traceparent: " + caller + "-00"}, "00 9"},
		{"", "", "tracing: {random_sampling: {numerator: 0}}", nil, "00 4"},
		{"", byParent, "", nil, "00 9"},
		{"", byParent, "", []string{"Traceparent: " + caller + "-01"}, "01 9"},
	} {
		collector := newCollector(t)
		s := setup(collector.addr, tracing("OpenTelemetryConfig", proxytest.List(service, c.tracer), c.tracing))
		s.Routes, s.Web = proxytest.Route("/", c.route), echo("Traceparent", "X-Request-Id")
		p := s.Start(t)
		got := p.Get("/", c.headers...).Text
		proxytest.Same(t, fmt.Sprint(c), c.want, got[53:56]+got[70:71])
		proxytest.Same(t, fmt.Sprint("spans of ", c), int(c.want[1]-'0'), len(collector.allSpans(p)))
	}
}

func TestEachAttemptHasASpan(t *testing.T) {
	c := newCollector(t)
	s := setup(c.addr, tracing("OpenTelemetryConfig", service, "spawn_upstream_span: true"))
	s.Listener, s.Routes = "traffic_direction: OUTBOUND", "{match: {prefix: /}, route: {cluster: web, retry_policy: {retry_on: 5xx}}}"
	var attempts atomic.Int32
	s.Web = func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
		echo("Traceparent")(w, r)
	}
	p := s.Start(t)
	seen := p.Get("/").Text
	spans := c.allSpans(p)
	var got []string
	for _, span := range spans {
		child := string(span.GetParentSpanId()) == string(spans[len(spans)-1].GetSpanId())
		got = append(got, fmt.Sprint(span.GetName(), " ", span.GetKind(), " ", texts(span.GetAttributes())["http.status_code"], " ", span.GetStatus().GetCode(),
			" ", child, " ", hex.EncodeToString(span.GetSpanId()) == seen[36:52]))
	}
	proxytest.Same(t, "spans", []string{
		"router web egress SPAN_KIND_CLIENT 502 STATUS_CODE_ERROR true false",
		"router web egress SPAN_KIND_CLIENT 200 STATUS_CODE_UNSET true true",
		"egress site.test SPAN_KIND_SERVER 200 STATUS_CODE_UNSET false false",
	}, got)
}

func TestZipkin(t *testing.T) {
	const fields = "collector_cluster: collector, collector_endpoint: /api/v2/spans, collector_endpoint_version: HTTP_JSON"
	b3 := []string{"X-B3-Traceid: " + callerTrace, "X-B3-Spanid: " + callerSpan, "X-B3-Sampled: 1"}
	for _, c := range []struct {
		listener string
		headers  []string
		want     string
	}{
		{"", nil, "SERVER ingress 16 shared=false parent=<nil> shop"},
		{"", b3, "SERVER ingress 32 shared=true parent=<nil> shop"},
		{"", []string{"X-Envoy-Decorator-Operation: theirs"}, "SERVER theirs 16 shared=false parent=<nil> shop"},
		{"traffic_direction: OUTBOUND", []string{"B3: " + callerTrace + "-" + callerSpan + "-1"}, "CLIENT egress site.test 32 shared=false parent=" + callerSpan + " shop"},
	} {
		got := make(chan model.SpanModel, 1)
		s := setup(proxytest.Backend(t, func(w http.ResponseWriter, r *http.Request) {
			var spans []model.SpanModel
			if err := json.NewDecoder(r.Body).Decode(&spans); err != nil || len(spans) != 1 || r.Host+r.URL.Path != "collector/api/v2/spans" {
				t.Errorf("%s%s got %v, %v", r.Host, r.URL, spans, err)
				return
			}
			got <- spans[0]
			w.WriteHeader(http.StatusAccepted)
		}), tracing("ZipkinConfig", fields, ""))
		s.Listener, s.Web = c.listener, echo("X-B3-Traceid", "X-B3-Spanid", "X-B3-Sampled", "B3", "X-Envoy-Decorator-Operation")
		p := s.Start(t)
		seen := p.Get("/", c.headers...).Text
		p.Close()
		span := next(t, got)
		proxytest.Same(t, "span", c.want, fmt.Sprintf("%s %s %d shared=%v parent=%v %s",
			span.Kind, span.Name, len(span.TraceID.String()), span.Shared, span.ParentID, span.LocalEndpoint.ServiceName))
		want := fmt.Sprintf("%s %s 1   ", span.TraceID, span.ID)
		if c.listener != "" { // the caller has used the single header
			want = fmt.Sprintf("   %s-%s-1-%s  ", span.TraceID, span.ID, callerSpan)
		}
		proxytest.Same(t, "upstream's headers", want, seen)
	}
}

func TestOverallSamplingOverrulesTheCaller(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	s := setup("127.0.0.1:1", "tracing: {overall_sampling: {value: 0}}")
	s.Definitions = append(s.Definitions, tracerprovider.Definition(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))
	s.Web = echo("Traceparent")
	p := s.Start(t)
	seen := p.Get("/", "Traceparent: "+caller+"-01").Text
	p.Close()
	proxytest.Same(t, "spans", 0, len(recorder.Ended()))
	proxytest.Same(t, "upstream's header", caller+"-00 ", seen)
}

func TestOwnTracerProvider(t *testing.T) {
	for sampler, flags := range map[sdktrace.Sampler]string{sdktrace.AlwaysSample(): "01", sdktrace.NeverSample(): "00"} {
		recorder := tracetest.NewSpanRecorder()
		s := setup("127.0.0.1:1", "tracing: {}")
		s.Definitions = append(s.Definitions, tracerprovider.Definition(sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSpanProcessor(recorder))))
		s.Web = echo("Traceparent")
		p := s.Start(t)
		seen := p.Get("/", "Traceparent: "+caller+"-01").Text
		p.Close()
		spans, span := recorder.Ended(), callerSpan
		if len(spans) != int(flags[1]-'0') {
			t.Fatalf("%s has %d spans", sampler.Description(), len(spans))
		}
		if len(spans) > 0 {
			span = spans[0].SpanContext().SpanID().String()
			proxytest.Same(t, "span", "ingress "+callerSpan, spans[0].Name()+" "+spans[0].Parent().SpanID().String())
		}
		proxytest.Same(t, "upstream's header", "00-"+callerTrace+"-"+span+"-"+flags+" ", seen)
	}
}
