// Package packed keeps encoded resources in a fraction of their size. The clusters of a mesh differ in little but their
// names, so each is held as its differences from a dictionary of earlier ones. The exact bytes can always be had back.
//
// A general compressor would have to inflate a resource in order to compare it, which each resend does for all of them.
package packed

import "unsafe"

// Bytes is an immutable string of bytes. The zero value stands for none, which differs from an empty one.
type Bytes struct {
	dictionary *[]byte
	// code is the bytes themselves if the dictionary is &verbatim. Otherwise it is their length in two bytes, and then
	// steps: the lengths of a literal and of a run, a byte each; the run's place in the dictionary, in two; the literal.
	code string
}

var verbatim []byte

const (
	headSize = 2
	stepSize = 4
)

// Of holds wire as it is, without copying it. Nobody may change it afterwards.
func Of(wire []byte) Bytes { return Bytes{&verbatim, view(wire)} }

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// IsZero reports whether b stands for no bytes at all.
func (b Bytes) IsZero() bool { return b.dictionary == nil }

func (b Bytes) isPacked() bool { return b.dictionary != nil && b.dictionary != &verbatim }

// Len is the length of the original.
func (b Bytes) Len() int {
	if b.isPacked() {
		return int(b.code[0]) | int(b.code[1])<<8
	}
	return len(b.code)
}

// step reads the start of code.
func (b Bytes) step(code string) (literal string, run []byte, rest string) {
	end, at := stepSize+int(code[0]), int(code[2])|int(code[3])<<8
	return code[stepSize:end], (*b.dictionary)[at : at+int(code[1])], code[end:]
}

// Bytes returns the original, which nobody may change. It is nil only for the zero value.
func (b Bytes) Bytes() []byte { return b.Borrow(new([]byte)) }

// Borrow is [Bytes.Bytes] with a result that may lie in the buffer, and so lasts only until that is used again.
func (b Bytes) Borrow(buffer *[]byte) []byte {
	switch {
	case b.IsZero():
		return nil
	case b.code == "":
		return []byte{}
	case !b.isPacked():
		return unsafe.Slice(unsafe.StringData(b.code), len(b.code))
	case cap(*buffer) < b.Len():
		*buffer = make([]byte, 0, b.Len())
	}
	wire := (*buffer)[:0]
	for code := b.code[headSize:]; code != ""; {
		literal, run, rest := b.step(code)
		wire, code = append(append(wire, literal...), run...), rest
	}
	return wire
}

// Is reports whether wire is the original. It is false for the zero value.
func (b Bytes) Is(wire []byte) bool {
	if !b.isPacked() {
		return !b.IsZero() && b.code == string(wire)
	}
	if b.Len() != len(wire) {
		return false
	}
	for code := b.code[headSize:]; code != ""; {
		literal, run, rest := b.step(code)
		if string(wire[:len(literal)]) != literal || string(wire[len(literal):][:len(run)]) != string(run) {
			return false
		}
		wire, code = wire[len(literal)+len(run):], rest
	}
	return true
}

// Equal reports whether two values have the same original, or are both zero.
func (b Bytes) Equal(o Bytes) bool {
	switch {
	case b.dictionary == o.dictionary: // with one dictionary, the same bytes are always packed alike
		return b.code == o.code
	case b.IsZero() || o.IsZero() || b.Len() != o.Len():
		return false
	}
	x, y := b.reader(), o.reader()
	for left := b.Len(); left > 0; {
		p, q := x.peek(), y.peek()
		n := min(len(p), len(q))
		if p[:n] != q[:n] {
			return false
		}
		x.piece, y.piece, left = p[n:], q[n:], left-n
	}
	return true
}

// reader goes through an original without unpacking it, so that a comparison costs nothing past the first difference.
type reader struct {
	Bytes              // whose code is the steps that are still to come
	piece, next string // what is left of the current step
}

func (b Bytes) reader() reader {
	if !b.isPacked() {
		return reader{piece: b.code}
	}
	return reader{Bytes: Bytes{b.dictionary, b.code[headSize:]}}
}

// peek returns the next piece, which is not empty. There must be one.
func (r *reader) peek() string {
	for r.piece == "" {
		if r.next != "" {
			r.piece, r.next = r.next, ""
			break
		}
		literal, run, rest := r.step(r.code)
		r.piece, r.next, r.code = literal, view(run), rest
	}
	return r.piece
}
