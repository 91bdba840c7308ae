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
func NewHeader(fields []Field, spare int) http.Header { return new(Room).Header(fields, spare) }

// Room is the memory of a header, which one message can leave to the next. The zero value is ready.
type Room struct {
	header  http.Header
	values  []string
	cleared bool
}

// maxRoom is the most fields whose memory is kept. A large map is slow to range over, however few keys it has.
const maxRoom = 28

// Cleared empties the header that was last made, and returns its memory.
func (r *Room) Cleared() Room {
	if len(r.header) > maxRoom || len(r.values) > maxRoom {
		return Room{}
	}
	clear(r.header)
	clear(r.values)
	return Room{r.header, r.values[:0], r.header != nil}
}

// Header is [NewHeader]. It uses the room's memory if that has been cleared since the last call.
func (r *Room) Header(fields []Field, spare int) http.Header {
	if !r.cleared {
		*r = Room{header: make(http.Header, len(fields)+spare)}
	}
	r.cleared, r.values = false, slices.Grow(r.values, len(fields))[:len(fields)]
	h, values := r.header, r.values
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
	const few = 16
	if len(entries) > few {
		slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.place(), b.place()) })
		return entries
	}
	// For so few it is cheaper to count each one's rank, which takes no branch that the processor could mispredict.
	var places [few]uint64
	var ranks [few]uint8
	for i, e := range entries {
		places[i] = uint64(e.place())*few + uint64(i) // no two are equal, and the highest bit is clear
	}
	for i, place := range places[:len(entries)] {
		var rank uint64
		for _, other := range places[:len(entries)] {
			rank += (other - place) >> 63
		}
		ranks[i] = uint8(rank)
	}
	for i := range entries {
		for to := ranks[i]; int(to) != i; to = ranks[i] {
			entries[i], entries[to] = entries[to], entries[i]
			ranks[i], ranks[to] = ranks[to], to
		}
	}
	return entries
}

// place is only ever compared.
func (e Entry) place() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(e.Values))) }
