package grpcweb

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/transform"
)

const (
	trailerFlag = 0x80
	prefixSize  = 5 // of a frame: its flags, and its length
)

var (
	badText = &filter.Reply{Status: http.StatusBadRequest, Body: "Bad gRPC-web request, invalid base64 data.", Details: "grpc_base_64_decode_failed"}
	badSize = &filter.Reply{Status: http.StatusBadRequest, Body: badText.Body, Details: "grpc_base_64_decode_failed_bad_size"}
)

// appendTrailers ends a body with the frame in which gRPC-Web carries trailers.
func appendTrailers(take func() http.Header) transform.Step {
	return func(out *bytes.Buffer, piece []byte, last bool) error {
		out.Write(piece)
		if !last {
			return nil
		}
		var block []byte
		trailer := take()
		for _, name := range slices.Sorted(maps.Keys(trailer)) {
			for _, value := range trailer[name] {
				block = append(block, strings.ToLower(name)+":"+value+"\r\n"...)
			}
		}
		if len(block) > 0 {
			out.Write(binary.BigEndian.AppendUint32([]byte{trailerFlag}, uint32(len(block))))
			out.Write(block)
		}
		return nil
	}
}

// textDecoder reads base64 that may have padding in the middle, as a client that encodes each message leaves it.
type textDecoder struct{ rest []byte }

func (d *textDecoder) step(out *bytes.Buffer, piece []byte, last bool) error {
	if bytes.ContainsAny(piece, "\r\n") { // which package base64 would skip
		return badText
	}
	text := append(d.rest, piece...)
	for len(text) >= 4 {
		run := len(text) &^ 3
		if padding := bytes.IndexByte(text[:run], '='); padding >= 0 {
			run = padding&^3 + 4
		}
		decoded, err := base64.StdEncoding.AppendDecode(out.AvailableBuffer(), text[:run])
		if err != nil {
			return badText
		}
		out.Write(decoded)
		text = text[run:]
	}
	d.rest = append(d.rest[:0], text...)
	if last && len(d.rest) > 0 {
		return badSize
	}
	return nil
}

// textEncoder pads at the end of each frame, so that a client can read a message as soon as it is whole.
type textEncoder struct {
	frame  io.WriteCloser // nil between frames
	prefix []byte
	left   int64 // of the frame's payload
}

func (e *textEncoder) step(out *bytes.Buffer, piece []byte, last bool) error {
	for len(piece) > 0 {
		if e.frame == nil {
			e.frame, e.prefix = base64.NewEncoder(base64.StdEncoding, out), e.prefix[:0]
		}
		n := e.advance(piece)
		if _, err := e.frame.Write(piece[:n]); err != nil {
			return err
		}
		piece = piece[n:]
		if len(e.prefix) == prefixSize && e.left == 0 {
			e.frame.Close()
			e.frame = nil
		}
	}
	if last && e.frame != nil {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// advance takes the bytes that belong to the frame's prefix, or else to its payload, and counts them.
func (e *textEncoder) advance(piece []byte) int {
	if len(e.prefix) == prefixSize {
		n := min(int64(len(piece)), e.left)
		e.left -= n
		return int(n)
	}
	n := min(len(piece), prefixSize-len(e.prefix))
	e.prefix = append(e.prefix, piece[:n]...)
	if len(e.prefix) == prefixSize {
		e.left = int64(binary.BigEndian.Uint32(e.prefix[1:]))
	}
	return n
}
