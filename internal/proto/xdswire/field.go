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
	if start, end := shortField(wire); end > 0 {
		return Field{protowire.Number(wire[0] >> 3), true, wire[:end], wire[:1], wire[start:end]}, wire[end:], true
	}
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

// shortField finds the value of the usual field: delimited, with a tag of one byte and a length of one or two. If wire begins
// with anything else, end is 0.
func shortField(wire []byte) (start, end int) {
	if len(wire) < 3 || wire[0]&0x87 != byte(protowire.BytesType) || wire[0] < 1<<3 || wire[1]&wire[2] >= 0x80 {
		return 0, 0
	}
	start, end = 2, 2+int(wire[1])
	if wire[1] >= 0x80 {
		start, end = 3, 3+int(wire[1]&0x7f)+int(wire[2])<<7
	}
	if end > len(wire) {
		return 0, 0
	}
	return start, end
}
