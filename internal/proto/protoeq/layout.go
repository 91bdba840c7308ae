package protoeq

import (
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// layout is what comparing needs from a message's descriptor, in a form that is quicker to ask.
type layout struct {
	md    protoreflect.MessageDescriptor
	isAny bool
	low   [64]*field
	high  map[protowire.Number]*field
}

type field struct {
	kind        protoreflect.Kind
	wireType    protowire.Type
	repeated    bool
	isMap       bool
	hasPresence bool
	slot        int                            // the same for the members of a oneof
	md          protoreflect.MessageDescriptor // nil for a scalar
	layout      atomic.Pointer[layout]         // of md; set on first use, since types can be recursive
}

// layouts remembers the layout of each descriptor.
var layouts sync.Map

func layoutOf(md protoreflect.MessageDescriptor) *layout {
	if l, ok := layouts.Load(md); ok {
		return l.(*layout)
	}
	l := &layout{md: md, isAny: md.FullName() == "google.protobuf.Any", high: map[protowire.Number]*field{}}
	for i := range md.Fields().Len() {
		fd := md.Fields().Get(i)
		if fd.Kind() == protoreflect.GroupKind {
			continue // compared as bytes, like an unknown field
		}
		f := &field{kind: fd.Kind(), wireType: wireType(fd.Kind()), repeated: fd.Cardinality() == protoreflect.Repeated,
			isMap: fd.IsMap(), hasPresence: fd.HasPresence(), slot: i, md: fd.Message()}
		if oneof := fd.ContainingOneof(); oneof != nil {
			f.slot = oneof.Fields().Get(0).Index()
		}
		if int(fd.Number()) < len(l.low) {
			l.low[fd.Number()] = f
		} else {
			l.high[fd.Number()] = f
		}
	}
	layouts.Store(md, l)
	return l
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}

func (l *layout) field(number protowire.Number) *field {
	if int(number) < len(l.low) {
		return l.low[number]
	}
	return l.high[number]
}

func (f *field) inner() *layout {
	l := f.layout.Load()
	if l == nil {
		l = layoutOf(f.md)
		f.layout.Store(l)
	}
	return l
}

// accepts says whether a record of this wire type is the field. Otherwise a decoder keeps it as an unknown one.
func (f *field) accepts(typ protowire.Type) bool {
	return typ == f.wireType || f.repeated && typ == protowire.BytesType
}

// number reads one value of a numeric field, without the bits that a decoder drops, and returns its size. If there is
// none, the value is 0 and the size negative.
func (f *field) number(wire []byte) (uint64, int) {
	switch f.wireType {
	case protowire.Fixed32Type:
		v, n := protowire.ConsumeFixed32(wire)
		return uint64(v), n
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(wire)
	}
	v, n := protowire.ConsumeVarint(wire)
	switch f.kind {
	case protoreflect.BoolKind:
		v = min(v, 1)
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Sint32Kind, protoreflect.EnumKind:
		v = uint64(uint32(v))
	}
	return v, n
}

// slots is the set of singular fields that a message has set so far.
type slots struct {
	low  [2]uint64
	high map[int]bool
}

// take adds a slot, and reports whether it was free.
func (s *slots) take(slot int) (free bool) {
	if word, bit := slot/64, uint64(1)<<(slot%64); word < len(s.low) {
		free = s.low[word]&bit == 0
		s.low[word] |= bit
		return free
	}
	if s.high == nil {
		s.high = map[int]bool{}
	}
	free = !s.high[slot]
	s.high[slot] = true
	return free
}
