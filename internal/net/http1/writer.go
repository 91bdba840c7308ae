package http1

import (
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
)

// writer gathers a socket's output, and holds a buffer only while something waits.
type writer struct {
	socket  *socket
	opts    *Options
	data    []byte
	pooled  *buffer
	written int64 // bytes that the socket has taken
	err     error // of the first write that failed

	spelling map[string]string // of the head that is being written, by canonical name
	lower    bool              // that head has all its names in lower case
	pieces   [3][]byte
	vector   net.Buffers
}

// open must precede an append to data.
func (w *writer) open() {
	if w.pooled == nil {
		w.pooled = buffers.Get().(*buffer)
		w.data = w.pooled[:0]
	}
}

// discard drops what waits.
func (w *writer) discard() {
	if w.pooled != nil {
		buffers.Put(w.pooled)
		w.data, w.pooled = nil, nil
	}
}

func (w *writer) flush() error {
	if len(w.data) > 0 {
		w.send(w.data)
	}
	w.discard()
	return w.err
}

// flushAllButLast leaves one byte waiting.
func (w *writer) flushAllButLast() error {
	if n := len(w.data) - 1; n > 0 {
		w.send(w.data[:n])
		w.data = append(w.pooled[:0], w.data[n])
	}
	return w.err
}

func (w *writer) send(p []byte) {
	if w.err == nil {
		var n int
		n, w.err = w.socket.direct.Write(p)
		w.written += int64(n)
		w.socket.count(0, n)
	}
}

// taken drops the first n bytes of what waits, which somebody else has sent.
func (w *writer) taken(n int) {
	w.written += int64(n)
	w.socket.count(0, n)
	w.data = w.data[n:]
	if len(w.data) == 0 {
		w.discard()
	}
}

func (w *writer) text(s string) { w.data = append(w.data, s...) }

// write adds p and a short suffix. If they do not fit the buffer, it sends them.
func (w *writer) write(p, suffix []byte) error {
	w.open()
	if len(w.data)+len(p)+len(suffix) > bufferSize {
		if w.socket.plain {
			return w.sendVector(p, suffix)
		}
		p = w.sendRecords(p)
	}
	w.data = append(append(w.data, p...), suffix...)
	return w.err
}

// sendVector sends what waits and its arguments in one call, without copying.
func (w *writer) sendVector(p, suffix []byte) error {
	if w.err == nil {
		w.pieces = [...][]byte{w.data, p, suffix}
		w.vector = w.pieces[:]
		var n int64
		n, w.err = w.vector.WriteTo(w.socket.Conn)
		w.written += n
		w.socket.count(0, int(n))
		w.pieces = [3][]byte{}
	}
	w.discard()
	return w.err
}

// sendRecords sends what waits, and p, in pieces that fill TLS records. It returns the rest of p.
func (w *writer) sendRecords(p []byte) []byte {
	if len(w.data) > 0 {
		n := min(max(bufferSize-len(w.data), 0), len(p))
		w.send(append(w.data, p[:n]...))
		w.data, p = w.pooled[:0], p[n:]
	}
	whole := len(p) - len(p)%bufferSize
	if whole > 0 {
		w.send(p[:whole])
	}
	return p[whole:]
}

var crlf = []byte("\r\n")

// body writes a part of a body of which left bytes remain after it, or that is chunked or untilClose. The end of a
// body of known length stays in the buffer, so that it can still be withheld.
func (w *writer) body(p []byte, left int64) error {
	switch {
	case len(p) == 0:
		return w.err
	case left == chunked:
		w.open()
		w.data = append(strconv.AppendInt(w.data, int64(len(p)), 16), crlf...)
		return w.write(p, crlf)
	case left == 0:
		err := w.write(p[:len(p)-1], nil)
		w.open()
		w.data = append(w.data, p[len(p)-1])
		return err
	}
	return w.write(p, nil)
}

// lastChunk ends a chunked body.
func (w *writer) lastChunk(trailer http.Header) {
	w.open()
	w.text("0\r\n")
	if w.opts.Trailers {
		var order httpio.Order
		order.Read(trailer)
		for i := range order.Len() {
			e := order.At(i)
			if name, ok := httpio.CanonicalName(e.Name); ok && httpio.AllowedInTrailer(name) {
				w.fields(e)
			}
		}
	}
	w.text("\r\n")
}

// beginHead prepares for the fields of h.
func (w *writer) beginHead(h *httpio.Order) {
	w.open()
	w.spelling = nil
	if names := h.Note(httpio.SpellingKey); names != nil {
		w.spelling = make(map[string]string, len(names))
		for _, name := range names {
			if canonical, ok := httpio.CanonicalName(name); ok && w.spelling[canonical] == "" {
				w.spelling[canonical] = name
			}
		}
	}
	w.lower = w.spelling == nil && !w.opts.ProperCase
}

func (w *writer) statusLine(minor, status int, reason string) {
	w.text(protoName(minor))
	w.data = append(strconv.AppendInt(append(w.data, ' '), int64(status), 10), ' ')
	w.text(reason)
	w.text("\r\n")
}

func (w *writer) endHead() {
	w.spelling = nil
	w.text("\r\n")
}

// name writes a valid name in the configured case, and the colon.
func (w *writer) name(name string) {
	if w.spelling != nil {
		if spelt := w.spelling[http.CanonicalHeaderKey(name)]; spelt != "" {
			w.data = append(append(w.data, spelt...), ": "...)
			return
		}
	}
	if lower, ok := httpio.CommonLower(name); ok && !w.opts.ProperCase {
		w.data = append(append(w.data, lower...), ": "...)
		return
	}
	start := len(w.data)
	w.data = append(append(w.data, name...), ": "...)
	written := w.data[start : start+len(name)]
	for i, c := range written {
		if 'A' <= c && c <= 'Z' {
			written[i] = c | 0x20
		}
	}
	if w.opts.ProperCase {
		capitalize(written)
	}
}

// capitalize raises each letter that starts a word.
func capitalize(lower []byte) {
	inWord := false
	for i, c := range lower {
		letter := 'a' <= c && c <= 'z'
		if letter && !inWord {
			lower[i] = c &^ 0x20
		}
		inWord = letter || isDigit(c)
	}
}

// field writes a line of valid parts.
func (w *writer) field(name, value string) {
	w.name(name)
	w.data = append(append(w.data, value...), '\r', '\n')
}

func (w *writer) lengthField(n int64) {
	w.name("Content-Length")
	w.data = append(strconv.AppendInt(w.data, n, 10), '\r', '\n')
}

// ordinary writes an entry if it needs no judging, and reports whether it has.
func (w *writer) ordinary(e *httpio.Entry) bool { return w.lower && e.AppendOrdinary(&w.data) }

// fields writes those values of a valid name that are valid, and reports whether all are.
func (w *writer) fields(e *httpio.Entry) bool {
	all := true
	for _, value := range e.Values {
		if httpio.ValidValue(value) {
			w.field(e.Name, value)
		} else {
			all = false
		}
	}
	return all
}

func isNote(name string) bool { return strings.HasPrefix(name, ":") }

func hasTokenIn(values []string, lower string) bool {
	for _, list := range values {
		if hasToken(list, lower) {
			return true
		}
	}
	return false
}
