// Package setting reads the small values that the configurations of several filters share.
package setting

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/backoff"
)

// Weighted is a list from which to choose by weight.
type Weighted[T any] struct {
	items []T
	ends  []uint64 // running sums of the weights
}

// Add appends an item.
func (w *Weighted[T]) Add(weight uint32, item T) {
	w.items, w.ends = append(w.items, item), append(w.ends, w.Total()+uint64(weight))
}

// Items returns the list, which must not be changed.
func (w *Weighted[T]) Items() []T { return w.items }

// Total is the sum of the weights.
func (w *Weighted[T]) Total() uint64 {
	if len(w.ends) == 0 {
		return 0
	}
	return w.ends[len(w.ends)-1]
}

// At returns the item whose share holds n modulo the total, which must not be 0.
func (w *Weighted[T]) At(n uint64) T {
	i, _ := slices.BinarySearch(w.ends, n%w.Total()+1)
	return w.items[i]
}

// NewBackoff reads the two intervals. The longer defaults to ten times the base.
func NewBackoff(r config.Report, base, limit *durationpb.Duration, defaultBase time.Duration) backoff.Policy {
	b := backoff.Policy{Base: r.Duration("base_interval", base, defaultBase)}
	b.Max = r.Duration("max_interval", limit, 10*min(b.Base, config.Forever/10))
	if b.Max < b.Base {
		r.Invalid("max_interval", "%v is less than the base interval", b.Max)
	}
	return b
}
