package lb

import "math/bits"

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

// newCircle takes points that are sorted.
func newCircle(points []point) circle {
	width := bits.Len(uint(len(points)))
	c := circle{points: points, starts: make([]uint32, 1<<width+1), shift: uint(64 - width)}
	for _, p := range points {
		c.starts[p.at>>c.shift+1]++
	}
	for i := 1; i < len(c.starts); i++ {
		c.starts[i] += c.starts[i-1]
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
