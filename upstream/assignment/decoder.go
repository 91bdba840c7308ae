package assignment

import (
	"runtime"
	"strings"
	"sync"
	"unsafe"
	"weak"

	"github.com/hearth/hearth/config"
)

// minRemembered is the size in bytes from which an assignment is worth a [Decoder]'s memory.
const minRemembered = 32 << 10

// Decoder is [Decode] for assignments that come again and again with few changes. Most of the work is checking metadata, which
// it skips where a large assignment has the same as its last version. It keeps no assignment alive. It is safe for
// concurrent use.
type Decoder struct {
	latest *sync.Map // by name, a weak.Pointer to the last large Assignment that readWire gave
}

// NewDecoder returns one that has seen nothing.
func NewDecoder() Decoder { return Decoder{new(sync.Map)} }

// Decode gives what [Decode] does.
func (d Decoder) Decode(wire []byte, r config.Report) *Assignment {
	if len(wire) < minRemembered {
		return Decode(wire, r)
	}
	var before []Group
	name, _, _ := cut(unsafe.String(unsafe.SliceData(wire), len(wire)), 1)
	if held, ok := d.latest.Load(name); ok {
		if a := held.(weak.Pointer[Assignment]).Value(); a != nil {
			before = a.Groups
		}
	}
	a := readWire(wire, before)
	if a != nil {
		key, latest := strings.Clone(a.Name), weak.Make(a)
		d.latest.Store(key, latest)
		runtime.AddCleanup(a, func(key string) { d.latest.CompareAndDelete(key, latest) }, key)
	}
	return finish(a, wire, r)
}

// precedents is the endpoints of a group's last version that have yet to come again. Their metadata is plain.
type precedents []Endpoint

// lookAhead is how many neighbours can leave at once before the rest of their group is checked anew.
const lookAhead = 8

// vouch reports whether one of the next few has this metadata, and then moves past it.
func (p *precedents) vouch(metadata string) bool {
	for i := range min(len(*p), lookAhead) {
		if (*p)[i].Metadata.wire == metadata {
			*p = (*p)[i+1:]
			return true
		}
	}
	return false
}
