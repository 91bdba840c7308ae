package packed

import (
	"encoding/binary"
	"math"
	"math/bits"
)

const (
	// Only resources between these sizes are packed.
	minPacked, maxPacked = 64, 4 << 10
	// maxDictionary is also the most that one resource can keep in memory beside itself.
	maxDictionary = 16 << 10

	// sampleEvery is how often a resource joins the dictionary although it packs well. That follows gradual change.
	sampleEvery = 255

	minRun    = 8
	indexBits = 12
)

// Packer packs resources of one type. The zero value is ready. It is for one goroutine, and its results for any.
type Packer struct {
	dictionary *[]byte                 // is only appended to, under a new pointer
	index      *[1 << indexBits]uint16 // by the hash of minRun bytes, a place where the dictionary may have them
	code       []byte
	packed     int // since the dictionary last grew
}

// Pack returns a copy of wire. One that is unlike those before stays as it is, and joins the dictionary.
func (p *Packer) Pack(wire []byte) Bytes {
	if minPacked <= len(wire) && len(wire) <= maxPacked {
		if p.dictionary != nil {
			p.encode(wire)
			p.packed++
			if len(p.code) <= len(wire)/2 && p.packed < sampleEvery {
				return Bytes{p.dictionary, string(p.code)}
			}
		}
		p.learn(wire)
	}
	return Bytes{&verbatim, string(wire)}
}

func word(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }

func hash(b []byte) uint64 { return word(b) * 0x9e3779b97f4a7c15 >> (64 - indexBits) }

func (p *Packer) learn(wire []byte) {
	p.packed = 0
	var known []byte
	if p.dictionary != nil && len(*p.dictionary)+len(wire) <= maxDictionary {
		known = *p.dictionary
	} else if p.index == nil {
		p.index = new([1 << indexBits]uint16)
	} else {
		clear(p.index[:])
	}
	for i := len(wire) - minRun; i >= 0; i-- {
		p.index[hash(wire[i:])] = uint16(len(known) + i)
	}
	p.dictionary = new(append(known, wire...))
}

func (p *Packer) encode(wire []byte) {
	dictionary := *p.dictionary
	p.code = binary.LittleEndian.AppendUint16(p.code[:0], uint16(len(wire)))
	done := 0
	for i := 0; i+minRun <= len(wire); {
		at := int(p.index[hash(wire[i:])])
		if word(dictionary[at:]) != word(wire[i:]) {
			i++
			continue
		}
		for i > done && at > 0 && wire[i-1] == dictionary[at-1] {
			i, at = i-1, at-1
		}
		run := commonPrefix(wire[i:], dictionary[at:])
		p.emit(wire[done:i], at, run)
		i += run
		done = i
	}
	p.emit(wire[done:], 0, 0)
}

// emit adds the steps for a literal and the run after it.
func (p *Packer) emit(literal []byte, at, run int) {
	for len(literal)+run > 0 {
		n, m := min(len(literal), math.MaxUint8), min(run, math.MaxUint8)
		if n < len(literal) {
			m = 0
		}
		p.code = append(append(p.code, byte(n), byte(m), byte(at), byte(at>>8)), literal[:n]...)
		literal, at, run = literal[n:], at+m, run-m
	}
}

func commonPrefix(a, b []byte) (n int) {
	most := min(len(a), len(b))
	for ; n+8 <= most; n += 8 {
		if differ := word(a[n:]) ^ word(b[n:]); differ != 0 {
			return n + bits.TrailingZeros64(differ)/8
		}
	}
	for n < most && a[n] == b[n] {
		n++
	}
	return n
}
