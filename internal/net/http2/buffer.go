package http2

import "sync"

// chunkSizes are the sizes that a buffer is made of.
var chunkSizes = [...]int{512, 4 << 10, maxFrameLen}

var chunks [len(chunkSizes)]sync.Pool

type chunk struct {
	bytes []byte
	read  int
	class int
	next  *chunk
}

// buffer holds what a stream has received and nobody has read. Its memory follows those bytes, however they were framed.
type buffer struct {
	first, last *chunk
	len         int
}

func newChunk(size int) *chunk {
	class := 0
	for class < len(chunkSizes)-1 && chunkSizes[class] < size {
		class++
	}
	if c, ok := chunks[class].Get().(*chunk); ok {
		return c
	}
	return &chunk{bytes: make([]byte, 0, chunkSizes[class]), class: class}
}

func (b *buffer) write(p []byte) {
	b.len += len(p)
	for len(p) > 0 {
		switch {
		case b.last == nil:
			b.first = newChunk(b.len)
			b.last = b.first
		case len(b.last.bytes) == cap(b.last.bytes):
			b.last.next = newChunk(b.len)
			b.last = b.last.next
		}
		n := min(len(p), cap(b.last.bytes)-len(b.last.bytes))
		b.last.bytes = append(b.last.bytes, p[:n]...)
		p = p[n:]
	}
}

func (b *buffer) read(p []byte) (n int) {
	for n < len(p) && b.first != nil {
		c := b.first
		copied := copy(p[n:], c.bytes[c.read:])
		n += copied
		c.read += copied
		if c.read == len(c.bytes) {
			b.dropFirst()
		}
	}
	b.len -= n
	return n
}

func (b *buffer) dropFirst() {
	c := b.first
	b.first = c.next
	if b.first == nil {
		b.last = nil
	}
	c.bytes, c.read, c.next = c.bytes[:0], 0, nil
	chunks[c.class].Put(c)
}

func (b *buffer) clear() {
	for b.first != nil {
		b.dropFirst()
	}
	b.len = 0
}
