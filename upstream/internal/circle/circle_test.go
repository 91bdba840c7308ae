package circle

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestCircleAgreesWithBinarySearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		positions := rapid.SliceOfN(rapid.Uint64(), 1, 50).Draw(t, "points")
		points := make([]Point, len(positions))
		for i, at := range positions {
			points[i] = Point{at, uint32(i)}
		}
		c, sorted := New(points), slices.Sorted(slices.Values(positions))
		for _, near := range append(positions, 0) {
			for further, at := range []uint64{near, near - 1, near + 1} {
				i, _ := slices.BinarySearch(sorted, at)
				if got, want := positions[c.Owner(at, further)], sorted[(i+further)%len(points)]; got != want {
					t.Fatalf("%d points after %d is %d, want %d", further, at, got, want)
				}
			}
		}
	})
}
