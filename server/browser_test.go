package server_test

import (
	"cmp"
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	xdsserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/server"
)

// TestBrowserShowsWhyNotReady loads the home page of a stuck server with 10,000 clusters in headless Chromium.
func TestBrowserShowsWhyNotReady(t *testing.T) {
	if os.Getenv("HEARTH_BROWSER") == "" {
		t.Skip("it needs Chromium; run make test-browser")
	}
	r := stuckMesh(t)
	var mu sync.Mutex
	asked := map[string]bool{}
	admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		mu.Lock()
		asked[req.URL.Path] = true
		mu.Unlock()
		r.srv.AdminHandler().ServeHTTP(w, req)
	}))
	defer admin.Close()

	dom, log := chromium(t, "--dump-dom", admin.URL)
	mentions(t, dom, `<title>Not ready`, `cluster "payments" waits for EDS "payments"`, `id="timeline"`, `id="slowest"`,
		"connect_timeout", "Clusters (10001)", "127.0.0.1:8081 (unhealthy)", "and 9901 more")
	if len(dom) > 200<<10 || strings.Contains(log, "CONSOLE") {
		t.Errorf("the page has %d bytes, and the browser logged:\n%s", len(dom), log)
	}
	dom, _ = chromium(t, "--dump-dom", admin.URL+"/?cluster=%3Cb%3E")
	mentions(t, dom, "Clusters (1)", "&lt;b&gt;markup")

	screenshot(t, "admin.png", "1200,1240", admin.URL)
	mu.Lock()
	defer mu.Unlock()
	same(t, "paths asked for", map[string]bool{"/": true}, asked)
}

// TestBrowserExplainsAFailure follows the link of a failed request to its explanation.
func TestBrowserExplainsAFailure(t *testing.T) {
	if os.Getenv("HEARTH_BROWSER") == "" {
		t.Skip("it needs Chromium; run make test-browser")
	}
	r := &rig{plane: &plane{t: t}, net: new(testnet.Network), options: quiet}
	r.options.Dial, r.options.Bind = r.net.Dial, r.net.Bind
	r.options.Filters = proxy.Filters(proxy.Options{Filters: []filter.Definition{rbac.Definition()}})
	r.srv = must(server.New(bootstrap(t, shop()), r.options))
	defer r.srv.Close()
	same(t, "error", nil, r.srv.Start(t.Context()))
	same(t, "the answer", "status 503", r.get(8080))
	admin := httptest.NewServer(r.srv.AdminHandler())
	defer admin.Close()

	dom, _ := chromium(t, "--dump-dom", admin.URL+"/explain")
	link := regexp.MustCompile(`href="(explain\?.*?)">explain<`).FindStringSubmatch(dom)
	if link == nil {
		t.Fatalf("no failure has a link in:\n%s", dom)
	}
	page := admin.URL + "/" + html.UnescapeString(link[1])
	dom, log := chromium(t, "--dump-dom", page+"&header=X-Note:+%3C/textarea%3E%3Cb%3E")
	mentions(t, dom, "<title>May fail", "connection refused", `by policy "shoppers"`, "takes 70% of the load", `class="doubtful`, `class="missed`, "&lt;b&gt;")
	if strings.Contains(dom, "127.0.0.1:9004") || strings.Contains(log, "CONSOLE") {
		t.Errorf("the page has a host outside the subset, or the browser logged:\n%s\n%s", log, dom)
	}
	screenshot(t, "explain.png", "1200,900", page)
}

