package assignment

import (
	"unicode/utf8"
	"unsafe"
)

// The tags of google.protobuf.Value.
const (
	nullValue   = 1<<3 | varint
	numberValue = 2<<3 | fixed64
	stringValue = 3<<3 | delimited
	boolValue   = 4<<3 | varint
	structValue = 5<<3 | delimited
	listValue   = 6<<3 | delimited
)

// The depth of a map. The entries of a Metadata hold structs, and those of any deeper map hold values.
const (
	metadataMap = 0
	deepestMap  = 16 // proto.Unmarshal judges what is deeper
)

// PlainMetadata reports whether wire is a valid envoy.config.core.v3.Metadata in the usual encoding. False proves nothing.
func PlainMetadata(wire []byte) bool {
	return plainMetadata(unsafe.String(unsafe.SliceData(wire), len(wire)))
}

func plainMetadata(wire string) bool {
	return texts{allValid: utf8.ValidString(wire)}.plainMap(wire, metadataMap)
}

// texts checks the keys and strings of one Metadata. Each follows the last byte of its length, and is followed by a tag or by
// nothing. Those bytes are ASCII, so the texts are valid UTF-8 if the whole encoding is.
type texts struct{ allValid bool }

func (t texts) valid(text string) bool { return t.allValid || utf8.ValidString(text) }

// plainMap reports whether wire is a valid Metadata or Struct in the usual encoding.
func (t texts) plainMap(wire string, depth int) bool {
	for wire != "" {
		key, value, rest, ok := cutEntry(wire)
		switch {
		case !ok || !t.valid(key):
			return false
		case depth == metadataMap:
			ok = key != "" && t.plainMap(value, depth+1)
		default:
			ok = t.plainValue(value, depth)
		}
		if !ok {
			return false
		}
		wire = rest
	}
	return true
}

// cutEntry splits a map after its first entry, which must be a key and then a value.
func cutEntry(wire string) (key, value, rest string, ok bool) {
	const first, second = 1<<3 | delimited, 2<<3 | delimited
	if len(wire) >= 4 && wire[0] == first && wire[1] < 0x80 && wire[2] == first { // each length is then one byte
		end, at := 2+int(wire[1]), 4+int(wire[3])
		if end > len(wire) || at+2 > end || wire[at] != second || at+2+int(wire[at+1]) != end {
			return "", "", "", false
		}
		return wire[4:at], wire[at+2 : end], wire[end:], true
	}
	entry, rest, _ := cut(wire, 1)
	key, entry, _ = cut(entry, 1)
	value, entry, ok = cut(entry, 2) // which also fails if either of the others has
	return key, value, rest, ok && entry == ""
}

func (t texts) plainValue(wire string, depth int) bool {
	if text, rest, ok := cut(wire, stringValue>>3); ok {
		return rest == "" && depth <= deepestMap && t.valid(text)
	}
	c := cursor{wire: wire}
	if !c.more() || depth > deepestMap {
		return false
	}
	switch c.tag() {
	case nullValue:
		c.require(c.uint32() == 0)
	case boolValue:
		c.require(c.uint32() <= 1)
	case numberValue:
		c.take(8)
	case structValue:
		c.require(t.plainMap(c.bytes(), depth+1))
	case listValue:
		list := cursor{wire: c.bytes()}
		for list.more() {
			list.require(t.plainValue(list.field(1), depth+1))
		}
		c.require(!list.odd)
	default:
		return false
	}
	return !c.odd && !c.more()
}

// reordered reports whether two small maps differ only in the order of their entries, and of their structs' entries.
// It spares [Metadata.Equal] the decoding when a control plane sends the same again. False proves nothing.
func reordered(a, b string, depth int) bool {
	const most = 16
	if len(a) != len(b) {
		return false
	}
	var keys, values [most]string
	n := 0
	for c := (cursor{wire: a}); c.more(); n++ {
		entry := cursor{wire: c.field(1)}
		if c.odd || n == most {
			return false
		}
		keys[n], values[n] = entry.field(1), entry.field(2)
	}
	var matched uint32
	for c := (cursor{wire: b}); c.more(); {
		entry := cursor{wire: c.field(1)}
		key, value := entry.field(1), entry.field(2)
		i := 0
		for i < n && keys[i] != key {
			i++
		}
		if c.odd || i == n || matched&(1<<i) != 0 {
			return false
		}
		if value != values[i] && (depth != metadataMap || !reordered(value, values[i], depth+1)) {
			return false
		}
		matched |= 1 << i
	}
	return matched == 1<<n-1
}
