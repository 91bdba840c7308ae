package xdswire

import "google.golang.org/protobuf/encoding/protowire"

// Field is one occurrence of a field in an encoded message.
type Field struct {
	Number    protowire.Number
	Delimited bool
	Whole     []byte
	Tag       []byte
	Value     []byte // without its length; nil unless it is delimited
}

// ReadField reads the field with which wire starts, and returns what follows it. It is not ok if that field is malformed.
func ReadField(wire []byte) (f Field, rest []byte, ok bool) {
	number, typ, n := protowire.ConsumeTag(wire)
	if n < 0 {
		return Field{}, nil, false
	}
	var size int
	if typ == protowire.BytesType {
		f.Value, size = protowire.ConsumeBytes(wire[n:])
	} else {
		size = protowire.ConsumeFieldValue(number, typ, wire[n:])
	}
	if size < 0 {
		return Field{}, nil, false
	}
	f.Number, f.Delimited, f.Tag, f.Whole = number, typ == protowire.BytesType, wire[:n], wire[:n+size]
	return f, wire[n+size:], true
}
