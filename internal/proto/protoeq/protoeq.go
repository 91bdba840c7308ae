// Package protoeq compares encoded protobuf messages by meaning, without decoding them.
package protoeq

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Past these limits only equal bytes are equal. They bound memory, since a comparison comes before any other check.
const (
	maxDepth     = 200
	maxRecords   = 1 << 21 // fields of the two messages and of those around them
	maxReencoded = 1 << 20 // bytes of a message that sets a value twice
)

// Equal reports whether a and b encode the same message of type md. They may differ in the order of fields and of map
// entries, in packing, in defaults that are spelled out, and in all of these inside an Any whose type is linked.
// Unknown fields and other Anys are compared as bytes, and floats by their bits.
//
// Equal does not validate what is the same in both, but a malformed encoding never equals a well-formed one.
func Equal(md protoreflect.MessageDescriptor, a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	l := layoutOf(md)
	if permuted(l, a, b, 0) {
		return true
	}
	c := comparers.Get().(*comparer)
	defer comparers.Put(c)
	return c.message(l, a, b)
}

var comparers = sync.Pool{New: func() any { return new(comparer) }}

// comparer holds the records of the messages on the path that is being compared.
type comparer struct {
	stack []record
	depth int
}

// record is one occurrence of a field. It holds offsets, so that a pooled stack keeps no message alive.
type record struct {
	key        uint64 // the field's number, shifted by keyBits, with the bit unknownField
	start, end int    // of the value; without its length, unless the field is unknown
	typ        protowire.Type
}

const (
	keyBits      = 1
	unknownField = 1
)

// side is some records and the encoding that they point into.
type side struct {
	wire    []byte
	records []record
}

func (s side) value(i int) []byte { return s.wire[s.records[i].start:s.records[i].end] }

// first is the value of a singular field, or nil if it is absent.
func (s side) first() []byte {
	if len(s.records) == 0 {
		return nil
	}
	return s.value(0)
}

// cut removes and returns the leading records that have the key.
func (s *side) cut(key uint64) side {
	n := 0
	for n < len(s.records) && s.records[n].key == key {
		n++
	}
	head := side{s.wire, s.records[:n]}
	s.records = s.records[n:]
	return head
}

func (s side) nextKey() uint64 {
	if len(s.records) == 0 {
		return ^uint64(0)
	}
	return s.records[0].key
}

// outcome is the result of comparing on the wire.
type outcome uint8

const (
	equal outcome = iota
	different
	// overridden means that a value is set twice, which no encoder does, but joining two encodings can.
	overridden
)

func equalIf(same bool) outcome {
	if same {
		return equal
	}
	return different
}

func (c *comparer) message(l *layout, a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	if c.depth == maxDepth {
		return false
	}
	c.depth++
	base := len(c.stack)
	result := c.fields(l, a, b)
	if result == overridden {
		result = different
		if a, ok := reencode(l.md, a); ok {
			if b, ok := reencode(l.md, b); ok {
				result = c.fields(l, a, b)
			}
		}
	}
	c.stack = c.stack[:base]
	c.depth--
	return result == equal
}

