package telemetrytest

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	logsservice "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func overHTTP(path string) string {
	return `http_service: {http_uri: {uri: "http://otel.test` + path + `", cluster: collector, timeout: 30s},
		request_headers_to_add: [{header: {key: x-key, value: k}}]}`
}

// httpCollector decodes each request of OTLP over HTTP into a copy of the message, and answers with the receipt.
func httpCollector[M proto.Message](t *testing.T, path string, message M, receipt proto.Message) (addr string, got <-chan M) {
	all := make(chan M, 9)
	return proxytest.Backend(t, func(w http.ResponseWriter, r *http.Request) {
		proxytest.Same(t, "request", "POST otel.test"+path+" application/x-protobuf k",
			fmt.Sprint(r.Method, " ", r.Host, r.URL.Path, " ", r.Header.Get("Content-Type"), " ", r.Header.Get("X-Key")))
		m := proto.CloneOf(message)
		body, err := io.ReadAll(r.Body)
		if err != nil || proto.Unmarshal(body, m) != nil {
			t.Errorf("the body is %q, with %v", body, err)
		}
		all <- m
		answer, _ := proto.Marshal(receipt)
		_, _ = w.Write(answer)
	}), all
}

func TestOpenTelemetrySpanOverHTTP(t *testing.T) {
	addr, got := httpCollector(t, "/v1/traces", new(traceservice.ExportTraceServiceRequest), new(traceservice.ExportTraceServiceResponse))
	p := setup(addr, tracing("OpenTelemetryConfig", overHTTP("/v1/traces"), "")).Start(t)
	p.Get("/", "Traceparent: "+caller+"-01")
	p.Close()
	span := next(t, got).GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0]
	proxytest.Same(t, "span", callerTrace+" ingress", fmt.Sprintf("%x %s", span.GetTraceId(), span.GetName()))
}

func TestOpenTelemetryLogOverHTTPCountsWhatIsRefused(t *testing.T) {
	addr, got := httpCollector(t, "/v1/logs", new(logsservice.ExportLogsServiceRequest),
		&logsservice.ExportLogsServiceResponse{PartialSuccess: &logsservice.ExportLogsPartialSuccess{RejectedLogRecords: 1}})
	p := setup(addr, "access_log: ["+proxytest.Filter("log", "access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig",
		overHTTP("/v1/logs")+`, buffer_flush_interval: 0.01s, body: {string_value: "%REQ(:PATH)%"}`)+"]").Start(t)
	p.Get("/cart")
	proxytest.Same(t, "body", "/cart", next(t, got).GetResourceLogs()[0].GetScopeLogs()[0].GetLogRecords()[0].GetBody().GetStringValue())
	p.Counts("access_logs.open_telemetry_access_log.logs_dropped", 1)
}
