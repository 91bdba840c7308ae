package main

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/hearth/hearth/bench/internal/report"
)

func TestMain(m *testing.M) {
	playRole()
	m.Run()
	_ = os.RemoveAll(built.scratch) // which does nothing if it is empty
}

// built keeps the binary, so that the tests link it once.
var built = &suite{progress: io.Discard}

func hearthBinary(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("it builds the binary; run make test-long")
	}
	if built.hearthBinary == "" {
		var err error
		built.scratch, err = os.MkdirTemp("", "hearth-bench-")
		must(t, err)
		_, err = built.hearthCommand(t.Context())
		must(t, err)
	}
	return built.hearthBinary
}

// BenchmarkColdLoad loads 10,000 clusters of 10 hosts, beside the decoding and validation of the same bytes. Compare
// cpu-ns/op: ns/op includes the control plane, and the collections between samples.
func BenchmarkColdLoad(b *testing.B) {
	s := &suite{config: config{timeout: time.Minute}, scratch: b.TempDir(), progress: io.Discard}
	r, err := s.serve(b.Context(), sized(10_000, 10))
	if err != nil {
		b.Fatal(err)
	}
	defer s.tearDown()
	loop := func(b *testing.B, step func() error, cpu *[]float64) {
		for b.Loop() {
			if err := step(); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(report.Median(*cpu), string(report.CPU))
	}
	b.Run("of=hearth", func(b *testing.B) {
		var samples loads
		loop(b, s.loadStep(b.Context(), r, &samples), &samples.cpu)
		b.ReportMetric(report.Median(samples.heap), "retained-B")
	})
	b.Run("of=floor", func(b *testing.B) {
		var cpu []float64
		loop(b, r.floorStep(&cpu), &cpu)
	})
}
