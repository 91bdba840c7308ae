package grpcweb_test

import (
	"encoding/base64"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/grpcweb"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	check   = "/grpc.health.v1.Health/Check"
	empty   = "\x00\x00\x00\x00\x00"
	serving = "\x00\x00\x00\x00\x02\x08\x01"
	ended   = "\x80\x00\x00\x00\x1egrpc-message:\r\ngrpc-status:0\r\n"
	binary  = "Content-Type: application/grpc-web"
)

func start(t *testing.T) *proxytest.Proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(g, health.NewServer())
	go func() { _ = g.Serve(l) }()
	t.Cleanup(g.Stop)
	return proxytest.Setup{
		Definitions: []filter.Definition{grpcweb.Definition()}, Filters: proxytest.Filter("web", "filters.http.grpc_web.v3.GrpcWeb", ""),
		Clusters: []string{proxytest.Cluster("rpc", "http2_protocol_options: {}", l.Addr().String())},
		Routes:   proxytest.List("{match: {prefix: /grpc}, route: {cluster: rpc}}", proxytest.Route("/", "")),
		Web:      func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "go away", http.StatusForbidden) },
	}.Start(t)
}

func TestBrowserCallsAGRPCServer(t *testing.T) {
	p := start(t)
	answer := p.Do("POST", check, strings.NewReader(empty), binary)
	proxytest.Same(t, "binary", serving+ended, answer.Text)
	proxytest.Same(t, "its type", "application/grpc-web+proto", answer.Headers("Content-Type"))
	proxytest.Same(t, "its trailers", 0, len(answer.Trailer))

	text := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	answer = p.Do("POST", check, strings.NewReader(text(empty[:1])+text(empty[1:])), binary+"-text", "Accept: application/grpc-web-text")
	proxytest.Same(t, "text", text(serving)+text(ended), answer.Text)
	p.Counts("cluster.rpc.grpc-web.grpc.health.v1.Health.Check.success", 2)
}

func TestCountersOfClustersThatHaveGoneAreDropped(t *testing.T) {
	p := proxytest.Setup{
		Definitions: []filter.Definition{grpcweb.Definition()}, Filters: proxytest.Filter("web", "filters.http.grpc_web.v3.GrpcWeb", ""),
		Routes: "{match: {prefix: /}, route: {cluster_header: to}}",
	}.Start(t)
	call := func(cluster string) {
		proxytest.Same(t, "error", nil, p.SetHosts(cluster))
		p.Do("POST", check, strings.NewReader(empty), binary, "To: "+cluster)
	}
	call("stays")
	for i := range 20 {
		call("job" + strconv.Itoa(i))
		proxytest.Same(t, "error", nil, p.RemoveCluster("job"+strconv.Itoa(i)))
	}
	p.Counts("cluster.stays.grpc-web.grpc.health.v1.Health.Check.total", 1)
	if page := p.Admin("GET", "/stats?filter=job.*Check.total"); strings.Count(page, "\n") > 2 {
		t.Errorf("these are left:\n%s", page)
	}
}

func TestFailuresBecomeStatuses(t *testing.T) {
	p := start(t)
	status := func(path, body, kind string) string {
		answer := p.Do("POST", path, strings.NewReader(body), kind)
		return answer.String() + " " + answer.Headers("Grpc-Status", "Grpc-Message")
	}
	proxytest.Same(t, "the server's", "200 5|unknown service", status(check, "\x00\x00\x00\x00\x03\x0a\x01x", binary))
	proxytest.Same(t, "a page", "403 7|go away%0A", status("/page", empty, binary))
	for _, body := range []string{"AAAAAAA", "AAA*AAA=", "AAA\nAAAA"} {
		proxytest.Same(t, body, "200 13|Bad gRPC-web request, invalid base64 data.", status(check, body, binary+"-text"))
	}
	proxytest.Same(t, "another request", "403 go away |", status("/page", "", "Content-Type: text/plain"))
}
