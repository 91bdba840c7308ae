package protoeq

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// The field numbers of a map's entry.
const (
	entryKey   = 1
	entryValue = 2
)

type entry struct {
	number     uint64 // the key, unless it is a string
	key, value []byte
}

func compareKeys(a, b entry) int {
	return cmp.Or(cmp.Compare(a.number, b.number), bytes.Compare(a.key, b.key))
}

// entries compares two maps, whose entries have layout l.
func (c *comparer) entries(l *layout, x, y side) outcome {
	var roomA, roomB [8]entry
	a, result := c.sortedEntries(l, x, roomA[:0])
	if result != equal {
		return result
	}
	b, result := c.sortedEntries(l, y, roomB[:0])
	if result != equal {
		return result
	}
	return equalIf(slices.EqualFunc(a, b, func(p, q entry) bool {
		return compareKeys(p, q) == 0 && c.value(l.field(entryValue), p.value, q.value)
	}))
}

func (c *comparer) sortedEntries(l *layout, s side, entries []entry) ([]entry, outcome) {
	entries = slices.Grow(entries, len(s.records))
	base, key := len(c.stack), l.field(entryKey)
	for i := range s.records {
		parts, result := c.split(l, s.value(i))
		e := entry{key: parts.cut(entryKey << keyBits).first(), value: parts.cut(entryValue << keyBits).first()}
		c.stack = c.stack[:base]
		if result != equal {
			return nil, result
		}
		if len(parts.records) > 0 { // unknown fields, which decoding drops from an entry
			return nil, overridden
		}
		if key.wireType != protowire.BytesType {
			e.number, _ = key.number(e.key)
			e.key = nil
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, compareKeys)
	for i := 1; i < len(entries); i++ {
		if compareKeys(entries[i-1], entries[i]) == 0 {
			return nil, overridden
		}
	}
	return entries, equal
}
