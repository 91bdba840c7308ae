package recording

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
)

// maxDepth bounds the Anys inside each other, whose cost grows with the square of their depth.
const maxDepth = 32

// A Visitor gets a message and the name of the field that holds it, and reports whether it has changed the message.
type Visitor func(field protoreflect.Name, m proto.Message) (changed bool)

// Walk visits m and each message in it, also inside the Anys and TypedStructs whose types are linked. An Any keeps its bytes
// unless something in it is changed. It is visited itself only if it cannot be read, or lies too deep.
func Walk(m proto.Message, visit Visitor) (changed bool) { return visit.message("", m, 0) }

func (visit Visitor) message(field protoreflect.Name, m proto.Message, depth int) (changed bool) {
	if packed, ok := m.(*anypb.Any); ok {
		return visit.packed(field, packed, depth+1)
	}
	changed = visit(field, m)
	for fd, v := range m.ProtoReflect().Range {
		descend := func(v protoreflect.Value) {
			changed = visit.message(fd.Name(), v.Message().Interface(), depth) || changed
		}
		switch {
		case fd.Message() == nil, fd.IsMap() && fd.MapValue().Message() == nil:
		case fd.IsMap():
			for _, entry := range v.Map().Range {
				descend(entry)
			}
		case fd.IsList():
			for i := range v.List().Len() {
				descend(v.List().Get(i))
			}
		default:
			descend(v)
		}
	}
	return changed
}

func (visit Visitor) packed(field protoreflect.Name, packed *anypb.Any, depth int) (changed bool) {
	if depth > maxDepth {
		return visit(field, packed)
	}
	m, err := config.NewReport().Unwrap(packed).UnmarshalNew()
	if err != nil {
		return visit(field, packed)
	}
	if !visit.message(field, m, depth) {
		return false
	}
	if anypb.MarshalFrom(packed, m, proto.MarshalOptions{Deterministic: true}) != nil {
		packed.Value = nil // rather than what was to be changed
	}
	return true
}
