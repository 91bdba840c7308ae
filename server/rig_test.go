package server_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/csds"
	"github.com/hearth/hearth/server/hds"
	"github.com/hearth/hearth/upstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	cds = resource.ClusterType
	eds = resource.EndpointType
	lds = resource.ListenerType
	rds = resource.RouteType
	sds = resource.SecretType
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parse[M proto.Message](m M, format string, args ...any) M {
	return must(m, protoyaml.Unmarshal("test", fmt.Appendf(nil, "{"+format+"}", args...), m))
}

func ads(timeout string) string { return "{ads: {}, initial_fetch_timeout: " + timeout + "}" }

// edsCluster waits for the assignment of its own name, for the timeout. The fields may replace none of those given here.
func edsCluster(name, timeout, fields string) *clusterv3.Cluster {
	return parse(new(clusterv3.Cluster), "name: %q, type: EDS, eds_cluster_config: {eds_config: %s}, %s", name, ads(timeout), fields)
}

// sdsSocket is the field of a cluster that needs the secret "identity".
var sdsSocket = `transport_socket: {name: tls, typed_config: {
	"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
	common_tls_context: {tls_certificate_sds_secret_configs: [{name: identity, sds_config: ` + ads("0s") + `}]}}}`

func assignment(name string, ports ...int) *endpointv3.ClusterLoadAssignment {
	var hosts []string
	for _, port := range ports {
		hosts = append(hosts, fmt.Sprintf("{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}", port))
	}
	return parse(new(endpointv3.ClusterLoadAssignment), "cluster_name: %q, endpoints: [{lb_endpoints: [%s]}]", name, strings.Join(hosts, ","))
}

func staticCluster(name string, ports ...int) *clusterv3.Cluster {
	return &clusterv3.Cluster{Name: name, LoadAssignment: assignment(name, ports...)}
}

// httpListener takes its routes from the table of its own name.
func httpListener(name string, port int) *listenerv3.Listener {
	return parse(new(listenerv3.Listener), `name: %q, address: {socket_address: {address: 127.0.0.1, port_value: %d}},
		filter_chains: [{filters: [{name: http, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
			stat_prefix: http, rds: {route_config_name: %[1]q, config_source: %[3]s},
			http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}}]}]`,
		name, port, ads("0s"))
}

func routes(name, cluster string) *routev3.RouteConfiguration {
	return parse(new(routev3.RouteConfiguration),
		`name: %q, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: %q}}]}]`, name, cluster)
}

// rig is a server, its control plane and their network, all in one synctest bubble.
type rig struct {
	*plane
	srv     *server.Server
	net     *testnet.Network
	delta   bool
	options server.Options
	log     lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func newRig(t *testing.T, delta bool) *rig {
	r := &rig{plane: &plane{t: t}, net: new(testnet.Network), delta: delta}
	r.options = server.Options{
		Logger: slog.New(slog.NewTextHandler(&r.log, nil)), Filters: proxy.Filters(proxy.Options{}), Dial: r.net.Dial, Bind: r.net.Bind,
		Services: []server.Service{hds.Service(), csds.Service()},
	}
	t.Cleanup(r.Serve(must(r.net.Listen("127.0.0.1:18000"))))
	return r
}

// bothVariants runs f in a bubble for SotW, and in one for delta.
func bothVariants(t *testing.T, f func(*testing.T, *rig)) {
	for name, delta := range map[string]bool{"sotw": false, "delta": true} {
		t.Run(name, func(t *testing.T) { bubble.Test(t, func(t *testing.T) { f(t, newRig(t, delta)) }) })
	}
}

// build makes the server, with these fields beside ads_config in dynamic_resources.
func (r *rig) build(dynamic string) {
	r.t.Helper()
	boot := &server.Bootstrap{Config: parse(new(bootstrapv3.Bootstrap), `node: {id: test, cluster: test}, static_resources: {},
		dynamic_resources: {ads_config: {api_type: %s, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}, %s}`,
		map[bool]string{false: "GRPC", true: "DELTA_GRPC"}[r.delta], dynamic)}
	var err error
	boot.Config.StaticResources.Clusters = []*clusterv3.Cluster{staticCluster("xds", 18000)}
	if r.srv, err = server.New(boot, r.options); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(r.srv.Close)
}

// launch starts the server without waiting for it to be ready.
func (r *rig) launch() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = r.srv.Start(ctx) // it says that the context has ended
	synctest.Wait()
}

func (r *rig) start(dynamic string) {
	r.t.Helper()
	r.build(dynamic)
	r.launch()
}

var (
	clustersOnly = "cds_config: " + ads("0s")
	everything   = clustersOnly + ", lds_config: " + ads("0s")
)

// serving starts a ready server whose EDS cluster "red" has one host, on port 1.
func (r *rig) serving() {
	r.t.Helper()
	r.start(clustersOnly)
	r.set(cds, edsCluster("red", "15s", ""))
	r.add(eds, assignment("red", 1))
	r.wantReady(true)
}

// pass lets fake time go by.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) wantReady(want bool) {
	r.t.Helper()
	synctest.Wait()
	if s := r.srv.Status(); s.Ready != want {
		r.t.Fatalf("ready is %v, want %v; pending: %v", s.Ready, want, s.Pending)
	}
}

func (r *rig) wantPending(names ...string) {
	r.t.Helper()
	var got []string
	for _, s := range r.srv.Status().Pending {
		got = append(got, s.Key.String())
	}
	same(r.t, "pending", names, got)
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no %q in:\n%s", word, text)
		}
	}
}

// wantPort checks where a pick from the cluster goes.
func (r *rig) wantPort(cluster string, port int) {
	r.t.Helper()
	pick, err := r.srv.Cluster(cluster).Pick(upstream.Hint{})
	if err != nil {
		r.t.Fatalf("picking from %s: %v", cluster, err)
	}
	defer pick.Done(upstream.Result{})
	same(r.t, "host of "+cluster, fmt.Sprint("127.0.0.1:", port), pick.Host().Addr().String())
}

// backend serves HTTP on a port, and answers with its number.
func (r *rig) backend(port int) {
	s := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, port) })}
	listener := must(r.net.Listen(fmt.Sprint("127.0.0.1:", port)))
	go func() { _ = s.Serve(listener) }()
	r.t.Cleanup(func() { s.Close() })
}

// get asks a listener over a new connection, and returns the body, "status N" or "refused".
func (r *rig) get(port int) string {
	client := http.Client{Transport: &http.Transport{DialContext: r.net.Dial, DisableKeepAlives: true}}
	response, err := client.Get("http://" + net.JoinHostPort("127.0.0.1", fmt.Sprint(port)))
	if err != nil {
		return "refused"
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint("status ", response.StatusCode)
	}
	return string(must(io.ReadAll(response.Body)))
}

func (r *rig) admin(method, target string, header ...string) (status int, body string) {
	request, response := httptest.NewRequest(method, "http://admin"+target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	r.srv.AdminHandler().ServeHTTP(response, request)
	return response.Code, response.Body.String()
}

func (r *rig) page(target string) string {
	r.t.Helper()
	status, body := r.admin(http.MethodGet, target)
	if status != http.StatusOK {
		r.t.Fatalf("%s: status %d: %s", target, status, body)
	}
	return body
}

func (r *rig) wantStat(name string, value int) {
	r.t.Helper()
	same(r.t, "stat", fmt.Sprintf("%s: %d\n", name, value), r.page("/stats?filter=^"+name+"$"))
}
