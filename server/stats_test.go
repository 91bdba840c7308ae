package server_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/server"
)

// The names differ only in what statistics cannot spell, and share a route table, a secret and a stat_prefix.
func TestPrometheusPageParsesWithNoSeriesTwice(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.start(everything)
		r.set(cds, staticCluster("red", 1), edsCluster("a:b", "0s", sdsSocket), edsCluster("a_b", "0s", sdsSocket),
			edsCluster(`"c\`, "0s", "alt_stat_name: red, outlier_detection: {}, lb_policy: RING_HASH"))
		r.add(eds, assignment("a:b", 1), assignment("a_b", 1), assignment(`"c\`, 1))
		r.add(sds, testcert.NewCA().Issue("test").Secret("identity"))
		back := httpListener("front", 81)
		back.Name = "back"
		r.set(lds, httpListener("front", 80), back)
		r.add(rds, routes("front", "red"))
		same(t, "answer", "1", r.get(80))

		page := r.page("/stats/prometheus?text_readouts")
		parser := expfmt.NewTextParser(model.LegacyValidation)
		if _, err := parser.TextToMetricFamilies(strings.NewReader(page)); err != nil {
			t.Error(err)
		}
		mentions(t, page, `envoy_sds_update_success{envoy_xds_resource_name="identity"} 1`,
			`envoy_http_rds_update_success{envoy_http_conn_manager_prefix="http",envoy_rds_route_config="front"} 1`,
			`envoy_listener_downstream_cx_total{envoy_listener_address="127.0.0.1_80"} 1`)
		for _, page := range []string{page, r.page("/stats")} {
			seen := map[string]bool{}
			for line := range strings.Lines(page) {
				series := line[:strings.LastIndexByte(line, ' ')]
				if seen[series] {
					t.Errorf("twice: %s", series)
				}
				seen[series] = true
			}
		}
		registry := prometheus.NewRegistry()
		registry.MustRegister(r.srv.Collector())
		if _, err := registry.Gather(); err != nil {
			t.Error(err)
		}
	})
}

// Envoy Gateway's drain loop takes an empty list for an error, and then waits for its whole timeout.
func TestDrainLoopFindsAStatWithoutListeners(t *testing.T) {
	srv := must(server.New(bootstrap(t, "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}"), quiet))
	defer srv.Close()
	same(t, "error", nil, srv.Start(t.Context()))
	conn := must(net.Dial("tcp", srv.AdminAddr().String()))
	defer conn.Close()
	fmt.Fprint(conn, "GET //stats?filter=^listener\\..*\\.downstream_cx_active$&format=json HTTP/1.0\r\n\r\n")
	mentions(t, string(must(io.ReadAll(conn))), `{"stats":[{"name":"listener.admin.downstream_cx_active","value":1}]}`)
}

func TestStatsByType(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.serving()
		names := map[string]string{"Counters": ".cluster_added: ", "Gauges": "server.state: ", "TextReadouts": ".cds.version_text: "}
		for _, asked := range []string{"All", "Counters", "Gauges", "TextReadouts", "Histograms"} {
			page := r.page("/stats?type=" + asked)
			for typ, name := range names {
				same(t, typ+" among "+asked, asked == typ || asked == "All", strings.Contains(page, name))
			}
		}
	})
}

func TestTotalConnections(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stages["ready"](r)
		r.wantStat("server.total_connections", 0)
		defer must(r.net.Dial(t.Context(), "tcp", "127.0.0.1:80")).Close()
		synctest.Wait()
		r.wantStat("server.total_connections", 1)
	})
}
