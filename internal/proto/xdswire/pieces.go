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

// pieceReader is a reader of the pieces that align gives.
type pieceReader struct {
	reader
	piece  piece // the current one
	pieces []piece
}

func (r *pieceReader) next() bool {
	for len(r.rest) == 0 && len(r.pieces) > 0 {
		r.piece, r.pieces = r.pieces[0], r.pieces[1:]
		r.rest = r.piece.bytes
	}
	return r.reader.next()
}

// align regroups the chunks in which a message arrived into pieces that each hold whole fields. Only a field that crosses
// the end of a chunk is copied. From a malformed field on, the rest is one piece. It changes the list, but no bytes.
//
// It counts the resources on its way, since another walk through a large response would miss the cache at each of them.
func align(chunks [][]byte) (pieces []piece, resources int) {
	left := 0
	for _, c := range chunks {
		left += len(c)
	}
	for left > 0 {
		fields, count := wholeFields(chunks[0])
		crosses := len(fields) == 0 && len(chunks[0]) > 0
		if crosses {
			fields = gather(chunks, firstFieldSize(chunks, left))
			_, count = wholeFields(fields)
		}
		pieces, left, resources = append(pieces, piece{fields, crosses}), left-len(fields), resources+count
		n := len(fields)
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
