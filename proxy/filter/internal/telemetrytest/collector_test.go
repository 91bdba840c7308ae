package telemetrytest

import (
	"context"
	"net"
	"testing"
	"time"

	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	logsservice "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/cellog"
	"github.com/hearth/hearth/proxy/filter/grpclog"
	"github.com/hearth/hearth/proxy/filter/otlp"
	"github.com/hearth/hearth/proxy/filter/zipkin"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	service  = "grpc_service: {envoy_grpc: {cluster_name: collector}}"
	useHTTP2 = `typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {
		"@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions, explicit_http_config: {http2_protocol_options: {}}}}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func next[T any](t *testing.T, from <-chan T) (item T) {
	t.Helper()
	select {
	case item = <-from:
	case <-time.After(30 * time.Second):
		t.Fatal("the collector got nothing")
	}
	return item
}

// setup has a cluster "collector".
func setup(addr, manager string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: append(append([]filter.Definition{cellog.Definition(), zipkin.Definition()}, otlp.Definitions()...), grpclog.Definitions()...),
		Clusters:    []string{proxytest.Cluster("collector", useHTTP2, addr)}, Manager: manager, Extra: "node: {id: one, cluster: shop}",
	}
}

// collector is a gRPC server with OTLP's services and Envoy's own.
type collector struct {
	addr    string
	logs    chan *logspb.ResourceLogs
	spans   chan *tracepb.ResourceSpans
	entries chan *alsv3.StreamAccessLogsMessage
}

func newCollector(t *testing.T) *collector {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c := &collector{l.Addr().String(), make(chan *logspb.ResourceLogs, 99), make(chan *tracepb.ResourceSpans, 99), make(chan *alsv3.StreamAccessLogsMessage, 99)}
	s := grpc.NewServer()
	logsservice.RegisterLogsServiceServer(s, logs{collector: c})
	traceservice.RegisterTraceServiceServer(s, traces{collector: c})
	alsv3.RegisterAccessLogServiceServer(s, c)
	go func() { _ = s.Serve(l) }()
	t.Cleanup(s.Stop)
	return c
}

// StreamAccessLogs ends each stream after its second message.
func (c *collector) StreamAccessLogs(stream alsv3.AccessLogService_StreamAccessLogsServer) error {
	for range 2 {
		message, err := stream.Recv()
		if err != nil {
			break
		}
		c.entries <- message
	}
	return stream.SendAndClose(new(alsv3.StreamAccessLogsResponse))
}

type logs struct {
	logsservice.UnimplementedLogsServiceServer
	*collector
}

// Export says that it has refused one record of a log named "picky".
func (c logs) Export(_ context.Context, req *logsservice.ExportLogsServiceRequest) (*logsservice.ExportLogsServiceResponse, error) {
	batch, resp := req.GetResourceLogs()[0], new(logsservice.ExportLogsServiceResponse)
	if texts(batch.GetResource().GetAttributes())["log_name"] == "picky" {
		resp.PartialSuccess = &logsservice.ExportLogsPartialSuccess{RejectedLogRecords: 1, ErrorMessage: "no"}
	}
	c.logs <- batch
	return resp, nil
}

type traces struct {
	traceservice.UnimplementedTraceServiceServer
	*collector
}

func (c traces) Export(_ context.Context, req *traceservice.ExportTraceServiceRequest) (*traceservice.ExportTraceServiceResponse, error) {
	c.spans <- req.GetResourceSpans()[0]
	return new(traceservice.ExportTraceServiceResponse), nil
}

// allSpans closes the proxy, which sends what is waiting.
func (c *collector) allSpans(p *proxytest.Proxy) (all []*tracepb.Span) {
	p.Close()
	for len(c.spans) > 0 {
		all = append(all, (<-c.spans).GetScopeSpans()[0].GetSpans()...)
	}
	return all
}

func texts(attributes []*commonpb.KeyValue) map[string]string {
	all := map[string]string{}
	for _, pair := range attributes {
		all[pair.GetKey()] = pair.GetValue().GetStringValue()
	}
	return all
}
