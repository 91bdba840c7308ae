package parallel

import (
	"slices"
	"testing"
)

func TestForCallsEachIndexOnce(t *testing.T) {
	for _, n := range []int{0, 1, 2, 1023, 1025, 20_001} {
		calls := make([]int, n)
		For(n, func(i int) { calls[i]++ })
		if i := slices.IndexFunc(calls, func(c int) bool { return c != 1 }); i >= 0 {
			t.Errorf("of %d, index %d had %d calls", n, i, calls[i])
		}
	}
}
