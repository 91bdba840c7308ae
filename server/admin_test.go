package server_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
)

func inBubble(t *testing.T, f func(*testing.T, *rig)) {
	bubble.Test(t, func(t *testing.T) { f(t, newRig(t, true)) })
}

// compact takes out the white space that protojson varies on purpose.
func compact(text string) string { return strings.Join(strings.Fields(text), "") }

func (r *rig) wantAnswer(method, target string, status int, body string) {
	r.t.Helper()
	gotStatus, gotBody := r.admin(method, target)
	if gotStatus != status || !strings.Contains(gotBody, body) {
		r.t.Errorf("%s %s: got %d %q, want %d with %q", method, target, gotStatus, gotBody, status, body)
	}
}

func TestReadyWalksThroughEnvoysStates(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(everything)
		r.wantAnswer("GET", "/ready", 503, "PRE_INITIALIZING\n")
		r.wantAnswer("GET", "/status", 503, "Not ready (PRE_INITIALIZING): CDS waits for the first response.")
		r.set(cds)
		r.wantStat("server.state", 3)
		r.set(lds)
		r.wantAnswer("GET", "/ready", 200, "LIVE\n")
		r.wantAnswer("GET", "/status", 200, "Everything is warm")
		r.wantAnswer("POST", "/healthcheck/fail", 200, "OK\n")
		r.wantAnswer("GET", "/ready", 503, "DRAINING\n")
		r.wantAnswer("POST", "/healthcheck/ok", 200, "OK\n")
		var info adminv3.ServerInfo
		if err := protojson.Unmarshal([]byte(r.page("/server_info")), &info); err != nil {
			t.Fatal(err)
		}
		same(t, "node", "test", info.GetNode().GetId())
		mentions(t, r.page("/server_info"), `"LIVE"`)
	})
}

func TestLaunchersFindTheirStats(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(everything)
		r.set(cds)
		r.set(lds, httpListener("front", 80))
		r.add(rds, routes("front", "red"))
		mentions(t, r.page(`/stats?usedonly&filter=^(server\.state|listener_manager\.workers_started)`), "server.state: 0\n", "listener_manager.workers_started: 1\n")
		mentions(t, r.page(`/stats?usedonly&filter=^(cluster_manager\.cds|listener_manager\.lds)\.(update_success|update_rejected)$`),
			"cluster_manager.cds.update_success: 1\n", "listener_manager.lds.update_success: 1\n")
		mentions(t, compact(r.page(`//stats?filter=^listener\..+\.downstream_cx_active$&format=json`)), `"name":"listener.127.0.0.1_80.downstream_cx_active","value":0`)
		r.wantAnswer("POST", "/drain_listeners?inboundonly&graceful&skip_exit", 200, "OK\n")
		r.wantAnswer("POST", "/drain_listeners?skip_exit", 200, "OK\n")
		same(t, "answer", "status 503", r.get(80))
		r.wantAnswer("POST", "/drain_listeners", 200, "OK\n")
		same(t, "answer", "refused", r.get(80))
	})
}

func TestChangesNeedPOSTFromTheSameSite(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		quits := 0
		r.options.Quit, r.options.LogLevel = func() { quits++ }, new(slog.LevelVar)
		r.serving()
		for _, path := range []string{"/quitquitquit", "/healthcheck/fail", "/drain_listeners", "/logging?level=debug"} {
			r.wantAnswer("GET", path, 405, "POST")
			for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Origin", "http://other.test"}} {
				status, _ := r.admin("POST", path, header...)
				same(t, "status of a cross-site "+path, http.StatusForbidden, status)
			}
		}
		r.wantReady(true)
		r.wantAnswer("POST", "/logging", 200, "hearth: info")
		r.wantAnswer("POST", "/logging?level=warn", 200, "hearth: warning")
		same(t, "level", slog.LevelWarn, r.options.LogLevel.Level())
		mentions(t, compact(r.page("/server_info")), `"log_level":"warning"`)
		r.wantAnswer("POST", "/quitquitquit", 200, "OK\n")
		same(t, "quits", 1, quits)
	})
}

// Were the form not read, this would close the listeners at once.
func TestParametersMayComeAsAForm(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stages["ready"](r)
		request, response := httptest.NewRequest("POST", "/drain_listeners", strings.NewReader("graceful&skip_exit")), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.srv.AdminHandler().ServeHTTP(response, request)
		same(t, "page", "OK\n", response.Body.String())
		same(t, "answer", "status 503", r.get(80))
	})
}

