package outlier

import (
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/hearth/hearth/config"
)

type fleet struct {
	*Detector
	hosts []*Host
	now   time.Time
}

func parse(t *testing.T, text string) (*Config, error) {
	t.Helper()
	o, r := new(clusterv3.OutlierDetection), config.NewReport()
	if err := prototext.Unmarshal([]byte(text), o); err != nil {
		t.Fatal(err)
	}
	c := Parse(o, r)
	return c, r.Err()
}

func newFleet(t *testing.T, size int, text string) *fleet {
	t.Helper()
	c, err := parse(t, text)
	if err != nil {
		t.Fatal(err)
	}
	f := &fleet{Detector: NewDetector(c, new(Stats)), now: time.Unix(1e9, 0)}
	for range size {
		f.hosts = append(f.hosts, new(Host))
	}
	return f
}

func (f *fleet) see(host, times int, outcomes ...Outcome) {
	for _, o := range slices.Repeat(outcomes, times) {
		f.Judge(f.hosts[host], f.config.Record(f.hosts[host], o), len(f.hosts), f.now)
	}
}

func (f *fleet) sweep() bool {
	f.now = f.now.Add(f.config.Interval)
	return f.Sweep(f.hosts, len(f.hosts), f.now)
}

func (f *fleet) wantOut(t *testing.T, want ...int) {
	t.Helper()
	var got []int
	for i, h := range f.hosts {
		if h.Ejected() {
			got = append(got, i)
		}
	}
	if !slices.Equal(got, want) || f.Ejected() != len(want) {
		t.Fatalf("ejected hosts are %v, counted as %d; want %v", got, f.Ejected(), want)
	}
}

func TestStreaks(t *testing.T) {
	const (
		gateway = "consecutive_5xx{value:0} consecutive_gateway_failure{value:2} enforcing_consecutive_gateway_failure{value:100}"
		split   = "split_external_local_origin_errors:true consecutive_5xx{value:2} consecutive_local_origin_failure{value:2}"
		none    = Causes
	)
	for name, tc := range map[string]struct {
		config   string
		outcomes []Outcome
		want     Cause
	}{
		"five 5xx":                  {"", []Outcome{500, 503, Failed, TimedOut, 599}, Consecutive5xx},
		"a 4xx ends the run":        {"", []Outcome{500, 500, 500, 500, 404, 500}, none},
		"a connection ends the run": {"", []Outcome{Failed, Failed, Failed, Failed, Connected, Failed}, none},
		"gateway":                   {gateway, []Outcome{502, TimedOut}, ConsecutiveGatewayFailure},
		"a 500 ends a gateway run":  {gateway, []Outcome{502, 500, 504}, none},
		"local origin":              {split, []Outcome{Failed, TimedOut}, ConsecutiveLocalOriginFailure},
		"a reply ends a local run":  {split, []Outcome{Failed, 500, Failed}, none},
		"split runs are apart":      {split, []Outcome{500, Failed, Connected, 500}, Consecutive5xx},
		"not enforced":              {"enforcing_consecutive_5xx{value:0}", []Outcome{500, 500, 500, 500, 500}, none},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 10, tc.config)
			f.see(0, 1, tc.outcomes...)
			var want [Causes]uint64
			if tc.want != none {
				want[tc.want] = 1
			}
			if diff := cmp.Diff(want, f.stats.Enforced); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestMaxEjectionPercent(t *testing.T) {
	f := newFleet(t, 9, "")
	f.see(0, 5, 500)
	f.wantOut(t)
	if f.stats.Overflow != 1 {
		t.Errorf("overflow = %d, want 1", f.stats.Overflow)
	}
	f = newFleet(t, 9, "always_eject_one_host{value:true}")
	f.see(0, 5, 500)
	f.see(1, 5, 500)
	f.wantOut(t, 0)
}

// The figures are from Envoy's source/common/upstream/outlier_detection_impl.cc.
func TestSuccessRateVector(t *testing.T) {
	f := newFleet(t, 5, "max_ejection_percent{value:20}")
	f.see(0, 50, 200, 500)
	for h := 1; h < 5; h++ {
		f.see(h, 100, 200)
	}
	f.sweep()
	f.wantOut(t, 0)
	mean, stdev := spread(f.hosts, External)
	if threshold, _ := f.Threshold(External); mean != 90 || stdev != 20 || threshold != 52 {
		t.Errorf("mean, stdev, threshold = %v, %v, %v; want 90, 20, 52", mean, stdev, threshold)
	}
}

func TestRates(t *testing.T) {
	const (
		noRuns     = "max_ejection_percent{value:50} consecutive_5xx{value:0} consecutive_local_origin_failure{value:0} "
		split      = "split_external_local_origin_errors:true "
		percentage = "enforcing_failure_percentage{value:100} enforcing_failure_percentage_local_origin{value:100}"
	)
	for name, tc := range map[string]struct {
		config         string
		hosts, volume  int
		failure        Outcome
		failurePercent int
		want           Cause
	}{
		"too few hosts":      {"", 4, 100, 500, 100, Causes},
		"too few requests":   {"", 5, 80, 500, 100, Causes},
		"local success rate": {split, 5, 100, Failed, 50, LocalOriginSuccessRate},
		"at the percentage":  {percentage, 5, 60, 500, 85, FailurePercentage},
		"below it":           {percentage, 5, 60, 500, 80, Causes},
		"local percentage":   {split + percentage, 5, 60, TimedOut, 90, LocalOriginFailurePercentage},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, tc.hosts, noRuns+tc.config)
			bad := tc.volume * tc.failurePercent / 100
			f.see(0, bad, tc.failure)
			f.see(0, tc.volume-bad, 200)
			for h := 1; h < tc.hosts; h++ {
				f.see(h, tc.volume, 200)
			}
			f.sweep()
			var want [Causes]uint64
			if tc.want != Causes {
				want[tc.want] = 1
			}
			if diff := cmp.Diff(want, f.stats.Enforced); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestEjectionTimeGrowsAndDecays(t *testing.T) {
	f := newFleet(t, 10, "max_ejection_time{seconds:80}")
	sweepsOut := func() (n int) {
		for f.see(0, 5, 500); f.hosts[0].Ejected(); n++ {
			f.sweep()
		}
		return n
	}
	if got, want := []int{sweepsOut(), sweepsOut(), sweepsOut(), sweepsOut()}, []int{3, 6, 8, 8}; !slices.Equal(got, want) {
		t.Errorf("intervals out = %v, want %v", got, want)
	}
	for n := 0; f.sweep(); n++ {
		if n > 4 {
			t.Fatal("an idle detector still wants sweeps")
		}
	}
	if got := sweepsOut(); got != 3 {
		t.Errorf("out for %d intervals after a quiet time, want 3", got)
	}
}

func TestMaxBelowBaseIsRejected(t *testing.T) {
	if _, err := parse(t, "max_ejection_time{seconds:1}"); err == nil || !strings.Contains(err.Error(), "max_ejection_time") {
		t.Errorf("got %v", err)
	}
}
