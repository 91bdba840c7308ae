package stats_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/hearth/hearth/stats"
)

func TestStatisticLivesUntilItsLastScopeCloses(t *testing.T) {
	var r stats.Registry
	old, next := r.NewScope(), r.NewScope()
	old.Counter("a.{x}.n", "one").Add(2)
	old.Counter("a.{x}.n", "two").Add(7)
	next.Counter("a.{x}.n", "one").Add(1)
	next.Counter("a.{x}.n", "one").Add(1)
	old.Close()
	old.Counter("late").Add(1)
	want := []stats.Family{{Parts: []string{"a.", ".n"}, Labels: []string{"x"}, Series: []stats.Series{{Values: []string{"one"}, Number: 4}}}}
	if diff := cmp.Diff(want, r.Snapshot(), cmpopts.IgnoreFields(stats.Series{}, "Histogram")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	next.Close()
	if left := r.Snapshot(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestMisusePanicsAndLeavesNothing(t *testing.T) {
	var r stats.Registry
	s := r.NewScope()
	s.Counter("taken")
	for name, misuse := range map[string]func(){
		"other kind":   func() { s.Gauge("taken") },
		"few values":   func() { s.Counter("a.{x}") },
		"bad label":    func() { s.Counter("a.{x y}") },
		"label twice":  func() { s.Counter("a.{x}.{x}", "1", "2") },
		"only a label": func() { s.Counter("{x}", "1") },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil || len(r.Snapshot()) != 1 {
					t.Errorf("no panic, or it left %v", r.Snapshot())
				}
			}()
			misuse()
		})
	}
}

func TestHistogramIsExactAtBoundsOfTwoDigits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := []uint64{0, 1, 99, 100, 101, 110, 111, 1000, 1001, 3_600_000, 3_600_001}
	for range 2000 {
		values = append(values, uint64(math.Pow(10, 7*random.Float64())))
	}
	var halves [2]stats.Histogram
	var sum uint64
	for i, v := range values {
		halves[i%2].Record(v)
		sum += v
	}
	var d stats.Distribution
	d.Add(&halves[0])
	d.Add(&halves[1])
	if d.Sum != sum || d.Count != uint64(len(values)) {
		t.Errorf("got %d values that sum to %d, want %d and %d", d.Count, d.Sum, len(values), sum)
	}
	for _, bound := range []float64{0, 0.5, 1, 25, 100, 110, 250, 1000, 60_000, 3_600_000} {
		var want uint64
		for _, v := range values {
			if float64(v) <= bound {
				want++
			}
		}
		if got := d.AtMost(bound); got != want {
			t.Errorf("up to %v: got %d, want %d", bound, got, want)
		}
	}
}

func TestQuantiles(t *testing.T) {
	var h stats.Histogram
	for _, v := range []uint64{3, 40, 1234, math.MaxUint64} {
		h.Record(v)
	}
	var d stats.Distribution
	d.Add(&h)
	if got, want := [4]uint64{d.Quantile(0), d.Quantile(0.5), d.Quantile(0.75), d.Quantile(1)}, [4]uint64{3, 40, 1300, 1e12}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if n := testing.AllocsPerRun(10, func() { h.Record(5) }); n > 0 {
		t.Errorf("recording allocates %v times", n)
	}
}
