package assignment

import "unicode/utf8"

// The wire types.
const (
	varint    = 0
	fixed64   = 1
	delimited = 2
)

// cursor reads the fields of one message. It takes only the shortest encoding of each number, as every encoder writes
// it. After anything else it is odd, and at its end.
type cursor struct {
	wire string
	at   int // an offset, since to move a string along would be a write that the collector must see
	odd  bool
	seen uint32 // a bit for each field number given to once
}

func (c *cursor) more() bool { return c.at < len(c.wire) }

func (c *cursor) rest() string { return c.wire[c.at:] }

func (c *cursor) giveUp() { c.at, c.odd = len(c.wire), true }

// require gives up unless ok.
func (c *cursor) require(ok bool) {
	if !ok {
		c.giveUp()
	}
}

// tag reads the tag of a field numbered below 16. A longer tag gives a byte that matches none of those. There must be more.
func (c *cursor) tag() byte {
	c.at++
	return c.wire[c.at-1]
}

// once gives up if the field came before: protobuf would merge the two.
func (c *cursor) once(tag byte) {
	bit := uint32(1) << (tag >> 3)
	c.require(c.seen&bit == 0)
	c.seen |= bit
}

func (c *cursor) uint32() uint32 {
	var v uint64
	rest := c.rest()
	for i := range min(len(rest), 5) {
		b := rest[i]
		v |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			if v>>32 != 0 || b == 0 && i > 0 {
				break
			}
			c.at += i + 1
			return uint32(v)
		}
	}
	c.giveUp()
	return 0
}

func (c *cursor) bytes() string {
	if s := c.rest(); s != "" && s[0] < 0x80 && int(s[0]) < len(s) {
		end := 1 + int(s[0])
		c.at += end
		return s[1:end]
	}
	return c.take(c.uint32())
}

func (c *cursor) take(n uint32) string {
	if uint64(n) > uint64(len(c.wire)-c.at) {
		c.giveUp()
		return ""
	}
	taken := c.rest()[:n]
	c.at += len(taken)
	return taken
}

func (c *cursor) text() string {
	s := c.bytes()
	c.require(utf8.ValidString(s))
	return s
}

// field reads a delimited field, which must come next.
func (c *cursor) field(number byte) string {
	body, rest, ok := cut(c.rest(), number)
	c.at, c.odd = len(c.wire)-len(rest), c.odd || !ok
	return body
}

// cut splits wire after the delimited field with which it must begin. If it does not, both results are empty.
func cut(wire string, number byte) (body, rest string, ok bool) {
	if len(wire) < 2 || wire[0] != number<<3|delimited {
		return "", "", false
	}
	if end := 2 + int(wire[1]); wire[1] < 0x80 && end <= len(wire) {
		return wire[2:end], wire[end:], true
	}
	c := cursor{wire: wire[1:]}
	body = c.bytes()
	return body, c.rest(), !c.odd
}

// positive reads a UInt32Value that is at least 1.
func (c *cursor) positive() uint32 {
	inner := cursor{wire: c.bytes()}
	if !inner.more() || inner.tag() != 1<<3|varint {
		c.giveUp()
		return 0
	}
	v := inner.uint32()
	c.require(v > 0 && !inner.more())
	return v
}
