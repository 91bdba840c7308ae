package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestShutdownWaitsForRequestsButNotForIdleConnections(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}), make(chan struct{})
	f := setup{routes: "{match: {prefix: /}, route: {cluster: web, timeout: 0s}}", clusters: web(backend(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(arrived)
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		fmt.Fprint(w, "done")
	}))}.start(t)
	silent, idle, busy := f.dial(), f.dial(), f.dial()
	idle.send(request("GET", "/")).answer()
	busy.send(request("GET", "/slow"))
	receive(t, arrived)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	finished := make(chan error, 1)
	go func() { finished <- f.Shutdown(ctx) }()
	equal(t, "sent on the unused connections", silent.rest()+idle.rest(), "")
	close(release)
	got := busy.answer()
	equal(t, "the request under way", fmt.Sprint(got, got.Close), "200 done true")
	must(t, receive(t, finished))
}

func TestCloseCutsWhateverIsOpen(t *testing.T) {
	f := setup{routes: "{match: {prefix: /}, route: {cluster: web, timeout: 0s}}", clusters: web(endless(t))}.start(t)
	f.dial()
	f.dial().send("GET / HT")
	f.dial().send(request("POST", "/", "Content-Length: 10") + "half")
	f.dial().send(request("GET", "/"))
	openHTTP2(f).request(1, "GET", "/", "site.test")
	f.counts("http.test.downstream_rq_active", 3)
	closed := make(chan struct{})
	go func() { f.Close(); close(closed) }()
	receive(t, closed)
}

func TestResponseClassIsAPrometheusLabel(t *testing.T) {
	f := setup{clusters: web(named(t, "web"))}.start(t)
	f.get("/")
	f.counts("http.test.downstream_rq_2xx", 1)
	const want = `envoy_http_downstream_rq_xx{envoy_http_conn_manager_prefix="test",envoy_response_code_class="2"} 1`
	if page := f.admin("GET", "/stats/prometheus?filter=downstream_rq"); !strings.Contains(page, want) {
		t.Errorf("want %s in\n%s", want, page)
	}
}