// reencode leaves merging and overriding to the protobuf library. It gives up on a type that has no generated code.
func reencode(md protoreflect.MessageDescriptor, wire []byte) ([]byte, bool) {
	mt, err := protoregistry.GlobalTypes.FindMessageByName(md.FullName())
	if len(wire) > maxReencoded || err != nil || mt.Descriptor() != md {
		return nil, false
	}
	m := mt.New().Interface()
	if (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(wire, m) != nil {
		return nil, false
	}
	wire, err = proto.MarshalOptions{AllowPartial: true, Deterministic: true}.Marshal(m)
	return wire, err == nil
}

// split pushes the records of a message, by field and otherwise in the order of the wire.
func (c *comparer) split(l *layout, wire []byte) (side, outcome) {
	base, sorted := len(c.stack), true
	var previous uint64
	var taken slots
	for at := 0; at < len(wire); {
		number, typ, n := protowire.ConsumeTag(wire[at:])
		if n < 0 {
			return side{}, different
		}
		at += n
		r := record{key: uint64(number) << keyBits, start: at, typ: typ}
		if typ == protowire.BytesType {
			var body []byte
			body, n = protowire.ConsumeBytes(wire[at:])
			r.start += n - len(body)
		} else {
			n = protowire.ConsumeFieldValue(number, typ, wire[at:])
		}
		if n < 0 {
			return side{}, different
		}
		r.end = at + n
		if f := l.field(number); f == nil || !f.accepts(typ) {
			r.key, r.start = r.key|unknownField, at // with its length, however that is spelled, as a decoder keeps it
		} else if !f.repeated && !taken.take(f.slot) {
			return side{}, overridden
		}
		at = r.end
		sorted, previous = sorted && r.key >= previous, r.key
		if len(c.stack) >= maxRecords {
			return side{}, different
		}
		c.stack = append(c.stack, r)
	}
	records := c.stack[base:]
	if !sorted {
		slices.SortStableFunc(records, func(x, y record) int { return cmp.Compare(x.key, y.key) })
	}
	return side{wire, records}, equal
}

func (c *comparer) fields(l *layout, wireA, wireB []byte) outcome {
	a, result := c.split(l, wireA)
	if result != equal {
		return result
	}
	b, result := c.split(l, wireB)
	var typeURL []byte
	for result == equal && len(a.records)+len(b.records) > 0 {
		key := min(a.nextKey(), b.nextKey())
		x, y := a.cut(key), b.cut(key)
		if l.isAny && key == anyTypeURL {
			typeURL = x.first()
		}
		switch {
		case identical(x, y):
		case key&unknownField != 0:
			result = different
		case l.isAny && key == anyValue:
			mt, err := protoregistry.GlobalTypes.FindMessageByURL(string(typeURL))
			if err != nil {
				result = equalIf(bytes.Equal(x.first(), y.first()))
			} else {
				result = equalIf(c.message(layoutOf(mt.Descriptor()), x.first(), y.first()))
			}
		default:
			result = c.field(l.field(protowire.Number(key>>keyBits)), x, y)
		}
	}
	return result
}

// The keys of the fields of an Any.
const (
	anyTypeURL = 1 << keyBits
	anyValue   = 2 << keyBits
)

func identical(x, y side) bool {
	if len(x.records) != len(y.records) {
		return false
	}
	for i := range x.records {
		if x.records[i].typ != y.records[i].typ || !bytes.Equal(x.value(i), y.value(i)) {
			return false
		}
	}
	return true
}

func (c *comparer) field(f *field, x, y side) outcome {
	switch {
	case f.isMap:
		return c.entries(f.inner(), x, y)
	case f.repeated && f.wireType != protowire.BytesType:
		return equalIf(sameNumbers(f, x, y))
	case len(x.records) != len(y.records) && (f.repeated || f.hasPresence):
		return different
	case !f.repeated:
		return equalIf(c.value(f, x.first(), y.first()))
	}
	for i := range x.records {
		if !c.value(f, x.value(i), y.value(i)) {
			return different
		}
	}
	return equal
}

// value compares single values. Nil stands for the default.
func (c *comparer) value(f *field, a, b []byte) bool {
	switch {
	case f.md != nil:
		return c.message(f.inner(), a, b)
	case f.wireType == protowire.BytesType:
		return bytes.Equal(a, b)
	}
	x, _ := f.number(a)
	y, _ := f.number(b)
	return x == y
}

// numbers reads a list of numbers, packed or not.
type numbers struct {
	side
	rest []byte
}

// more moves to the next number, if there is one.
func (s *numbers) more() bool {
	for len(s.rest) == 0 && len(s.records) > 0 {
		s.rest, s.records = s.value(0), s.records[1:]
	}
	return len(s.rest) > 0
}

func sameNumbers(f *field, x, y side) bool {
	a, b := numbers{side: x}, numbers{side: y}
	for a.more() && b.more() {
		v, n := f.number(a.rest)
		w, m := f.number(b.rest)
		if n < 0 || m < 0 || v != w {
			return false
		}
		a.rest, b.rest = a.rest[n:], b.rest[m:]
	}
	return !a.more() && !b.more()
}
