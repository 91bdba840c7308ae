package protoeq

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Only returns an encoded message with no other fields than these, and decodes nothing. What is malformed stays, for a
// decoder to refuse.
func Only(md protoreflect.MessageDescriptor, wire []byte, fields ...protoreflect.Name) (kept []byte) {
	for all := md.Fields(); len(wire) > 0; {
		number, _, size := protowire.ConsumeField(wire)
		if size < 0 {
			return append(kept, wire...)
		}
		if field := all.ByNumber(number); field != nil && slices.Contains(fields, field.Name()) {
			kept = append(kept, wire[:size]...)
		}
		wire = wire[size:]
	}
	return kept
}
