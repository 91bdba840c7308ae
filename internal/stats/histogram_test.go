package stats

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/hearth/hearth/stats"
)

func TestExtensionsStatisticsInEveryFormat(t *testing.T) {
	var registry stats.Registry
	scope := registry.NewScope()
	scope.Gauge("quota.{tenant}.left\n100%s", "a\"b").Store(-3)
	scope.Histogram("quota.{tenant}.wait_ms", "idle")
	for _, v := range []uint64{1, 250, 251} {
		scope.Histogram("quota.{tenant}.wait_ms", "web").Record(v)
	}
	scope.Histogram("bare").Record(7)
	tables := Tables(&registry)

	var text, page, object strings.Builder
	if WriteText(&text, tables, Query{}) != nil || WritePrometheus(&page, tables, Query{}) != nil || WriteJSON(&object, tables, Query{}) != nil {
		t.Fatal("writing failed")
	}
	all := text.String() + page.String() + object.String()
	for _, want := range []string{
		"quota.a\"b.left_100_s: 0\n", "quota.web.wait_ms: P0(nan,1) P25(nan,1) P50(nan,250) P75(nan,260) ",
		"# TYPE envoy_quota_wait_ms histogram\n", `envoy_quota_wait_ms_bucket{tenant="web",le="250"} 2`, `envoy_quota_wait_ms_sum{tenant="web"} 502`,
		`envoy_bare_bucket{le="+Inf"} 1`, `{"name":"bare","values":[{"interval":null,"cumulative":7},`,
	} {
		if !strings.Contains(all, want) {
			t.Errorf("no %q in:\n%s", want, all)
		}
	}
	if strings.Contains(all, "idle") || !json.Valid([]byte(object.String())) {
		t.Errorf("an unused histogram is shown, or the JSON is malformed:\n%s", all)
	}
	var withHelp strings.Builder
	for line := range strings.Lines(page.String()) {
		if strings.HasPrefix(line, "# TYPE") {
			withHelp.WriteString("# HELP " + strings.Fields(line)[2] + " The statistic of this name in Envoy.\n")
		}
		withHelp.WriteString(line)
	}
	if err := testutil.CollectAndCompare(NewCollector(func() []Table { return tables }), strings.NewReader(withHelp.String())); err != nil {
		t.Errorf("the collector differs from the page: %v", err)
	}
}
