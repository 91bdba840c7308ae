package server_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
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

	"github.com/hearth/hearth/internal/test/testnet"
)

// TestBrowserShowsWhyNotReady loads the home page of a stuck server with 10,000 clusters in headless Chromium. If
// HEARTH_SCREENSHOT names a file, the screenshot is kept there.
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

	shot := os.Getenv("HEARTH_SCREENSHOT")
	if shot == "" {
		shot = filepath.Join(t.TempDir(), "home.png")
	}
	chromium(t, "--window-size=1200,1240", "--hide-scrollbars", "--screenshot="+shot, admin.URL)
	if !strings.HasPrefix(string(must(os.ReadFile(shot))), "\x89PNG") {
		t.Error("the screenshot is not a PNG")
	}
	mu.Lock()
	defer mu.Unlock()
	same(t, "paths asked for", map[string]bool{"/": true}, asked)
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
