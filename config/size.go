package config

import (
	"bytes"
	"regexp/syntax"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hearth/hearth/internal/base/regexsize"
)

const (
	// maxDecoded is about how many bytes one resource may take once it is decoded. The limit on a response's size is not
	// enough: an empty message is two bytes on the wire, and hundreds in memory.
	maxDecoded = 256 << 20
	// surelySmall is a size on the wire at which no resource comes near that, but for its regular expressions.
	surelySmall = 128 << 10
	// instructionSize is what a compiled regular expression takes for each instruction, in bytes.
	instructionSize = 100
)

var errDecoded = OverLimit("too large: the limit is %d MiB once decoded", maxDecoded>>20)

// CheckSize notes a lack if an encoded message would take too much memory to decode, and reports whether it is safe to.
func (r Report) CheckSize(md protoreflect.MessageDescriptor, wire []byte) bool {
	if (len(wire) > surelySmall || hasRepeat(wire)) && decodedSize(md, wire, 0) > maxDecoded {
		r.Fail("", errDecoded)
		return false
	}
	return true
}

// decodedSize is an estimate that includes what each Any holds. It leaves malformed bytes for the decoder to find.
func decodedSize(md protoreflect.MessageDescriptor, wire []byte, depth int) int {
	if depth > 3*maxDepth { // a Struct takes three messages for each level
		return 400 * len(wire)
	}
	fields, isAny := md.Fields(), md.FullName() == "google.protobuf.Any"
	total := 48 + 12*fields.Len()
	var packed protoreflect.MessageType
	var body []byte
	for total <= maxDecoded {
		f, size := nextField(wire)
		if size < 0 {
			break
		}
		wire = wire[size:]
		switch fd := fields.ByNumber(f.number); {
		case fd != nil && fd.Message() != nil && f.typ == protowire.BytesType:
			total += decodedSize(fd.Message(), f.value, depth+1)
		case fd != nil && fd.IsList() && fd.Kind() != protoreflect.StringKind:
			total += 32 + 8*size
		case fd != nil && fd.IsList():
			total += 32 + size
		default:
			total += size
		}
		if md.FullName() == "envoy.type.matcher.v3.RegexMatcher" && f.number == 2 {
			total += instructionSize * instructions(f.value)
		} else if isAny && f.number == 1 {
			packed, _ = protoregistry.GlobalTypes.FindMessageByURL(string(f.value))
		} else if isAny && f.number == 2 {
			body = f.value
		}
	}
	if packed != nil {
		total += decodedSize(packed.Descriptor(), body, depth+1)
	}
	return total
}

// hasRepeat reports whether text may hold a counted repeat such as {9}, by which a short expression compiles large.
func hasRepeat(text []byte) bool {
	for found := true; found; {
		_, text, found = bytes.Cut(text, []byte("{"))
		if len(text) > 0 && '0' <= text[0] && text[0] <= '9' {
			return true
		}
	}
	return false
}

// instructions is 0 for an expression that whoever compiles it will reject, with its path.
func instructions(expression []byte) int {
	const longest = 64 << 10
	if len(expression) > longest {
		return 0
	}
	if !hasRepeat(expression) {
		return len(expression)
	}
	tree, err := syntax.Parse(string(expression), syntax.Perl)
	if err != nil {
		return 0
	}
	return min(regexsize.Instructions(tree), longest)
}

// tooDeep reports whether an encoded message nests more than room levels of messages below itself.
func tooDeep(md protoreflect.MessageDescriptor, wire []byte, room int) bool {
	if room < 0 {
		return true
	}
	for len(wire) > 2*room { // a level takes two bytes at least
		f, size := nextField(wire)
		if size < 0 {
			break
		}
		wire = wire[size:]
		fd := md.Fields().ByNumber(f.number)
		if fd != nil && fd.Message() != nil && f.typ == protowire.BytesType && tooDeep(fd.Message(), f.value, room-1) {
			return true
		}
	}
	return false
}
