package batch

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Embed makes encoded messages the elements of a repeated field of m, without decoding them. They show only in m's encoding.
func Embed[M proto.Message](m M, field protoreflect.Name, entries [][]byte) M {
	number := m.ProtoReflect().Descriptor().Fields().ByName(field).Number()
	var wire []byte
	for _, entry := range entries {
		wire = protowire.AppendBytes(protowire.AppendTag(wire, number, protowire.BytesType), entry)
	}
	m.ProtoReflect().SetUnknown(wire)
	return m
}
