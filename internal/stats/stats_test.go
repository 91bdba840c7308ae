package stats

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

type writer func(io.Writer, []Table, Query) error

var writers = map[string]writer{"text": WriteText, "json": WriteJSON, "prometheus": WritePrometheus}

func render(t *testing.T, write writer, tables []Table, q Query) string {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out, tables, q); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func sample() []Table {
	cluster := []string{"envoy_cluster_name"}
	return []Table{
		{Pattern: "server", Columns: []Column{{"state", Gauge}}, Rows: []Row{{}}},
		{Pattern: "cluster.%s", Labels: cluster, Columns: []Column{{"upstream_rq_total", Counter}, {"health_check.healthy", Gauge}}, Rows: []Row{
			{Keys: []string{"web"}, Values: []uint64{5, 1}},
			{Keys: []string{"dns://a:80"}},
			{Keys: []string{"web"}, Values: []uint64{10}},
		}},
		{Pattern: "http.%s.rds.%s", Labels: []string{"envoy_http_conn_manager_prefix", "envoy_rds_route_config"}, Texts: []string{"version_text"},
			Rows: []Row{{Keys: []string{"in", "r"}, Texts: []string{"v\"1\n"}}, {Keys: []string{"in", "s"}}}},
		{Pattern: "cluster.%s", Labels: cluster, Columns: []Column{{"update_success", Counter}, {"upstream_rq_total", Counter}},
			Rows: []Row{{Keys: []string{"web"}, Values: []uint64{2, 100}}}},
	}
}

