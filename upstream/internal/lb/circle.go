package lb

import (
	"cmp"
	"math/bits"
	"slices"
)

// point is a position on a circle of 2^64 steps.
type point struct {
	at    uint64
	owner uint32
}

// circle finds the point that follows a position, in constant time if the points are spread evenly.
type circle struct {
	points []point  // sorted
	starts []uint32 // for each value of a position's top bits, the first point that has those or higher ones
	shift  uint
}

// newCircle sorts the points: first by their top bits, which leaves only a few at a time to compare. Points at one
// position keep their order.
func newCircle(points []point) circle {
	width := min(bits.Len(uint(len(points))), 20)
	c := circle{points: make([]point, len(points)), starts: make([]uint32, 1<<width+1), shift: uint(64 - width)}
	for _, p := range points {
		c.starts[p.at>>c.shift]++
	}
	for i := 1; i < len(c.starts); i++ {
		c.starts[i] += c.starts[i-1]
	}
	for _, p := range slices.Backward(points) { // moves each of starts from the end of its run to the beginning
		c.starts[p.at>>c.shift]--
		c.points[c.starts[p.at>>c.shift]] = p
	}
	for i, end := range c.starts[1:] {
		if run := c.points[c.starts[i]:end]; len(run) > 1 {
			slices.SortStableFunc(run, func(a, b point) int { return cmp.Compare(a.at, b.at) })
		}
	}
	return c
}

// find returns the index of the first point at or after the position, going round if need be.
func (c *circle) find(at uint64) int {
	low, high := c.starts[at>>c.shift], c.starts[at>>c.shift+1]
	for low < high {
		if middle := (low + high) / 2; c.points[middle].at < at {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if int(low) == len(c.points) {
		return 0
	}
	return int(low)
}
