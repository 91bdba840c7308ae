package xdswire

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// piece is whole fields of a message.
type piece struct {
	bytes  []byte
	copied bool // it is no part of a chunk
}

// pieceReader is a reader of the chunks in which a message arrived. It changes their list, but no bytes.
type pieceReader struct {
	reader
	piece  piece   // the current one
	pieces []piece // from align
	taken  int     // of pieces
	chunks [][]byte
	left   int // bytes in chunks
}

// next reads a field of the pieces that align has made.
func (r *pieceReader) next() bool {
	for len(r.rest) == 0 && r.taken < len(r.pieces) {
		r.piece = r.pieces[r.taken]
		r.rest = r.piece.bytes
		r.taken++
	}
	return r.reader.next()
}

const (
	// batchSize is how much of a response is still in the processor's caches when it is walked for the second time.
	batchSize = 128 << 10
	// smallResource is a size in bytes below which a resource's entry takes about as much memory as the resource.
	smallResource = 256
)

// align regroups the next chunks into pieces that each hold whole fields, and counts their resources. Only a field that crosses
// the end of a chunk is copied. From a malformed field on, the rest is one piece.
//
// It stops after a batch, unless the resources are small: too many of those must be refused before memory is spent on them.
func (r *pieceReader) align() (resources int) {
	r.pieces, r.taken = r.pieces[:0], 0
	for size := 0; r.left > 0 && size < max(batchSize, resources*smallResource); {
		fields, count := wholeFields(r.chunks[0])
		crosses := len(fields) == 0 && len(r.chunks[0]) > 0
		if crosses {
			fields = gather(r.chunks, firstFieldSize(r.chunks, r.left))
			_, count = wholeFields(fields)
		}
		r.pieces = append(r.pieces, piece{fields, crosses})
		r.skip(len(fields))
		size, resources = size+len(fields), resources+count
	}
	return resources
}

func (r *pieceReader) skip(n int) {
	r.left -= n
	for len(r.chunks) > 1 && n >= len(r.chunks[0]) {
		n, r.chunks = n-len(r.chunks[0]), r.chunks[1:]
	}
	r.chunks[0] = r.chunks[0][n:]
}

// wholeFields returns the fields with which a chunk begins, and how many of them are resources.
func wholeFields(chunk []byte) (fields []byte, resources int) {
	n := 0
	for r := (reader{rest: chunk}); r.next(); n = len(chunk) - len(r.rest) {
		if r.tag == 2<<3|text {
			resources++
		}
	}
	return chunk[:n], resources
}

// firstFieldSize gives all that is left, unless the field is length-delimited and fits.
func firstFieldSize(chunks [][]byte, left int) int {
	head := gather(chunks, min(left, 2*binary.MaxVarintLen64))
	_, typ, tagSize := protowire.ConsumeTag(head)
	if tagSize < 0 || typ != protowire.BytesType {
		return left
	}
	length, lengthSize := protowire.ConsumeVarint(head[tagSize:])
	if lengthSize < 0 || length > uint64(left-tagSize-lengthSize) {
		return left
	}
	return tagSize + lengthSize + int(length)
}

// gather copies the first n bytes. To join them spares clearing the memory first.
func gather(chunks [][]byte, n int) []byte {
	var room [4][]byte
	parts := room[:0]
	for ; n > 0; chunks = chunks[1:] {
		part := chunks[0][:min(len(chunks[0]), n)]
		parts, n = append(parts, part), n-len(part)
	}
	return bytes.Join(parts, nil)
}
