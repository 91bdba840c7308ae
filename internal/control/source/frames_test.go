package source

import (
	"bytes"
	"testing"
)

func TestFramesDoNotOverlap(t *testing.T) {
	var p framePool
	for range 2 { // new ones, and then those that were put back
		var held []*[]byte
		for range 3 * slabFrames {
			for _, length := range []int{1, frameSize / 4, frameSize/4 + 1, frameSize, frameSize + 1} {
				b := p.Get(length)
				if len(*b) != length {
					t.Fatalf("asked for %d bytes, got %d", length, len(*b))
				}
				copy((*b)[:cap(*b)], bytes.Repeat([]byte{byte(len(held))}, cap(*b)))
				held = append(held, b)
			}
		}
		for i, b := range held {
			if bytes.Count(*b, []byte{byte(i)}) != len(*b) {
				t.Fatalf("buffer %d has been written through another", i)
			}
			*b = (*b)[:1]
			p.Put(b)
		}
	}
}
