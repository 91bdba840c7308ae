package proxy_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
)

func TestTrafficWaitsForAWarmingCluster(t *testing.T) {
	for name, c := range map[string]struct{ patient, hasty setup }{
		"HTTP": {setup{}, setup{routes: "{match: {prefix: /}, route: {cluster: web, timeout: 0.05s}}"}},
		"TCP":  {setup{tcp: "cluster: web"}, setup{tcp: "cluster: web, idle_timeout: 0.05s"}},
	} {
		cds, release := filepath.Join(t.TempDir(), "cds.yaml"), make(chan struct{})
		addr := backend(t, func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-release:
				fmt.Fprint(w, "warm")
			case <-r.Context().Done():
			}
		})
		publish(t, cds, "", "")
		c.patient.extra = fmt.Sprintf("dynamic_resources: {cds_config: {path_config_source: {path: %q}}}", cds)
		c.hasty.extra = c.patient.extra
		patient, hasty := c.patient.start(t), c.hasty.start(t)
		checked := cluster("web", "health_checks: [{timeout: 60s, interval: 60s, unhealthy_threshold: 1, healthy_threshold: 1, http_health_check: {path: /}}]", addr)
		publish(t, cds, "cluster.v3.Cluster", checked[1:len(checked)-1])
		patient.counts("cluster_manager.warming_clusters", 1)
		hasty.counts("cluster_manager.warming_clusters", 1)

		w := patient.dial().send(request("GET", "/"))
		if c.hasty.tcp == "" {
			equal(t, "past the route's timeout", hasty.get("/").StatusCode, 504)
		} else {
			equal(t, "past the idle timeout", hasty.dial().rest(), "")
			hasty.counts("tcp.test.idle_timeout", 1)
		}
		close(release)
		equal(t, name, w.answer().String(), "200 warm")
	}
}
