package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/recording"
	"github.com/hearth/hearth/server"
)

func newSuite(t *testing.T) *suite {
	s := &suite{config: config{timeout: 10 * time.Second}, scratch: t.TempDir(), progress: io.Discard}
	t.Cleanup(s.tearDown)
	return s
}

// replayed returns a server that has loaded a recording, and what it has rejected.
func replayed(t *testing.T, path string) (*server.Server, error) {
	t.Helper()
	s := newSuite(t)
	s.replayPath = path
	r, err := s.serveRecording(t.Context())
	must(t, err)
	srv, err := s.running(t.Context(), r.bootstrap(), r.address)
	must(t, err)
	return srv, r.sync()
}

func adminPage(srv *server.Server, path string) []byte {
	page := httptest.NewRecorder()
	srv.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, path, nil))
	return page.Body.Bytes()
}

func TestReplayTakesEachForm(t *testing.T) {
	s, dir := newSuite(t), t.TempDir()
	r, err := s.serve(t.Context(), sized(5, 2))
	must(t, err)
	boot := new(server.Bootstrap)
	must(t, boot.Merge("test.yaml", []byte(r.bootstrap())))
	srv, err := server.New(boot, server.Options{XDSCacheDir: dir + "/cache"})
	must(t, err)
	defer srv.Close()
	must(t, s.start(t.Context(), srv))
	must(t, os.WriteFile(dir+"/whole.json", adminPage(srv, "/config_dump?include_eds"), 0o600))
	must(t, os.WriteFile(dir+"/config_dump", adminPage(srv, "/config_dump"), 0o600))
	clusters := srv.Clusters()
	srv.Close() // which writes the cache

	for path, hosts := range map[string]int{r.folder: 2, r.folder + "/0.pb": 0, dir + "/cache": 2, dir + "/cache/ads.cache": 2, dir + "/whole.json": 2, dir + "/config_dump": 0} {
		again, rejection := replayed(t, path)
		if diff := cmp.Diff(clusters, again.Clusters()); diff != "" || rejection != nil {
			t.Errorf("%s: %v; clusters (-want +got):\n%s", path, rejection, diff)
		}
		if got := len(again.Cluster(mesh.Name(4)).Hosts()); got != hosts {
			t.Errorf("%s: a cluster has %d hosts, want %d", path, got, hosts)
		}
	}
	for _, variant := range []string{"sotw", "delta"} {
		if results, _, table := runTiny(t, "-replay", dir+"/whole.json", "-variant", variant); len(results.Rows) != 5 || results.Rows[0].Ratio == nil {
			t.Errorf("%s: want a cold load beside its floor, got\n%s", variant, table)
		}
	}
}

func TestReplayStandsInForCredentials(t *testing.T) {
	var file discoveryv3.DiscoveryResponse
	must(t, protoyaml.Unmarshal("test.yaml", fmt.Appendf(nil, `resources:
- {"@type": %[1]sconfig.listener.v3.Listener, name: front, address: %[2]s, filter_chains: [{filters: [{name: http, typed_config: {
     "@type": %[1]sextensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: http, route_config: {}, http_filters: [
       {name: basic, typed_config: {"@type": %[1]sextensions.filters.http.basic_auth.v3.BasicAuth, users: {inline_string: "[redacted]"}}},
       {name: jwt, typed_config: {"@type": %[1]sextensions.filters.http.jwt_authn.v3.JwtAuthentication, providers: {
         inline: {local_jwks: {inline_string: "[redacted]"}}, file: {local_jwks: {filename: /absent/keys.json}}}}},
       {name: router, typed_config: {"@type": %[1]sextensions.filters.http.router.v3.Router}}]}}]}]}
`, "type.googleapis.com/envoy.", socketAddress("127.0.0.1:8080")), &file))
	dir := t.TempDir()
	_, err := (&recording.Recording{Resources: file.GetResources()}).Write(dir)
	must(t, err)
	_, rejection := replayed(t, dir)
	must(t, rejection)
}

func TestReplayOfTheCorpus(t *testing.T) {
	const corpus = "../../shared/corpus/"
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("the corpus is absent")
	}
	for _, path := range []string{"istio-sidecar", "meshes/istio-a", "resources/istio/configdump.json", "resources/istio/http_config.json"} {
		srv, rejection := replayed(t, corpus+path)
		if late := srv.Status().TimedOut; len(late) > 0 || rejection != nil && filepath.Ext(path) == "" {
			t.Errorf("%s: timed out: %v; rejected: %v", path, late, rejection)
		}
	}
}

func TestReplayTouchesNothingThatItNames(t *testing.T) {
	var reached atomic.Int32
	host := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer host.Close()
	dir, address := t.TempDir(), socketAddress(host.Listener.Addr().String())
	var file discoveryv3.DiscoveryResponse
	// The listener's address is the host's, so to bind it would fail. The host's name resolves nowhere.
	must(t, protoyaml.Unmarshal("test.yaml", fmt.Appendf(nil, `resources:
- {"@type": %[1]sconfig.cluster.v3.Cluster, name: checked, load_assignment: {cluster_name: x, endpoints: [{lb_endpoints: [{endpoint: {address: %[2]s}}]}]},
   health_checks: [{timeout: 1s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1, http_health_check: {path: /}}]}
- {"@type": %[1]sconfig.cluster.v3.Cluster, name: named, type: STRICT_DNS, typed_dns_resolver_config: {name: c, typed_config: {
     "@type": %[1]sextensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig, resolvers: [%[2]s]}},
   load_assignment: {cluster_name: x, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: web.invalid, port_value: 80}}}}]}]},
   transport_socket: {name: tls, typed_config: {"@type": %[1]sextensions.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {
     tls_certificates: [{certificate_chain: {filename: %[3]s/cert}, private_key: {inline_string: "[redacted]"}}],
     validation_context_sds_secret_config: {name: mesh-ca, sds_config: {path_config_source: {path: %[3]s/sds}}}}}}}
- {"@type": %[1]sconfig.listener.v3.Listener, name: front, address: %[2]s, filter_chains: [{filters: [{name: tcp, typed_config: {
     "@type": %[1]sextensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: tcp, cluster: named, access_log: [{name: file, typed_config: {
       "@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: %[1]sextensions.access_loggers.file.v3.FileAccessLog,
       value: {path: %[3]s/access.log}}}]}}]}]}
`, "type.googleapis.com/envoy.", address, dir), &file))
	_, err := (&recording.Recording{Resources: file.GetResources()}).Write(dir)
	must(t, err)

	srv, rejection := replayed(t, dir)
	must(t, rejection)
	if !slices.Contains(srv.Clusters(), "checked") || len(srv.Cluster("named").Hosts()) == 0 {
		t.Errorf("the clusters are not warm: %v", srv.Status())
	}
	srv.Close()
	files, err := os.ReadDir(dir)
	if err != nil || len(files) != 2 || reached.Load() != 0 {
		t.Errorf("the host got %d requests, and the folder has %v (%v); want none, and two responses", reached.Load(), files, err)
	}
}
