// Package circle finds the point that follows a position on a circle of 2^64 steps.
package circle

import (
	"cmp"
	"math/bits"
	"slices"
)

// Point is a position on the circle, and whose it is.
type Point struct {
	At    uint64
	Owner uint32
}

// Circle answers in constant time if its points are spread evenly. It is immutable.
type Circle struct {
	Points []Point  // sorted
	starts []uint32 // for each value of a position's top bits, the first point that has those or higher ones
	shift  uint
}

// New sorts the points: first by their top bits, which leaves only a few at a time to compare. Points at one position
// keep their order.
func New(points []Point) *Circle {
	width := min(bits.Len(uint(len(points))), 20)
	c := &Circle{Points: make([]Point, len(points)), starts: make([]uint32, 1<<width+1), shift: uint(64 - width)}
	for _, p := range points {
		c.starts[p.At>>c.shift]++
	}
	for i := 1; i < len(c.starts); i++ {
		c.starts[i] += c.starts[i-1]
	}
	for _, p := range slices.Backward(points) { // moves each of starts from the end of its run to the beginning
		c.starts[p.At>>c.shift]--
		c.Points[c.starts[p.At>>c.shift]] = p
	}
	for i, end := range c.starts[1:] {
		if run := c.Points[c.starts[i]:end]; len(run) > 1 {
			slices.SortStableFunc(run, func(a, b Point) int { return cmp.Compare(a.At, b.At) })
		}
	}
	return c
}

// Owner returns the owner of the first point at or after the position, or of the one that many points further on.
func (c *Circle) Owner(at uint64, further int) uint32 {
	low, high := c.starts[at>>c.shift], c.starts[at>>c.shift+1]
	for low < high {
		if middle := (low + high) / 2; c.Points[middle].At < at {
			low = middle + 1
		} else {
			high = middle
		}
	}
	i := int(low) + further
	if i >= len(c.Points) {
		i %= len(c.Points)
	}
	return c.Points[i].Owner
}
