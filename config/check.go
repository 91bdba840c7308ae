package config

import (
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxDepth is the deepest nesting of messages that is accepted, as in Envoy's protobuf library.
const maxDepth = 100

var errTooDeep = fmt.Errorf("messages are nested more than %d deep", maxDepth)

// Check judges every field of m by the rules of r. It does not look inside an Any: see [Report.Unpack].
func (r Report) Check(m proto.Message) {
	wire, err := proto.Marshal(m)
	r.Fail("", err)
	r.checkWire(m.ProtoReflect().Descriptor(), wire)
}

// checkWire is [Report.Check] for an encoded message. Reading the bytes costs far less than reflection does.
func (r Report) checkWire(md protoreflect.MessageDescriptor, wire []byte) {
	r.walk(r.table.plan(md), wire, make([]step, 0, 12))
}

// step is the way to a message from the one that holds it. A path is spelled from steps only for a finding.
type step struct {
	field *fieldPlan
	index int    // in a list
	key   []byte // in a map
}

// pathTo spells the path of a field of the message at the end of the trail, or of that message if the field is empty.
func (r Report) pathTo(trail []step, field string) string {
	if len(trail) == 0 {
		return r.At(field).path
	}
	path := append(make([]byte, 0, 256), r.path...)
	for _, at := range trail {
		if len(path) > 0 {
			path = append(path, '.')
		}
		path = append(path, at.field.name...)
		if at.field.isMap {
			path = append(append(append(path, '['), at.key...), ']')
		} else if at.field.list >= 0 {
			path = append(strconv.AppendInt(append(path, '['), int64(at.index), 10), ']')
		}
	}
	if field != "" {
		path = append(append(path, '.'), field...)
	}
	return string(path)
}

// wireField is one occurrence of a field.
type wireField struct {
	number protowire.Number
	typ    protowire.Type
	value  []byte // without its length
}

// nextField reads the start of wire. The size is negative if that is malformed.
func nextField(wire []byte) (f wireField, size int) {
	var n int
	f.number, f.typ, n = protowire.ConsumeTag(wire)
	if n < 0 {
		return f, n
	}
	if f.typ == protowire.BytesType {
		f.value, size = protowire.ConsumeBytes(wire[n:])
	} else {
		size = protowire.ConsumeFieldValue(f.number, f.typ, wire[n:])
		f.value = wire[n : n+max(size, 0)]
	}
	if size < 0 {
		return f, size
	}
	return f, n + size
}

// zero says whether the value is empty, false or 0.
func (f wireField) zero() bool {
	if f.typ == protowire.BytesType {
		return len(f.value) == 0
	}
	for _, b := range f.value {
		if b != 0 {
			return false
		}
	}
	return true
}

// lastValue returns the value of a singular field. It is not ok if wire is malformed.
func lastValue(wire []byte, number protowire.Number) (value []byte, ok bool) {
	for len(wire) > 0 {
		f, size := nextField(wire)
		if size < 0 {
			return nil, false
		}
		wire = wire[size:]
		if f.number == number && f.typ == protowire.BytesType {
			value = f.value
		}
	}
	return value, true
}

// walk judges the message at the end of the trail.
func (r Report) walk(p *plan, wire []byte, trail []step) {
	var room [16]int32
	counts := room[:] // of each repeated field's elements
	if p.lists > len(room) {
		counts = make([]int32, p.lists)
	}
	for len(wire) > 0 {
		v, size := nextField(wire)
		if size < 0 {
			r.reject(r.pathTo(trail, ""), fmt.Errorf("not a valid %s", p.md.FullName()))
			return
		}
		wire = wire[size:]
		f := p.field(v.number)
		if f == nil {
			r.ignore(r.pathTo(trail, ""), note(fmt.Sprintf("field number %d of %s is unknown", v.number, p.md.FullName())))
			continue
		}
		index := 0
		if f.list >= 0 {
			index = int(counts[f.list])
			counts[f.list]++
		}
		if !f.descend && f.message != nil && tooDeep(f.message, v.value, maxDepth-len(trail)-1) {
			r.reject(r.pathTo(trail, f.name), errTooDeep)
			continue
		}
		switch {
		case f.descend && v.typ == protowire.BytesType:
			r.descend(append(trail, step{field: f, index: index}), v.value)
		case f.verdict == works, f.implicit && v.zero():
		case f.verdict == offOnly && !v.zero():
			r.reject(r.pathTo(trail, f.name), f.rejected)
		case index > 0: // one finding for a whole list
		case f.verdict == rejected:
			r.reject(r.pathTo(trail, f.name), f.rejected)
		default:
			r.ignore(r.pathTo(trail, f.name), f.ignored)
		}
	}
}

func (r Report) descend(trail []step, wire []byte) {
	s := &trail[len(trail)-1]
	if len(trail) > maxDepth {
		r.Fail("", errTooDeep)
		return
	}
	if !s.field.isMap {
		r.walk(s.field.plan(r.table), wire, trail)
		return
	}
	const keyNumber, valueNumber = 1, 2
	var ok bool
	s.key, ok = lastValue(wire, keyNumber)
	if !ok {
		r.reject(r.pathTo(trail[:len(trail)-1], s.field.name), fmt.Errorf("not a valid entry of %s", s.field.fd.FullName()))
		return
	}
	for len(wire) > 0 { // a value may come in parts, which a decoder merges
		v, size := nextField(wire)
		wire = wire[size:]
		if v.number == valueNumber && v.typ == protowire.BytesType {
			r.walk(s.field.plan(r.table), v.value, trail)
		}
	}
}