func TestFormats(t *testing.T) {
	for name, c := range map[string]struct {
		write writer
		query Query
		want  string
	}{
		"text": {WriteText, Query{}, `http.in.rds.r.version_text: "v\"1\n"
http.in.rds.s.version_text: ""
cluster.dns_a_80.health_check.healthy: 0
cluster.dns_a_80.upstream_rq_total: 0
cluster.web.health_check.healthy: 1
cluster.web.update_success: 2
cluster.web.upstream_rq_total: 115
server.state: 0
`},
		"readiness probe": {WriteText, Query{UsedOnly: true, Filter: regexp.MustCompile(`^server\.state|total$|s\.s\.version`)},
			"cluster.web.upstream_rq_total: 115\nserver.state: 0\n"},
		"json": {WriteJSON, Query{UsedOnly: true, Filter: regexp.MustCompile(`version|state`)},
			`{"stats":[{"name":"http.in.rds.r.version_text","value":"v\"1\n"},{"name":"server.state","value":0}]}` + "\n"},
		"empty json": {WriteJSON, Query{Filter: regexp.MustCompile(`absent`)}, `{"stats":[]}` + "\n"},
		"prometheus": {WritePrometheus, Query{}, `# TYPE envoy_cluster_health_check_healthy gauge
envoy_cluster_health_check_healthy{envoy_cluster_name="dns_a_80"} 0
envoy_cluster_health_check_healthy{envoy_cluster_name="web"} 1
# TYPE envoy_cluster_update_success counter
envoy_cluster_update_success{envoy_cluster_name="web"} 2
# TYPE envoy_cluster_upstream_rq_total counter
envoy_cluster_upstream_rq_total{envoy_cluster_name="dns_a_80"} 0
envoy_cluster_upstream_rq_total{envoy_cluster_name="web"} 115
# TYPE envoy_server_state gauge
envoy_server_state{} 0
`},
		"prometheus readouts": {WritePrometheus, Query{UsedOnly: true, TextReadouts: true, Filter: regexp.MustCompile(`^http\.in`)},
			`# TYPE envoy_http_rds_version_text gauge
envoy_http_rds_version_text{envoy_http_conn_manager_prefix="in",envoy_rds_route_config="r",text_value="v\"1\n"} 0
`},
	} {
		if diff := cmp.Diff(c.want, render(t, c.write, sample(), c.query)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFamilyFromTwoPatterns(t *testing.T) {
	got := render(t, WritePrometheus, []Table{
		{Pattern: "listener.%s", Labels: []string{"address"}, Columns: []Column{{"cx", Counter}, {"z", Counter}}, Rows: []Row{{Keys: []string{"a"}}}},
		{Pattern: "listener", Columns: []Column{{"cx", Counter}}, Rows: []Row{{}}},
	}, Query{})
	want := "# TYPE envoy_listener_cx counter\nenvoy_listener_cx{address=\"a\"} 0\nenvoy_listener_cx{} 0\n# TYPE envoy_listener_z"
	if !strings.HasPrefix(got, want) {
		t.Errorf("got\n%s", got)
	}
}

func TestKeyAtTheEndOfAName(t *testing.T) {
	table := func(pattern, label, key string) Table {
		return Table{Pattern: pattern, Labels: []string{"name", label}, Columns: []Column{{}}, Rows: []Row{{Keys: []string{"web", key}, Values: []uint64{3}}}}
	}
	tables := []Table{table("cluster.%s.upstream_rq_%sxx", "class", "2"), table("cluster.%s.upstream_rq_%s", "code", "200")}
	want := `cluster.web.upstream_rq_200: 3
cluster.web.upstream_rq_2xx: 3
# TYPE envoy_cluster_upstream_rq counter
envoy_cluster_upstream_rq{name="web",code="200"} 3
# TYPE envoy_cluster_upstream_rq_xx counter
envoy_cluster_upstream_rq_xx{name="web",class="2"} 3
`
	if diff := cmp.Diff(want, render(t, WriteText, tables, Query{})+render(t, WritePrometheus, tables, Query{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// Whatever the names, each format parses, loses no count, and agrees with the collector.
func FuzzNames(f *testing.F) {
	f.Add("outbound|80||web", "a:b", "v1")
	f.Add("a:b", "a_b", "")
	f.Add("x\nserver.state: 0", "\"\\}%s", "\xff\n\"\\")
	f.Add("\xff", "\xfe", "\r")
	f.Fuzz(func(t *testing.T, first, second, text string) {
		tables := []Table{{Pattern: "cluster.%s", Labels: []string{"name"}, Columns: []Column{{"rq", Counter}}, Texts: []string{"version"},
			Rows: []Row{{Keys: []string{first}, Values: []uint64{1}, Texts: []string{text}}, {Keys: []string{second}, Values: []uint64{2}}}}}
		parser := expfmt.NewTextParser(model.LegacyValidation)
		parsed, err := parser.TextToMetricFamilies(strings.NewReader(render(t, WritePrometheus, tables, Query{TextReadouts: true})))
		if err != nil {
			t.Fatal(err)
		}
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(NewCollector(func() []Table { return tables }))
		gathered, err := registry.Gather()
		if err != nil || len(gathered) != 1 || gathered[0].GetName() != "envoy_cluster_rq" {
			t.Fatalf("gathered %v, %v", gathered, err)
		}
		written, collected, sum := map[string]float64{}, map[string]float64{}, 0.0
		for _, m := range parsed["envoy_cluster_rq"].GetMetric() {
			written[m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue()
			sum += m.GetCounter().GetValue()
		}
		for _, m := range gathered[0].GetMetric() {
			collected[m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue()
		}
		if sum != 3 || !cmp.Equal(written, collected) {
			t.Errorf("wrote %v, collected %v", written, collected)
		}
		var doc struct{ Stats []struct{ Name string } }
		if err := json.Unmarshal([]byte(render(t, WriteJSON, tables, Query{})), &doc); err != nil || len(doc.Stats) != 2*len(written) {
			t.Errorf("JSON has %v, %v", doc, err)
		}
		if page := render(t, WriteText, tables, Query{}); strings.Count(page, "\n") != 2*len(written) {
			t.Errorf("the text is %q", page)
		}
	})
}

func clusters(rows, columns int) []Table {
	t := Table{Pattern: "cluster.%s", Labels: []string{"envoy_cluster_name"}}
	for c := range columns {
		t.Columns = append(t.Columns, Column{Name: fmt.Sprint("upstream_statistic_", c)})
	}
	for r := range rows {
		values := make([]uint64, columns)
		for c := 0; c < columns; c += 4 {
			values[c] = uint64(r * c)
		}
		t.Rows = append(t.Rows, Row{Keys: []string{fmt.Sprintf("outbound|80||svc-%d.shop.svc.cluster.local", r*7919%rows)}, Values: values})
	}
	return []Table{t}
}

type brokenWriter struct{ calls int }

func (w *brokenWriter) Write([]byte) (int, error) { w.calls++; return 0, io.ErrClosedPipe }

func TestLargePages(t *testing.T) {
	tables := clusters(200, 60)
	for name, write := range writers {
		if got := strings.Count(render(t, write, tables, Query{}), "cluster.local"); got != 200*60 {
			t.Errorf("%s has %d series", name, got)
		}
		var w brokenWriter
		if err := write(&w, tables, Query{}); !errors.Is(err, io.ErrClosedPipe) || w.calls != 1 {
			t.Errorf("%s: %v after %d writes", name, err, w.calls)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	tables := clusters(10_000, 60)
	for name, write := range writers {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := write(io.Discard, tables, Query{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
