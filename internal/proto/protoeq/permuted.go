package protoeq

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hearth/hearth/internal/proto/xdswire"
)

// maxPermuted is the most entries of a map that [permuted] pairs up. It does so by searching, and has a bit for each.
const maxPermuted = 64

// permuted reports whether b is a with the entries of some maps in another order, which is all that differs when one
// encoder writes a message twice. Every other field then lies at the same place in both, so one walk through a will do.
// False proves nothing.
func permuted(l *layout, a, b []byte, depth int) bool {
	if len(a) != len(b) || depth == maxDepth {
		return false
	}
	var taken slots
	var typeURL []byte
	for len(a) > 0 {
		x, _, ok := xdswire.ReadField(a)
		f, size := l.field(x.Number), len(x.Whole)
		if !ok || f != nil && !f.repeated && !taken.take(f.slot) {
			return false
		}
		switch head := size - len(x.Value); {
		case bytes.Equal(x.Whole, b[:size]):
			if l.isAny && x.Number == anyTypeURL>>keyBits {
				typeURL = x.Value
			}
		case f == nil || !x.Delimited:
			return false
		case f.isMap:
			size, ok = permutedEntries(f.inner(), x.Number, a, b, depth)
		case !bytes.Equal(a[:head], b[:head]):
			return false
		case f.md != nil:
			ok = permuted(f.inner(), x.Value, b[head:size], depth+1)
		case l.isAny && x.Number == anyValue>>keyBits:
			mt, err := protoregistry.GlobalTypes.FindMessageByURL(string(typeURL))
			ok = err == nil && permuted(layoutOf(mt.Descriptor()), x.Value, b[head:size], depth+1)
		default:
			return false
		}
		if !ok {
			return false
		}
		a, b = a[size:], b[size:]
	}
	return true
}

// keyed is an encoded entry of a map, and its key.
type keyed struct{ key, wire []byte }

// permutedEntries compares the entries with which a and b begin, and returns their size.
func permutedEntries(l *layout, number protowire.Number, a, b []byte, depth int) (size int, ok bool) {
	var roomA, roomB [6]keyed
	ours, size := leadingEntries(roomA[:0], number, a)
	theirs, theirSize := leadingEntries(roomB[:0], number, b[:size])
	if size == 0 || size != theirSize || len(ours) != len(theirs) || l.field(entryKey).wireType != protowire.BytesType {
		return 0, false
	}
	var paired uint64 // a key that comes twice finds the same partner twice
	for _, e := range ours {
		i := slices.IndexFunc(theirs, func(o keyed) bool { return bytes.Equal(e.key, o.key) })
		if i < 0 || paired&(1<<i) != 0 || !bytes.Equal(e.wire, theirs[i].wire) && !permuted(l, e.wire, theirs[i].wire, depth) {
			return 0, false
		}
		paired |= 1 << i
	}
	return size, true
}

// leadingEntries appends the fields with which wire begins, for as long as each has that number, and is a key and then a value.
func leadingEntries(entries []keyed, number protowire.Number, wire []byte) (_ []keyed, size int) {
	for len(entries) < maxPermuted {
		f, _, _ := xdswire.ReadField(wire[size:]) // one that is absent or malformed has the number 0
		if f.Number != number {
			break
		}
		key, rest, _ := xdswire.ReadField(f.Value)
		value, rest, _ := xdswire.ReadField(rest)
		if key.Number != entryKey || !key.Delimited || value.Number != entryValue || len(rest) > 0 {
			break
		}
		entries, size = append(entries, keyed{key.Value, f.Value}), size+len(f.Whole)
	}
	return entries, size
}