// shop is a bootstrap with something for each part of an explanation. Nothing listens at its hosts.
func shop() string {
	host := func(port int, version, health string) string {
		return fmt.Sprintf(`{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}, health_status: %s,
			metadata: {filter_metadata: {envoy.lb: {version: %s}}}}`, port, health, version)
	}
	const guard = `{name: rbac, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC,
		rules: {policies: {shoppers: {permissions: [{any: true}], principals: [{any: true}]}}}}},`
	const table = `route_config: {virtual_hosts: [{name: shop, domains: ["*"], routes: [
		{name: admin, match: {prefix: /admin}, direct_response: {status: 403}},
		{name: canary, match: {prefix: /, headers: [{name: x-canary, present_match: true}]}, route: {cluster: cart}},
		{name: stable, match: {prefix: /}, route: {cluster: cart, metadata_match: {filter_metadata: {envoy.lb: {version: v1}}}}}]}]}`
	ca := testcert.NewCA()
	own := ca.Issue("spiffe://shop.test/front")
	return fmt.Sprintf(`{static_resources: {
		listeners: [{name: front, address: {socket_address: {address: 127.0.0.1, port_value: 8080}},
			filter_chains: [{name: plaintext, filters: [{name: http, typed_config: %s}]}]}],
		clusters: [{name: cart, lb_subset_config: {subset_selectors: [{keys: [version]}]},
			transport_socket: {name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
				common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}}},
			load_assignment: {cluster_name: cart, endpoints: [{lb_endpoints: [%s, %s, %s]}, {priority: 1, lb_endpoints: [%s]}]}}]}}`,
		manager(table, guard), own.PEM, own.KeyPEM,
		host(9001, "v1", "HEALTHY"), host(9002, "v1", "UNHEALTHY"), host(9004, "v2", "HEALTHY"), host(9003, "v1", "HEALTHY"))
}

// screenshot keeps its picture if HEARTH_SCREENSHOTS names a directory.
func screenshot(t *testing.T, name, size, url string) {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("HEARTH_SCREENSHOTS"), t.TempDir()), name)
	chromium(t, "--window-size="+size, "--hide-scrollbars", "--screenshot="+path, url)
	if !strings.HasPrefix(string(must(os.ReadFile(path))), "\x89PNG") {
		t.Error("the screenshot is not a PNG")
	}
}

// stuckMesh starts a server in real time, and returns once it waits only for the endpoints of "payments".
func stuckMesh(t *testing.T) *rig {
	clusters := []types.Resource{edsCluster("payments", "0s", ""), edsCluster("ledger", "0s", "connect_timeout: -1s"), staticCluster("z<b>markup", 1)}
	var assignments []types.Resource
	for i := range 9999 {
		name := fmt.Sprintf("outbound|80||service-%04d.shop", i)
		a := assignment(name, 8080, 8081, 8082)
		if i == 4711 {
			a.Endpoints[0].LbEndpoints[1].HealthStatus = corev3.HealthStatus_UNHEALTHY
		}
		clusters, assignments = append(clusters, edsCluster(name, "0s", "")), append(assignments, a)
	}
	snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	same(t, "error", nil, snapshots.SetSnapshot(t.Context(), "test", must(cache.NewSnapshot("v42", map[string][]types.Resource{cds: clusters, eds: assignments}))))
	r := &rig{plane: &plane{t: t}, net: new(testnet.Network), delta: true, options: quiet}
	r.options.Dial = r.net.Dial
	g := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(g, xdsserver.NewServer(t.Context(), snapshots, nil))
	listener := must(r.net.Listen("127.0.0.1:18000"))
	go func() { _ = g.Serve(listener) }()
	t.Cleanup(g.Stop)

	r.build(everything)
	for giveUp := time.Now().Add(time.Minute); len(r.srv.Clusters()) < 10001; {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		err := r.srv.Start(ctx)
		if cancel(); err == nil || time.Now().After(giveUp) {
			t.Fatalf("Start gave %v with %d clusters", err, len(r.srv.Clusters()))
		}
	}
	return r
}

func chromium(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	args = append([]string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-logging=stderr",
		"--user-data-dir=" + t.TempDir(),
	}, args...)
	if os.Geteuid() == 0 { // Chromium refuses to start as root otherwise
		args = append([]string{"--no-sandbox"}, args...)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Getenv("HEARTH_BROWSER"), args...)
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, log.String())
	}
	return string(out), log.String()
}
