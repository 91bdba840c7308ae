package assignment

import (
	"runtime"
	"strings"
	"sync"
	"unsafe"
	"weak"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/recent"
)

// minRemembered is the size in bytes from which an assignment is worth a decoder's memory.
const minRemembered = 32 << 10

// NewDecoder returns a [Decode] for assignments that come again and again with few changes. Of a large one, it reads only the endpoints
// whose bytes differ from those in its last version. It keeps no assignment alive. It is safe for concurrent use.
func NewDecoder() func(wire []byte, r config.Report) *Assignment { return newDecoder().decode }

// decoder is what such a function remembers. The zero value serves only for readWire.
type decoder struct {
	latest     *sync.Map // by name, the *reading of the last large assignment that readWire gave
	localities *recent.List[knownLocality]
}

// reading is some bytes, and what readWire made of them.
type reading struct {
	wire       string
	assignment weak.Pointer[Assignment]
}

func newDecoder() decoder { return decoder{new(sync.Map), new(recent.List[knownLocality])} }

func (d decoder) decode(wire []byte, r config.Report) *Assignment {
	if len(wire) < minRemembered {
		return finish(d.readWire(wire, nil), wire, r)
	}
	whole := unsafe.String(unsafe.SliceData(wire), len(wire))
	var before []precedents
	name, _, _ := cut(whole, 1)
	if held, ok := d.latest.Load(name); ok {
		before = held.(*reading).groups()
	}
	a := d.readWire(wire, before)
	if a != nil {
		key := strings.Clone(a.Name)
		d.latest.Store(key, &reading{whole, weak.Make(a)})
		runtime.AddCleanup(a, d.forget, key)
	}
	return finish(a, wire, r)
}

// knownLocality is what some bytes have been read as.
type knownLocality struct {
	wire     string
	locality Locality
}

// readLocality is [Locality.read], which it spares for the few that most assignments of a mesh have.
func (d decoder) readLocality(l *Locality, wire string) bool {
	if d.localities == nil {
		return l.read(wire)
	}
	if known := d.localities.Find(func(k *knownLocality) bool { return k.wire == wire }); known != nil {
		*l = known.locality
		return true
	}
	if !l.read(wire) {
		return false
	}
	d.localities.Add(&knownLocality{strings.Clone(wire), *l})
	return true
}

// forget lets go of a name's bytes, if nothing uses the assignment that was made of them.
func (d decoder) forget(name string) {
	if held, ok := d.latest.Load(name); ok && held.(*reading).assignment.Value() == nil {
		d.latest.CompareAndDelete(name, held)
	}
}

// groups returns none if the assignment has gone.
func (r *reading) groups() (groups []precedents) {
	a := r.assignment.Value()
	for c := (cursor{wire: r.wire}); a != nil && c.more(); {
		if tag, body := c.tag(), c.bytes(); tag == 2<<3|delimited {
			groups = append(groups, precedents{cursor{wire: body}, a.Groups[len(groups)].Endpoints})
		}
	}
	return groups
}

// precedents is the endpoints of a group's last version that have yet to come again, with the bytes that they were read from.
type precedents struct {
	group     cursor
	endpoints []Endpoint
}

// lookAhead is how many neighbours can leave at once before the rest of their group is read anew.
const lookAhead = 8

// recall sets e to the one of the next few that had these bytes, and moves past it. It reports whether there is one.
func (p *precedents) recall(e *Endpoint, wire string) bool {
	if len(p.endpoints) == 0 {
		return false
	}
	ahead := p.group
	for i := range min(len(p.endpoints), lookAhead) {
		if was := ahead.nextEndpoint(); was == wire {
			*e = p.endpoints[i]
			e.Metadata.wire = samePart(wire, was, e.Metadata.wire) // or the old bytes would stay in memory
			p.group.at, p.endpoints = ahead.at, p.endpoints[i+1:]
			return true
		}
	}
	return false
}

// samePart returns the part of a copy that stands where part does in the original.
func samePart(copied, original, part string) string {
	if part == "" {
		return ""
	}
	start := uintptr(unsafe.Pointer(unsafe.StringData(part))) - uintptr(unsafe.Pointer(unsafe.StringData(original)))
	return copied[start:][:len(part)]
}
