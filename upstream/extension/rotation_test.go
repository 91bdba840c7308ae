package extension

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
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

func TestContendedRotationKeepsItsShares(t *testing.T) {
	const goroutines, turns = 4, 60_000
	weights := []float64{1, 2, 3}
	r := NewRotation(weights, nil)
	r.Seek(1)
	const alone, overtaken = 1, 0 // what a watch expects the count to be
	for _, expected := range append(slices.Repeat([]uint32{overtaken}, contendedStreak-1), alone, overtaken) {
		r.position.watch(expected)
	}
	if r.position.apart.Load() != nil {
		t.Fatal("a broken streak divided the count")
	}
	for range contendedStreak - 1 {
		r.position.watch(overtaken)
	}
	if r.position.apart.Load() == nil {
		t.Fatal("a streak did not divide the count")
	}
	var counts [3]atomic.Int64
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for range turns {
				counts[r.Next()].Add(1)
			}
		})
	}
	wg.Wait()
	made := r.position.turns.Load() - 1
	for i, w := range weights { // only the last, unfinished rotation of each count can be uneven
		if got, want := float64(counts[i].Load()), goroutines*turns*w/6; math.Abs(got-want) > w*float64(made) {
			t.Errorf("entry %d had %v turns, want %v", i, got, want)
		}
	}
}
