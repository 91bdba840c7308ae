package orca

import (
	"encoding/base64"
	"maps"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
)

func TestEveryFormatGivesTheSameReport(t *testing.T) {
	want := &Report{CpuUtilization: 0.5, RpsFractional: 10, NamedMetrics: map[string]float64{"a.b": 2}}
	wire, err := proto.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	for _, h := range []http.Header{
		{header: {"TEXT cpu_utilization=0.5, rps_fractional = 10,named_metrics.a.b=2"}},
		{header: {`JSON {"cpu_utilization": 0.5, "rpsFractional": 10, "named_metrics": {"a.b": 2}, "newer": 1}`}},
		{header: {"BIN " + base64.StdEncoding.EncodeToString(wire)}},
		{binaryHeader: {base64.RawStdEncoding.EncodeToString(wire)}},
	} {
		if got, err := Parse(h); err != nil || !proto.Equal(got, want) {
			t.Errorf("%v gave %v, %v", h, got, err)
		}
	}
	if got, err := Parse(nil); got != nil || err != nil {
		t.Errorf("no report gave %v, %v", got, err)
	}
	for _, bad := range []string{"eps=1", "TEXT eps", "TEXT cpu=1", "TEXT named_metrics.=1", "JSON [", "BIN !", "TEXT eps=1" + strings.Repeat(" ", MaxSize)} {
		if got, err := Parse(http.Header{header: {bad}}); got != nil || err == nil {
			t.Errorf("%.30q gave %v, %v", bad, got, err)
		}
	}
}

func TestSelect(t *testing.T) {
	r := &Report{Eps: 1, CpuUtilization: math.NaN(), NamedMetrics: map[string]float64{"a": 2, "b": 1e300}, Utilization: map[string]float64{"c": 3, "d": 4}}
	got := maps.Collect(Select(r, []string{"eps", "cpu_utilization", "named_metrics.*", "utilization.c", "utilization.e", "other"}))
	if diff := cmp.Diff(map[string]float64{"eps": 1, "named_metrics.a": 2, "utilization.c": 3}, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"TEXT eps=1,named_metrics.a=NaN", `JSON {"eps": "Infinity"}`, "BIN CQAAAAAAAOA/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, _ := Parse(http.Header{header: {text}}); r != nil {
			for name, value := range Select(r, []string{"eps", "named_metrics.*"}) {
				if math.IsNaN(value) || math.IsInf(value, 0) {
					t.Errorf("%s is %v", name, value)
				}
			}
		}
	})
}
