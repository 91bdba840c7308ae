package httpio

import (
	"cmp"
	"net/http"
	"slices"
	"unsafe"
)

// Field is one line of a head or of trailers, with a canonical name.
type Field struct{ Name, Value string }

// NewHeader makes a header of fields, with room for spare more. The values share one array, in which they stand in the
// order of their names' first appearance. That is how [Ordered] finds the order again, which a map does not keep.
func NewHeader(fields []Field, spare int) http.Header {
	h := make(http.Header, len(fields)+spare)
	values := make([]string, len(fields))
	for i, f := range fields {
		values[i] = f.Value
		h[f.Name] = values[i : i+1 : i+1]
	}
	if len(h) < len(fields) {
		groupRepeats(h, fields, values)
	}
	return h
}

func groupRepeats(h http.Header, fields []Field, values []string) {
	clear(h)
	for _, f := range fields { // for now, a slice only counts
		h[f.Name] = values[:len(h[f.Name])+1]
	}
	free := values
	placed := make(map[string]int, len(h))
	for _, f := range fields {
		i := placed[f.Name]
		if i == 0 {
			n := len(h[f.Name])
			h[f.Name], free = free[:n:n], free[n:]
		}
		h[f.Name][i] = f.Value
		placed[f.Name] = i + 1
	}
}

// Entry is one key of a header, with its values.
type Entry struct {
	Name   string
	Values []string
}

// Ordered appends the keys of h that have values to entries, which is empty. Those that [NewHeader] made keep their
// order among themselves, also in a copy by [maps.Clone]. The others stand before or after them.
func Ordered(entries []Entry, h http.Header) []Entry {
	for name, values := range h {
		if len(values) > 0 {
			entries = append(entries, Entry{name, values})
		}
	}
	if len(entries) > 32 {
		slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.place(), b.place()) })
		return entries
	}
	for i, e := range entries { // for so few, a call for each comparison would be most of the cost
		for ; i > 0 && entries[i-1].place() > e.place(); i-- {
			entries[i] = entries[i-1]
		}
		entries[i] = e
	}
	return entries
}

// place is only ever compared.
func (e Entry) place() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(e.Values))) }
