package stats

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
)

// rows covers values up to 10^12. A greater one counts as that, but for the sum.
const rows = 11

// Histogram is a distribution of whole numbers, such as milliseconds or bytes. As in Envoy, it keeps two significant digits
// of each, so buckets and quantiles can be chosen when it is read.
//
// The zero value is empty and takes one word. It suits any goroutine, and must not be copied once used.
type Histogram struct{ state atomic.Pointer[histogram] }

// histogram counts a value v in rows[e][m-1], where m times 10^e is v rounded up to two digits. 100 is taken as two digits.
type histogram struct {
	sum, zeros atomic.Uint64
	rows       [rows]atomic.Pointer[[100]atomic.Uint64]
}

func lazily[T any](p *atomic.Pointer[T]) *T {
	if p.Load() == nil {
		p.CompareAndSwap(nil, new(T))
	}
	return p.Load()
}

// Record adds a value. It allocates only for the first value of each order of magnitude.
func (h *Histogram) Record(value uint64) {
	s := lazily(&h.state)
	if value == 0 {
		s.zeros.Add(1)
		return
	}
	s.sum.Add(value)
	row := 0
	for ; value > 100 && row < rows-1; row++ {
		value = (value-1)/10 + 1
	}
	lazily(&s.rows[row])[min(value, 100)-1].Add(1)
}

// Bin counts the values that round up to Value.
type Bin struct{ Value, Count uint64 }

// Distribution is a snapshot of one or more histograms. The zero value is empty.
type Distribution struct {
	Bins       []Bin // by rising value
	Count, Sum uint64
}

// Add adds the present values of a histogram, which may be nil.
func (d *Distribution) Add(h *Histogram) {
	if h == nil || h.state.Load() == nil {
		return
	}
	s := h.state.Load()
	d.Sum += s.sum.Load()
	d.add(Bin{0, s.zeros.Load()})
	scale := uint64(1)
	for i := range s.rows {
		if row := s.rows[i].Load(); row != nil {
			for m := range row {
				d.add(Bin{uint64(m+1) * scale, row[m].Load()})
			}
		}
		scale *= 10
	}
}

func (d *Distribution) add(b Bin) {
	if b.Count == 0 {
		return
	}
	d.Count += b.Count
	i, found := slices.BinarySearchFunc(d.Bins, b.Value, func(b Bin, value uint64) int { return cmp.Compare(b.Value, value) })
	if found {
		d.Bins[i].Count += b.Count
	} else {
		d.Bins = slices.Insert(d.Bins, i, b)
	}
}

// AtMost counts the values up to a bound. It is exact for a bound of two significant digits.
func (d *Distribution) AtMost(bound float64) (count uint64) {
	for _, b := range d.Bins {
		if float64(b.Value) > bound {
			break
		}
		count += b.Count
	}
	return count
}

// Quantile returns the least bin at or below which the share q of the values lies, or 0 if there are none.
func (d *Distribution) Quantile(q float64) uint64 {
	rank, seen := uint64(math.Ceil(min(q, 1)*float64(d.Count))), uint64(0)
	for _, b := range d.Bins {
		seen += b.Count
		if seen >= rank {
			return b.Value
		}
	}
	return 0
}
