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
// order of their names' first appearance. That is how [Order] finds the order again, which a map does not keep.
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

// Order lists the keys of a header. It is meant for the stack, where it holds a usual number of them.
type Order struct {
	entries [24]Entry
	sorted  [24]uint8 // indexes of entries
	n       int
	notes   bool    // it may have one
	many    []Entry // takes the place of both, if they are too small
}

// Read lists the keys of h that have values. Those that [NewHeader] made keep their order among themselves, also in a
// copy by [maps.Clone]. The others stand before or after them.
func (o *Order) Read(h http.Header) {
	if len(h) > len(o.entries) {
		o.readMany(h)
		return
	}
	var places [len(o.entries)]uint64
	n, notes := 0, false
	for name, values := range h {
		if len(values) > 0 {
			e := &o.entries[n]
			e.Name, e.Values = name, values              // a literal would be built on the stack, and copied
			places[n] = uint64(e.place())<<5 | uint64(n) // no two are equal, and the highest bit is clear
			notes = notes || name != "" && name[0] == ':'
			n++
		}
	}
	// For so few it is cheaper to count each one's rank, which takes no branch that the processor could mispredict.
	var ranks [len(o.entries)]uint8
	for i, place := range places[:n] {
		var rank uint64
		for j := 0; j < n && j+4 <= len(places); j += 4 { // an unused place is 0, and counts for nothing
			rank += (place-places[j])>>63 + (place-places[j+1])>>63 + (place-places[j+2])>>63 + (place-places[j+3])>>63
		}
		ranks[i] = uint8(rank) // how many come after it
	}
	for i, rank := range ranks[:n] {
		o.sorted[n-1-int(rank)] = uint8(i)
	}
	o.n, o.notes, o.many = n, notes, nil
}

func (o *Order) readMany(h http.Header) {
	o.many = make([]Entry, 0, len(h))
	for name, values := range h {
		if len(values) > 0 {
			o.many = append(o.many, Entry{name, values})
		}
	}
	slices.SortFunc(o.many, func(a, b Entry) int { return cmp.Compare(a.place(), b.place()) })
	o.n, o.notes = len(o.many), true
}

// Len is the number of keys.
func (o *Order) Len() int { return o.n }

// At returns one of them.
func (o *Order) At(i int) *Entry {
	if o.many != nil {
		return &o.many[i]
	}
	return &o.entries[o.sorted[i]]
}

// Get returns the values of a key. With a usual number of keys, that is cheaper than to ask the map.
func (o *Order) Get(name string) []string {
	entries := o.many
	if entries == nil {
		entries = o.entries[:o.n]
	}
	for i := range entries {
		if entries[i].Name == name {
			return entries[i].Values
		}
	}
	return nil
}

// Note is Get for a key that starts with a colon, which few headers have.
func (o *Order) Note(key string) []string {
	if !o.notes {
		return nil
	}
	return o.Get(key)
}

// place is only ever compared.
func (e *Entry) place() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(e.Values))) }
