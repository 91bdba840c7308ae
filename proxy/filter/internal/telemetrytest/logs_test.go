package telemetrytest

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func accessLog(typeName, fields, wanted string) string {
	return "access_log: [{" + proxytest.List("name: log, typed_config: "+proxytest.Typed("access_loggers."+typeName, fields), wanted) + "}]"
}

func otlpLog(fields string) string {
	return accessLog("open_telemetry.v3.OpenTelemetryAccessLogConfig", fields, "")
}

func fileLog(path, format, wanted string) string {
	return accessLog("file.v3.FileAccessLog", fmt.Sprintf("path: %q, log_format: {text_format_source: {inline_string: %q}}", path, format), wanted)
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func cel(expression string) string {
	return "extension_filter: {name: cel, typed_config: " + proxytest.Typed("access_loggers.filters.cel.v3.ExpressionFilter", fmt.Sprintf("expression: %q", expression)) + "}"
}

func TestLogFilters(t *testing.T) {
	const vip = "matcher: {filter: ns, path: [{key: vip}], value: {string_match: {exact: 'yes'}}}"
	for wanted, want := range map[string]string{
		cel("request.path == '/b' || response.code >= 400"):                  "/b/c",
		cel("request.headers['x-vip'] == 'yes'"):                             "/a", // an error for the others
		cel("no.such.attribute"):                                             "/a/b/c",
		"metadata_filter: {" + vip + "}":                                     "/a/c",
		"metadata_filter: {" + vip + ", match_if_key_not_found: false}":      "/a",
		"grpc_status_filter: {statuses: [UNIMPLEMENTED]}":                    "/c",
		"grpc_status_filter: {statuses: [UNIMPLEMENTED], exclude: true}":     "/a/b",
		"log_type_filter: {types: [DownstreamEnd]}":                          "/a/b/c",
		"log_type_filter: {types: [DownstreamEnd], exclude: true}":           "",
		"runtime_filter: {runtime_key: k, percent_sampled: {numerator: 16}}": "/a/c",
		"traceable_filter: {}":                                               "",
	} {
		path := filepath.Join(t.TempDir(), "log")
		s := setup("127.0.0.1:1", fileLog(path, "%CEL(request.url_path)%", "filter: {"+wanted+"}"))
		s.Routes = proxytest.List(proxytest.Route("/a", ""), proxytest.Route("/b", ""))
		s.Probe(func(x *filter.Exchange) {
			if vip := x.Request.Header.Get("X-Vip"); vip != "" {
				x.SetMetadata("ns", "vip", structpb.NewStringValue(vip))
			}
		})
		p := s.Start(t)
		p.Get("/a", "X-Vip: yes", "X-Request-Id: 0000000f")
		p.Get("/b", "X-Vip: no", "X-Request-Id: 00000010")
		p.Get("/c", "X-Request-Id: 00000064")
		p.Close()
		proxytest.Same(t, wanted, want, read(t, path))
	}
}

func TestMalformedExpressionIsRejected(t *testing.T) {
	for _, log := range []string{fileLog(os.DevNull, "x", "filter: {"+cel("1 +")+"}"), fileLog(os.DevNull, "%CEL(1 +)%", "")} {
		if _, err := setup("127.0.0.1:1", log).Try(t); err == nil || !strings.Contains(err.Error(), "access_log[0]") {
			t.Errorf("%s gives %v", log, err)
		}
	}
}

func TestTelemetryThatIsLackingClosesNothing(t *testing.T) {
	for _, manager := range []string{
		otlpLog("grpc_service: {google_grpc: {target_uri: '127.0.0.1:1', stat_prefix: x}}"),
		fileLog(os.DevNull, "%CEL(no.such)%", ""),
		tracing("DatadogConfig", "collector_cluster: collector, service_name: x", ""),
		"tracing: {}",
	} {
		proxytest.Same(t, manager, "200 web", setup("127.0.0.1:1", manager).Start(t).Get("/").String())
	}
}

func TestUpstreamLocalAddress(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	s := setup("127.0.0.1:1", fileLog(path, "%UPSTREAM_LOCAL_ADDRESS%", ""))
	s.Web = func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }
	p := s.Start(t)
	seen := p.Get("/").Text
	p.Close()
	proxytest.Same(t, "address", seen, read(t, path))
}

func TestListenerLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	s := setup("127.0.0.1:1", "")
	s.Listener, s.Chain = fileLog(path, "%RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %ACCESS_LOG_TYPE%", ""), "filter_chain_match: {destination_port: 1}"
	p := s.Start(t)
	conn, err := net.Dial("tcp", p.Addr)
	must(t, err)
	defer conn.Close()
	_, _ = conn.Read(make([]byte, 1)) // until it is closed
	p.Close()
	proxytest.Same(t, "log", "NR filter_chain_not_found TcpConnectionEnd", read(t, path))
}

func TestReopenLosesNoLine(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "logs")
	must(t, os.Mkdir(dir, 0o700))
	path := filepath.Join(dir, "log")
	p := setup("127.0.0.1:1", fileLog(path, "%REQ(:path)%", "")).Start(t)
	p.Get("/a")
	must(t, os.Rename(path, path+".1"))
	proxytest.Same(t, "page", "OK\n", p.Admin(http.MethodPost, "/reopen_logs"))
	p.Get("/b")
	must(t, os.Rename(dir, dir+".gone"))
	if page := p.Admin(http.MethodPost, "/reopen_logs"); !strings.Contains(page, path) {
		t.Errorf("the page does not name the file: %s", page)
	}
	p.Get("/c")
	p.Close()
	old, now := read(t, dir+".gone/log.1"), read(t, dir+".gone/log")
	if old+now != "/a/b/c" || !strings.HasSuffix(now, "/b/c") {
		t.Errorf("the old file has %q, and the new one %q", old, now)
	}
}

