package healthcheck_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(fields string) string {
	return proxytest.Filter("health", "filters.http.health_check.v3.HealthCheck", `headers: [{name: ":path", string_match: {exact: /ready}}], `+fields)
}

func TestCachedAnswerAndFailure(t *testing.T) {
	var asked atomic.Int32
	p := proxytest.Setup{
		Extra:   "node: {id: a, cluster: edge}",
		Filters: check("pass_through_mode: true, cache_time: 3600s"),
		Web: func(w http.ResponseWriter, _ *http.Request) {
			asked.Add(1)
			w.Header().Set("X-Envoy-Degraded", "")
		},
	}.Start(t)
	for range 3 {
		a := p.Get("/ready")
		if a.StatusCode != 200 || a.Header["X-Envoy-Degraded"] == nil || a.Header.Get("X-Envoy-Upstream-Healthchecked-Cluster") != "edge" {
			t.Errorf("got %v with %v", a, a.Header)
		}
	}
	if n := asked.Load(); n != 1 {
		t.Errorf("the host was asked %d times", n)
	}
	p.Counts("http.test.health_check.cached_response", 2)

	p.Admin("POST", "/healthcheck/fail")
	for path, want := range map[string]int{"/ready": 503, "/": 200} {
		if a := p.Get(path); a.StatusCode != want || a.Header.Get("X-Envoy-Immediate-Health-Check-Fail") == "" {
			t.Errorf("%s: got %v with %v", path, a, a.Header)
		}
	}
}

func TestRequiredClusters(t *testing.T) {
	for cluster, want := range map[string]int{"web": 200, "empty": 503, "missing": 503} {
		p := proxytest.Setup{
			Filters:  check("pass_through_mode: false, cluster_min_healthy_percentages: {" + cluster + ": {value: 50}}"),
			Clusters: []string{proxytest.Cluster("empty", "")},
		}.Start(t)
		if got := p.Get("/ready").StatusCode; got != want {
			t.Errorf("%s: got %d, want %d", cluster, got, want)
		}
	}
}

func TestCacheNeedsPassThrough(t *testing.T) {
	_, err := proxytest.Setup{Filters: check("pass_through_mode: false, cache_time: 1s")}.Try(t)
	if err == nil || !strings.Contains(err.Error(), "cache_time") {
		t.Errorf("got %v", err)
	}
}
