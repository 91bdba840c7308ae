package extension

import (
	"cmp"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/hearth/hearth/upstream/internal/circle"
)

// Rotation is weighted round robin, driven by a count of turns. It is a [Picker], and the cheapest one. Processors that
// contend for the count each get their own, and so go through the whole order apart.
//
// Envoy's earliest-deadline-first order repeats. If it does so soon, it is written out. Otherwise the entries get arcs
// of a circle in proportion to their weights, and each turn steps round it by the golden ratio, which spreads any run of
// turns almost evenly.
type Rotation struct {
	position *position
	length   uint64   // of the order that repeats
	inverse  uint64   // 2^64 / length, rounded up
	cycle    []uint16 // nil if the weights are equal
	arcs     *circle.Circle
}

const (
	longestCycle = 4096
	goldenStep   = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio
)

// NewRotation gives turns to the indexes of weights, which must not be empty. An entry whose weight is not a positive,
// finite number has no turn, unless all are so. It takes up where previous stands, so that updates do not disturb the
// order. With nil it starts at random, so that the nodes of a fleet do not all begin with one host.
func NewRotation(weights []float64, previous *Rotation) *Rotation {
	r := NewEvenRotation(len(weights), previous)
	if slices.ContainsFunc(weights, func(w float64) bool { return w != weights[0] }) {
		r.schedule(weights)
	}
	return r
}

// NewEvenRotation is [NewRotation] for n equal weights. It takes constant time.
func NewEvenRotation(n int, previous *Rotation) *Rotation {
	r := new(Rotation)
	r.setLength(n)
	if previous != nil {
		r.position = previous.position
	} else {
		r.position = new(position)
		r.Seek(rand.Uint32() >> 1)
	}
	return r
}

func (r *Rotation) setLength(n int) { r.length, r.inverse = uint64(n), math.MaxUint64/uint64(n)+1 }

func (r *Rotation) schedule(given []float64) {
	weights := make([]float64, len(given))
	least, total := math.Inf(1), 0.0
	for i, w := range given {
		if w > 0 && w < math.MaxFloat64/float64(len(given)) {
			weights[i], least, total = w, min(least, w), total+w
		}
	}
	if total == 0 {
		return
	}
	// Find the shortest cycle in which every entry has a whole number of turns.
	for turns := 1.0; len(weights) <= longestCycle && total*turns/least <= longestCycle; turns++ {
		scale := turns / least
		if !slices.ContainsFunc(weights, func(w float64) bool { return !(math.Abs(w*scale-math.Round(w*scale)) <= 1e-9) }) {
			r.cycle = deadlineOrder(weights, scale)
			r.setLength(len(r.cycle))
			return
		}
	}
	ends := make([]circle.Point, 0, len(weights))
	sum := 0.0
	for i, w := range weights {
		sum += w
		if w > 0 {
			ends = append(ends, circle.Point{At: uint64(sum/total*(1<<53-1)) << 11, Owner: uint32(i)})
		}
	}
	r.arcs = circle.New(ends)
}

// deadlineOrder lists one cycle. Turn k of an entry with n turns is due at k/n. Of those that are due together, the one
// that has waited longest goes first, and that is the lightest.
func deadlineOrder(weights []float64, scale float64) []uint16 {
	type turn struct{ k, n, entry int32 }
	var turns []turn
	for i, w := range weights {
		n := int32(math.Round(w * scale))
		for k := range n {
			turns = append(turns, turn{k + 1, n, int32(i)})
		}
	}
	slices.SortFunc(turns, func(a, b turn) int {
		return int(cmp.Or(a.k*b.n-b.k*a.n, a.n-b.n, a.entry-b.entry))
	})
	cycle := make([]uint16, len(turns))
	for i, t := range turns {
		cycle[i] = uint16(t.entry)
	}
	return cycle
}

// Seek sets how many turns have been taken, also for the rotations that share the count.
func (r *Rotation) Seek(turns uint32) {
	r.position.turns.Store(turns)
	r.position.apart.Store(nil)
}

// Next takes a turn.
func (r *Rotation) Next() int { return r.Pick(Request{}) }

// Pick is Next.
func (r *Rotation) Pick(Request) int {
	var turns uint32
	if counts := r.position.apart.Load(); counts != nil {
		turns = r.position.takeApart(counts)
	} else {
		turns = r.position.turns.Add(1)
		if turns%watchEvery == 0 {
			r.position.watch(turns)
		}
	}
	turn := uint64(turns - 1)
	if r.arcs != nil {
		return int(r.arcs.Owner(turn*goldenStep, 0))
	}
	i, _ := bits.Mul64(r.inverse*turn, r.length) // the remainder, for half the cost of a division
	if r.cycle != nil {
		return int(r.cycle[i])
	}
	return int(i)
}
