package statsconfig

import (
	"regexp"
	"strings"
	"testing"

	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/stats"
	declared "github.com/hearth/hearth/stats"
)

func view(t *testing.T, text string) *stats.View {
	t.Helper()
	cfg, r := new(metricsv3.StatsConfig), config.NewReport(Fields)
	if err := protoyaml.Unmarshal("test", []byte("{"+text+"}"), cfg); err != nil {
		t.Fatal(err)
	}
	r.Check(cfg)
	v := New(cfg, r)
	if r.Err() != nil || r.Ignored() != nil {
		t.Fatal(r.Err(), r.Ignored())
	}
	return v
}

func sample(requests uint64) []stats.Table {
	registry := new(declared.Registry)
	s := registry.NewScope()
	s.Counter("cluster.{envoy_cluster_name}.upstream_rq_{envoy_response_code}", "a.b;", "200").Add(requests)
	s.Counter("listener.{envoy_listener_address}.http.10.0.0.1_80.total", "web").Add(2)
	s.Histogram("time").Record(7)
	return stats.Tables(registry)
}

func scrape(t *testing.T, v *stats.View, tables []stats.Table, filter string) []string {
	t.Helper()
	var page strings.Builder
	tables, q := stats.Labelled(tables, stats.Query{View: v, Filter: regexp.MustCompile(filter)})
	if err := stats.WritePrometheus(&page, tables, q); err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile("(?m)^envoy.*").FindAllString(page.String(), -1)
}

func TestPrometheusFollowsTheConfiguration(t *testing.T) {
	for _, c := range []struct {
		config, filter string
		want           []string
	}{
		{"", "^cluster", []string{`envoy_cluster_upstream_rq{envoy_cluster_name="a.b;",envoy_response_code="200"} 1`}},
		{"stats_tags: [{tag_name: my.zone, fixed_value: z}]", "rq_200", []string{`envoy_cluster_upstream_rq{envoy_cluster_name="a.b;",envoy_response_code="200",my_zone="z"} 1`}},
		{"use_all_default_tags: false, stats_tags: [{tag_name: envoy.cluster_name}]", "^cluster", []string{`envoy_cluster_upstream_rq_200{envoy_cluster_name="a.b;"} 1`}},
		{
			`use_all_default_tags: false, stats_tags: [{tag_name: name, regex: '^cluster(\.(.+);)'}, {tag_name: code, regex: '_rq(_(\d{3}))$'}]`,
			"^cluster", []string{`envoy_cluster_upstream_rq{name="a.b",code="200"} 1`},
		},
		{
			`stats_tags: [{tag_name: prefix, regex: '^listener(?=\.).*?\.http\.(([_.\d]*)\.)'}]`,
			"^listener", []string{`envoy_listener_http_total{envoy_listener_address="web",prefix="10.0.0.1_80"} 2`},
		},
		{"stats_matcher: {reject_all: true}", "", nil},
		{"stats_matcher: {exclusion_list: {patterns: [{prefix: cluster.a}]}}", "^cluster", nil},
		{
			"stats_matcher: {inclusion_list: {patterns: [{exact: time}]}}, histogram_bucket_settings: [{match: {prefix: t}, buckets: [8, 6]}]", "",
			[]string{`envoy_time_bucket{le="6"} 0`, `envoy_time_bucket{le="8"} 1`, `envoy_time_bucket{le="+Inf"} 1`, "envoy_time_sum{} 7", "envoy_time_count{} 1"},
		},
	} {
		if diff := cmp.Diff(c.want, scrape(t, view(t, c.config), sample(1), c.filter)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.config, diff)
		}
	}
}

func TestCountersGoOnFromAReset(t *testing.T) {
	v := view(t, "")
	v.ResetCounters(sample(5))
	for requests, want := range map[uint64]string{5: " 0", 8: " 3", 2: " 2"} {
		if got := scrape(t, v, sample(requests), "^cluster"); len(got) != 1 || !strings.HasSuffix(got[0], want) {
			t.Errorf("at %d: got %q, want%s", requests, got, want)
		}
	}
}
