package xdswire

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// pieceReader is a reader of the pieces that align gives.
type pieceReader struct {
	reader
	pieces [][]byte
}

func (r *pieceReader) next() bool {
	for len(r.rest) == 0 && len(r.pieces) > 0 {
		r.rest, r.pieces = r.pieces[0], r.pieces[1:]
	}
	return r.reader.next()
}

// align regroups the chunks in which a message arrived into pieces that each hold whole fields. Only a field that crosses
// the end of a chunk is copied. From a malformed field on, the rest is one piece. It changes the list, but no bytes.
//
// It counts the resources on its way, since another walk through a large response would miss the cache at each of them.
func align(chunks [][]byte) (pieces [][]byte, resources int) {
	left := 0
	for _, c := range chunks {
		left += len(c)
	}
	for left > 0 {
		piece, count := wholeFields(chunks[0])
		if len(piece) == 0 && len(chunks[0]) > 0 {
			piece = gather(chunks, firstFieldSize(chunks, left))
			_, count = wholeFields(piece)
		}
		pieces, left, resources = append(pieces, piece), left-len(piece), resources+count
		n := len(piece)
		for len(chunks) > 1 && n >= len(chunks[0]) {
			n, chunks = n-len(chunks[0]), chunks[1:]
		}
		chunks[0] = chunks[0][n:]
	}
	return pieces, resources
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

// gather copies the first n bytes.
func gather(chunks [][]byte, n int) []byte {
	piece := make([]byte, 0, n)
	for ; len(piece) < n; chunks = chunks[1:] {
		piece = append(piece, chunks[0][:min(len(chunks[0]), n-len(piece))]...)
	}
	return piece
}
