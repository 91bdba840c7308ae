package assignment

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// Value is a google.protobuf.Value in a form that == compares by meaning.
type Value struct{ wire string }

// Label is one field of a google.protobuf.Struct.
type Label struct {
	Key   string
	Value Value
}

// ValueOf converts v.
func ValueOf(v *structpb.Value) Value {
	if n, ok := v.GetKind().(*structpb.Value_NumberValue); ok && n.NumberValue == 0 {
		v = structpb.NewNumberValue(0) // -0 equals 0
	}
	// The only error is invalid UTF-8, which no endpoint's metadata holds: such a value need only equal none of theirs.
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(v)
	if err != nil {
		return Value{"\xff"}
	}
	return Value{string(wire)}
}

// LabelsOf returns the fields of s, sorted by key.
func LabelsOf(s *structpb.Struct) []Label {
	labels := make([]Label, 0, len(s.GetFields()))
	for key, v := range s.GetFields() {
		labels = append(labels, Label{key, ValueOf(v)})
	}
	slices.SortFunc(labels, func(a, b Label) int { return cmp.Compare(a.Key, b.Key) })
	return labels
}

// canonical converts an encoded value. A string or a bool has only one encoding that the readers let through.
func canonical(wire string) Value {
	if wire == "" || wire[0] == stringValue || wire[0] == boolValue {
		return Value{wire}
	}
	return ValueOf(Value{wire}.proto())
}

func (v Value) proto() *structpb.Value {
	decoded := new(structpb.Value)
	if proto.Unmarshal(bytesOf(v.wire), decoded) != nil {
		return nil
	}
	return decoded
}

// Text returns the value if it is a string, and otherwise "".
func (v Value) Text() string {
	if c := (cursor{wire: v.wire}); c.more() && c.tag() == stringValue {
		return c.bytes()
	}
	return ""
}

// List returns the elements of the value, and whether it is a list.
func (v Value) List() ([]Value, bool) {
	if v.wire == "" || v.wire[0] != listValue {
		return nil, false
	}
	var list []Value
	for _, element := range v.proto().GetListValue().GetValues() {
		list = append(list, ValueOf(element))
	}
	return list, true
}
