package extension

import (
	"math"
	"testing"

	"pgregory.net/rapid"
)

func TestRotationIsEvenOverAnyRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		top := rapid.SampledFrom([]uint32{3, 100, math.MaxUint32}).Draw(t, "top")
		weights, total := []float64{1}, 1.0
		for _, w := range rapid.SliceOfN(rapid.Uint32Max(top), 1, 20).Draw(t, "weights") {
			weights, total = append(weights, float64(w)), total+float64(w)
		}
		const turns = 2000
		s, first, counts := NewRotation(weights, nil), rapid.Uint32Max(1<<31).Draw(t, "first"), make([]float64, len(weights))
		s.Seek(first)
		for range turns {
			counts[s.Next()]++
		}
		for i, w := range weights {
			if want := turns * w / total; math.Abs(counts[i]-want) > float64(6+len(weights)) || w == 0 && counts[i] > 0 {
				t.Fatalf("entry %d had %v turns, want about %.1f", i, counts[i], want)
			}
		}
	})
}

func TestRotationSurvivesAbsurdWeights(t *testing.T) {
	odd := rapid.SampledFrom([]float64{0, -1, 1, 3, math.NaN(), math.Inf(1), math.MaxFloat64, math.SmallestNonzeroFloat64})
	rapid.Check(t, func(t *rapid.T) {
		weights := rapid.SliceOfN(odd, 1, 4).Draw(t, "weights")
		r := NewRotation(weights, nil)
		for range 20 {
			if i := r.Next(); i < 0 || i >= len(weights) {
				t.Fatalf("turn of %d", i)
			}
		}
	})
}
