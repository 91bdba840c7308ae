package assignment

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/hearth/hearth/config"
)

func TestDecoderGivesWhatDecodeDoes(t *testing.T) {
	d := newDecoder()
	random, m, rejected := rand.New(rand.NewPCG(1, 0)), meshAssignment(0, 400, true), 0
	for step := range 60 {
		group, spare := m.GetEndpoints()[0], meshAssignment(1000+step, 1, true).GetEndpoints()[0].GetLbEndpoints()[0]
		before := marshal(t, m)
		good := d.decode(before, config.NewReport(Fields))
		if _, remembered := d.latest.Load(good.Name); !remembered {
			t.Fatal("the assignment is too small for the test")
		}
		at := random.IntN(len(group.GetLbEndpoints()) - 3)
		group.LbEndpoints = slices.Replace(group.LbEndpoints, at, at+random.IntN(3), spare)
		wire := marshal(t, m)
		if step%2 == 1 {
			wire[random.IntN(len(wire))] = 0xff
		}
		got, want := config.NewReport(Fields), config.NewReport(Fields)
		a, reference := d.decode(wire, got), Decode(wire, want)
		if !a.Equal(reference) || (got.Err() == nil) != (want.Err() == nil) {
			t.Fatalf("step %d: the results differ, with errors %v and %v", step, got.Err(), want.Err())
		}
		if a == nil {
			rejected++
		}
		if step%2 == 0 { // nothing may point into the bytes of the version before
			clear(before)
			if !a.Equal(reference) {
				t.Fatalf("step %d: the result depends on older bytes", step)
			}
		}
		runtime.KeepAlive(good)
	}
	if rejected == 0 {
		t.Error("no damaged assignment was rejected")
	}
}