func TestOpenTelemetryLog(t *testing.T) {
	c := newCollector(t)
	p := setup(c.addr, otlpLog(`common_config: {log_name: front, buffer_size_bytes: 0, `+service+`}, stat_prefix: own,
		resource_attributes: {values: [{key: team, value: {string_value: a}}]}, body: {string_value: "%REQ(:path)% %RESPONSE_CODE%"},
		attributes: {values: [{key: agent, value: {string_value: "%REQ(user-agent)%"}}]}, custom_tags: [{tag: t, literal: {value: v}}]`)).Start(t)
	p.Get("/a", "User-Agent: b\xffd")
	batch := next(t, c.logs)
	record := batch.GetScopeLogs()[0].GetLogRecords()[0]
	proxytest.Same(t, "resource", map[string]string{"log_name": "front", "zone_name": "", "cluster_name": "shop", "node_name": "one", "team": "a"}, texts(batch.GetResource().GetAttributes()))
	proxytest.Same(t, "body", "/a 200", record.GetBody().GetStringValue())
	proxytest.Same(t, "attributes", map[string]string{"agent": "b!d", "t": "v"}, texts(record.GetAttributes()))
	p.Counts("access_logs.open_telemetry_access_log.own.logs_written", 1)

	p = setup(c.addr, otlpLog("log_name: picky, buffer_size_bytes: 0, "+service)).Start(t)
	p.Get("/")
	p.Counts("access_logs.open_telemetry_access_log.logs_dropped", 1)
}

func TestGRPCLogKeepsAStreamAndOpensAnother(t *testing.T) {
	c := newCollector(t)
	p := setup(c.addr, accessLog("grpc.v3.HttpGrpcAccessLogConfig",
		"common_config: {log_name: front, buffer_size_bytes: 0, "+service+"}, additional_request_headers_to_log: [X-More]", "")).Start(t)
	for i, name := range []string{"front", "", "front"} {
		if i == 2 {
			p.Counts("cluster.collector.upstream_rq_active", 0)
		}
		p.Get(fmt.Sprint("/", i), "X-More: m")
		message := next(t, c.entries)
		entry := message.GetHttpLogs().GetLogEntry()[0]
		proxytest.Same(t, "log name", name, message.GetIdentifier().GetLogName())
		proxytest.Same(t, "entry", fmt.Sprintf("GET /%d map[x-more:m] 200 3 web", i), fmt.Sprint(
			entry.GetRequest().GetRequestMethod(), " ", entry.GetRequest().GetPath(), " ", entry.GetRequest().GetRequestHeaders(), " ",
			entry.GetResponse().GetResponseCode().GetValue(), " ", entry.GetResponse().GetResponseBodyBytes(), " ", entry.GetCommonProperties().GetUpstreamCluster()))
	}
	p.Counts("access_logs.grpc_access_log.logs_written", 3)
}

func TestGRPCLogOfAListenerIsSentOnClose(t *testing.T) {
	c := newCollector(t)
	s := setup(c.addr, "")
	s.Listener = accessLog("grpc.v3.TcpGrpcAccessLogConfig", "common_config: {log_name: tcp, buffer_flush_interval: 999s, "+service+"}", "")
	p := s.Start(t)
	p.Get("/")
	p.Close()
	local := next(t, c.entries).GetTcpLogs().GetLogEntry()[0].GetCommonProperties().GetDownstreamLocalAddress().GetSocketAddress()
	proxytest.Same(t, "address", p.Addr, fmt.Sprint(local.GetAddress(), ":", local.GetPortValue()))
}

func TestCollectorThatIsDownIsCounted(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l.Close()
	common := "common_config: {log_name: a, buffer_size_bytes: 0, " + service + "}"
	for manager, dropped := range map[string]string{
		otlpLog(common): "access_logs.open_telemetry_access_log.logs_dropped",
		accessLog("grpc.v3.HttpGrpcAccessLogConfig", common, ""):          "access_logs.grpc_access_log.logs_dropped",
		tracing("OpenTelemetryConfig", service+", max_cache_size: 2", ""): "tracing.opentelemetry.spans_dropped",
	} {
		p := setup(l.Addr().String(), manager).Start(t)
		for range 3 {
			proxytest.Same(t, "answer", "200 web", p.Get("/").String())
		}
		p.Counts(dropped, 3)
	}
}

// The collector takes the first batch and never answers. Of entries of 400 KB, ten can wait.
func TestStalledCollectorHoldsUpNothing(t *testing.T) {
	stalled := make(chan bool, 99)
	addr := proxytest.Backend(t, func(_ http.ResponseWriter, r *http.Request) {
		stalled <- true
		<-r.Context().Done()
	})
	p := setup(addr, otlpLog(`http_service: {http_uri: {uri: "collector.test/v1/logs", cluster: collector, timeout: 999s}},
		body: {string_value: "`+strings.Repeat("%REQ(x-big)%", 10)+`"}`)).Start(t)
	big := "X-Big: " + strings.Repeat("x", 40_000)
	p.Get("/", big)
	next(t, stalled)
	for range 15 {
		proxytest.Same(t, "answer", "200 web", p.Get("/", big).String())
	}
	p.Counts("access_logs.open_telemetry_access_log.logs_dropped", 5)
	p.Close()
}