func TestBadAdminRequests(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.options.LogLevel = new(slog.LevelVar)
		r.serving()
		r.wantAnswer("GET", "/nowhere", 404, "/config_dump")
		r.wantAnswer("GET", "/stats?filter=(", 400, "filter")
		r.wantAnswer("GET", "/stats?type=Timers", 400, "type")
		r.wantAnswer("GET", "/clusters?format=xml", 400, "format")
		r.wantAnswer("GET", "/config_dump?resource=nothing", 404, "nothing")
		r.wantAnswer("GET", "/config_dump?resource=version_info", 400, "not a repeated field")
		r.wantAnswer("GET", "/config_dump?mask=nothing", 400, "mask")
		r.wantAnswer("GET", "/config_dump?resource=dynamic_active_clusters&mask=cluster.nmae", 400, "mask")
		r.wantAnswer("POST", "/logging?level=loud", 400, "loud")
		r.wantAnswer("POST", "/quitquitquit", 501, "cannot be stopped")
	})
}

func TestConfigDumpParameters(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.serving()
		r.set(cds, edsCluster("red", "15s", ""), staticCluster("redder", 2))
		const entry = `{"@type":"type.googleapis.com/envoy.admin.v3.ClustersConfigDump.DynamicCluster",` +
			`"cluster":{"@type":"type.googleapis.com/envoy.config.cluster.v3.Cluster","name":"red"}}`
		same(t, "dump", `{"configs":[`+entry+`]}`, compact(r.page("/config_dump?resource=dynamic_active_clusters&mask=cluster.name&name_regex=r.d")))
		if strings.Contains(r.page("/config_dump"), "EndpointsConfigDump") {
			t.Error("endpoints are dumped without include_eds")
		}
		mentions(t, compact(r.page("/config_dump?include_eds&mask=dynamic_endpoint_configs")), `"cluster_name":"red"`, `"port_value":1`)
		mentions(t, r.page("/config_dump"), "redder") // trimming changed only copies
	})
}

func TestConfigDumpRedactsSecrets(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		cert := testcert.NewCA().Issue("test")
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", sdsSocket))
		mentions(t, r.page("/config_dump?resource=dynamic_warming_secrets"), "identity", "uninitialized")
		r.add(sds, cert.Secret("identity"))
		for _, query := range []string{"", "?resource=dynamic_active_secrets", "?resource=dynamic_active_secrets&mask=secret.tls_certificate.private_key"} {
			page := r.page("/config_dump" + query)
			if !strings.Contains(page, "[redacted]") || strings.Contains(page, strings.Split(cert.KeyPEM, "\n")[1]) {
				t.Errorf("the key is not redacted in %s:\n%s", query, page)
			}
		}
	})
}

func TestClustersPage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.serving()
		sick := assignment("red", 1, 2)
		sick.Endpoints[0].LbEndpoints[1].HealthStatus = 2
		sick.Endpoints[0].LbEndpoints[1].Metadata = parse(new(corev3.Metadata), "filter_metadata: {envoy.lb: {canary: true}}")
		r.add(eds, sick)
		mentions(t, r.page("/clusters"), "red::127.0.0.1:1::canary::false\n", "red::127.0.0.1:2::canary::true\n")
		mentions(t, r.page("/clusters"), "red::added_via_api::true\n", "xds::added_via_api::false\n", "red::default_priority::max_connections::1024\n",
			"red::127.0.0.1:1::health_flags::healthy\n", "red::127.0.0.1:2::health_flags::/failed_eds_health\n", "red::127.0.0.1:1::rq_total::0\n")
		var page adminv3.Clusters
		if err := protojson.Unmarshal([]byte(r.page("/clusters?format=json&filter=^red$")), &page); err != nil || len(page.ClusterStatuses) != 1 {
			t.Errorf("got %v and error %v, want one cluster", &page, err)
		}
		mentions(t, r.page("/"), "1 of 2 healthy", "127.0.0.1:2 (unhealthy)")
	})
}

func TestNamesFromConfigStayText(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const name = "<script>x</script>\nforged::line\x1b[2J"
		r.start(clustersOnly)
		r.set(cds, staticCluster(name, 1), edsCluster(name+"2", "0s", ""))
		for _, path := range []string{"/", "/status", "/clusters", "/stats", "/stats/prometheus", "/init_dump"} {
			_, page := r.admin("GET", path)
			mentions(t, page, "forged")
			if strings.Contains(page, "\nforged") || path == "/" && strings.Contains(page, "<script>") || path == "/status" && strings.Contains(page, "\x1b") {
				t.Errorf("%s lets the name out:\n%s", path, page)
			}
		}
	})
}

func TestCollectorSuitsAnEmbeddersRegistry(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.serving()
		registry := prometheus.NewRegistry()
		registry.MustRegister(r.srv.Collector())
		families, err := registry.Gather()
		if err != nil || len(families) == 0 {
			t.Fatalf("got %d families and error %v", len(families), err)
		}
		count, err := testutil.GatherAndCount(registry, "envoy_cluster_membership_healthy")
		if count != 2 || err != nil {
			t.Errorf("got %d series of membership_healthy and error %v, want 2", count, err)
		}
	})
}
