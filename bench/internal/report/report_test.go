package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRowsAreJudgedByTheirMedians(t *testing.T) {
	floor, peer := Of("floor", []float64{1000}), Of("peer", []float64{1e5, 3e5})
	for want, row := range map[string]Row{
		"|2 µs|1 µs floor||2|≤ 2|yes|":                 {Hearth: []float64{9e9, 2000, 1}, Floor: floor, Target: new(2.0)},
		"|2 µs|1 µs floor||2|≤ 2|NO|":                  {Hearth: []float64{2001}, Floor: floor, Target: new(2.0)},
		"|4 µs|1 µs floor|200 µs peer|1/50 of peer|||": {Hearth: []float64{4000}, Floor: floor, Peer: peer},
		"|300 µs||200 µs peer|2|≤ 1.9|NO|":             {Hearth: []float64{3e5, 3e5}, Peer: peer, Paired: true, Target: new(1.9)},
		"|1 ns||||≤ 0|NO|":                             {Hearth: []float64{1}, Target: new(0.0)},
	} {
		var r Run
		row.Unit = CPU
		r.Add(row)
		if got := strings.Join(r.Rows[0].cells(), "|") + "|"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestPooledRowsAreJudgedAsOne(t *testing.T) {
	row := func(work string, samples ...float64) Row {
		return Row{Work: work, Unit: CPU, Hearth: samples, Floor: Of("floor", slices.Repeat([]float64{10}, len(samples))), Paired: true, Target: new(2.0)}
	}
	var r Run
	r.Add(row("worsens", 10))
	r.Add(row("improves", 30))
	r.Add(row("improves", 10, 10))
	r.Add(row("is new", 10))
	r.Add(row("worsens", 30, 40))
	r.Pool(2)
	var got []string
	for _, row := range r.Rows {
		got = append(got, fmt.Sprint(row.Work, row.Hearth, *row.Ratio, row.Short))
	}
	if diff := cmp.Diff([]string{"worsens[10 30 40] 3 true", "improves[30 10 10] 1 false", "is new[10] 1 false"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOneVisitCanFailACount(t *testing.T) {
	var r Run
	for _, allocations := range []float64{0, 0, 3, 0, 0} {
		r.Add(Row{Unit: Count, Hearth: []float64{allocations}, Target: new(0.0)})
		r.Pool(len(r.Rows) - 1)
	}
	if len(r.Rows) != 1 || !r.Rows[0].Short {
		t.Errorf("got %+v", r.Rows)
	}
}
