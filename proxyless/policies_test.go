package proxyless_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/zipkin"
	"github.com/hearth/hearth/proxyless"
)

func TestRequestsAreMirroredAndTraced(t *testing.T) {
	mirrored, spans := make(chan string, 1), make(chan string, 1)
	record := func(to chan string) string {
		return backend(t, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			select {
			case to <- r.Host + " " + string(body):
			default:
			}
		})
	}
	web := backend(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-B3-Traceid")) })
	tracing := `tracing: {provider: {name: zipkin, typed_config: {"@type": ` + envoy + `config.trace.v3.ZipkinConfig,
		collector_cluster: collector, collector_endpoint: /spans, collector_endpoint_version: HTTP_JSON}}},`
	mesh := newMesh(t,
		static(cluster("web", "", web)+", "+cluster("shadow", "", record(mirrored))+", "+cluster("collector", "", record(spans)),
			"name: web, api_listener: {api_listener: "+manager(tracing, to("/", "cluster: web, request_mirror_policies: [{cluster: shadow}]"))+"}"),
		proxyless.Options{Filters: []filter.Definition{zipkin.Definition()}})
	got, _ := text(mesh.Client().Post("http://web", "text/plain", strings.NewReader("body")))
	equal(t, "the mirror's", <-mirrored, "web-shadow body")
	trace := strings.TrimPrefix(got, "200 ")
	if report := <-spans; len(trace) < 16 || !strings.Contains(report, trace) {
		t.Errorf("the host saw trace %q, and the collector %s", trace, report)
	}
}

func TestRetriesOutliersAndBreakersApplyToCalls(t *testing.T) {
	_, good, hanging := actor(t)
	mesh := newMesh(t, static(
		cluster("api", useHTTP2+`outlier_detection: {consecutive_5xx: 2, max_ejection_percent: 50}, common_lb_config: {healthy_panic_threshold: {}},
			circuit_breakers: {thresholds: [{max_requests: 1}]}, `, good, refusing(t)),
		api("api", to("/", "cluster: api, retry_policy: {retry_on: connect-failure, retry_back_off: {base_interval: 0.001s}}")),
	), proxyless.Options{})
	conn := dial(t, mesh, "api")
	for range 6 {
		equal(t, "a call that may be retried", ask(t.Context(), conn, "/test/Echo"), "")
	}
	eventually(t, "1", stat(mesh, "cluster.api.outlier_detection.ejections_active"))
	equal(t, "retries", stat(mesh, "cluster.api.upstream_rq_retry")(), "2")

	ended := make(chan string)
	go func() { ended <- ask(t.Context(), conn, "/test/Hang") }()
	<-hanging
	equal(t, "a call past the breaker", ask(t.Context(), conn, "/test/Echo"), "Unavailable")
	conn.Close()
	equal(t, "the call that held it", <-ended, "Canceled")
}
