package http1

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
)

// maxChunkLine bounds a chunk's size with its extensions.
const maxChunkLine = 4 << 10

// step is what follows the bytes that a decoder has left.
type step uint8

const (
	stepEnd step = iota
	stepChunkLine
	stepChunkEnd
	stepTrailers
)

// decoder takes the framing off a body.
type decoder struct {
	in       *reader
	parser   *parser
	left     int64 // of the body, or of its current chunk
	next     step
	unframed bool        // the end of the connection ends the body
	readable bool        // the socket is known to have bytes
	trailer  http.Header // set with the end, if there are trailers and they are enabled
	end      error       // io.EOF, io.ErrUnexpectedEOF, a refusal or the socket's error
}

func newDecoder(in *reader, p *parser, length int64) decoder {
	switch length {
	case chunked:
		return decoder{in: in, parser: p, next: stepChunkLine}
	case untilClose:
		return decoder{in: in, left: math.MaxInt64, unframed: true}
	}
	return decoder{in: in, left: length}
}

// advance passes the framing that has arrived, up to the next bytes of the body or its end.
func (d *decoder) advance() {
	for progress := true; progress && d.left == 0 && d.end == nil; {
		switch d.next {
		case stepEnd:
			d.end = io.EOF
		case stepChunkLine:
			progress = d.chunkLine()
		case stepChunkEnd:
			progress = d.chunkEnd()
		case stepTrailers:
			progress = d.trailers()
		}
	}
}

func (d *decoder) chunkLine() bool {
	data := d.in.data
	end := bytes.IndexByte(data[:min(len(data), maxChunkLine)], '\n')
	if end < 0 && len(data) < maxChunkLine {
		return false
	}
	size, ok := parseChunkLine(data[:end+1])
	if !ok {
		d.end = errChunk
		return false
	}
	d.in.consume(end + 1)
	d.left, d.next = size, stepChunkEnd
	if size == 0 {
		d.next = stepTrailers
	}
	return true
}

func parseChunkLine(line []byte) (size int64, ok bool) {
	line, ok = bytes.CutSuffix(line, []byte("\r\n"))
	digits := 0
	for digits < len(line) && (isDigit(line[digits]) || 'a' <= line[digits]|0x20 && line[digits]|0x20 <= 'f') {
		digits++
	}
	n, err := strconv.ParseUint(string(line[:digits]), 16, 63)
	return int64(n), ok && err == nil && (digits == len(line) || validExtensions(string(line[digits:])))
}

// validExtensions checks what follows a chunk's size. Extensions are then dropped. Space may end the line, since some
// servers pad it.
func validExtensions(s string) bool {
	if !httpio.ValidValue(s) {
		return false
	}
	for s = trimSpace(s); s != ""; {
		var ok bool
		if s[0] != ';' {
			return false
		}
		s, ok = skipToken(s[1:])
		if ok && strings.HasPrefix(s, "=") {
			s, ok = skipValue(trimSpace(s[1:]))
		}
		if !ok {
			return false
		}
	}
	return true
}

func skipToken(s string) (rest string, ok bool) {
	s = trimSpace(s)
	end := strings.IndexAny(s, "=; \t")
	if end < 0 {
		end = len(s)
	}
	return trimSpace(s[end:]), httpio.ValidName(s[:end])
}

func skipValue(s string) (rest string, ok bool) {
	if !strings.HasPrefix(s, `"`) {
		return skipToken(s)
	}
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return trimSpace(s[i+1:]), true
		}
	}
	return "", false
}

func (d *decoder) chunkEnd() bool {
	data := d.in.data
	switch {
	case len(data) > 0 && data[0] != '\r' || len(data) > 1 && data[1] != '\n':
		d.end = errChunk
	case len(data) > 1:
		d.in.consume(2)
		d.next = stepChunkLine
		return true
	}
	return false
}

func (d *decoder) trailers() bool {
	n := d.in.blockLength()
	switch {
	case n > d.parser.maxBlock() || n == 0 && len(d.in.data) > d.parser.maxBlock():
		d.end = errTooLarge
	case n == 0:
	case n == 2:
		d.in.consume(n)
		d.end = io.EOF
	default:
		d.end = d.parseTrailers(d.in.take(n))
	}
	return false
}

func (d *decoder) parseTrailers(block string) error {
	if strings.Count(block, "\n") != strings.Count(block, "\r\n") {
		return errChunk
	}
	fields, refusal := d.parser.parseFields(new(framing), block, nil, 0, false)
	if refusal != nil {
		return refusal
	}
	if d.parser.opts.Trailers {
		d.trailer = httpio.NewHeader(fields, 0)
		for name := range d.trailer {
			if !httpio.AllowedInTrailer(name) {
				delete(d.trailer, name)
			}
		}
	}
	return io.EOF
}

// fail takes the socket's error, if there is one.
func (d *decoder) fail(err error) {
	if err == io.EOF && !d.unframed { //nolint:errorlint // readers return io.EOF itself
		err = io.ErrUnexpectedEOF
	}
	d.end = err
}

func (d *decoder) ready() bool {
	d.advance()
	return d.end != nil || d.left > 0 && (len(d.in.data) > 0 || d.readable)
}

// bulk reports whether so much is to come that it should pass the buffer.
func (d *decoder) bulk() bool { return d.left >= bufferSize }

func (d *decoder) wait() {
	for !d.ready() {
		if d.bulk() && d.in.socket.plain {
			d.fail(d.in.await())
			d.readable = len(d.in.data) == 0
		} else {
			d.fail(d.in.fill())
		}
	}
}

// read waits only for the first byte.
func (d *decoder) read(p []byte) (n int, err error) {
	for d.advance(); d.end == nil && n < len(p); d.advance() {
		switch buffered := d.left > 0 && len(d.in.data) > 0; {
		case !buffered && n > 0:
			return n, nil
		case buffered || d.bulk() && len(p) >= smallSize:
			got, err := d.in.Read(p[n : n+int(min(int64(len(p)-n), d.left))])
			n += got
			d.left -= int64(got)
			d.fail(err)
		default:
			d.fail(d.in.fill())
		}
		d.readable = false
	}
	return n, d.end
}
