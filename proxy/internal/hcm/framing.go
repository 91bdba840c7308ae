package hcm

import (
	"bytes"
	"sync/atomic"
)

const (
	lengthField   = "content-length:"
	encodingField = "transfer-encoding:"
)

// framingWatch notices a request that has both Content-Length and Transfer-Encoding. A proxy in front may have framed it
// by the other one, and net/http drops the length without a trace.
//
// It knows lines and not messages, so it cannot be made to lose its place. The price is that a body which quotes such
// a head sets it off as well.
type framingWatch struct {
	ambiguous atomic.Bool
	encoded   atomic.Bool // Transfer-Encoding has been seen, which net/http also drops from an HTTP/1.0 request

	start            [len(encodingField)]byte // of the current line
	n                int
	length, encoding bool // seen since the last empty line
}

func (w *framingWatch) scan(data []byte) {
	for len(data) > 0 {
		piece, rest, complete := bytes.Cut(data, []byte{'\n'})
		w.n += copy(w.start[w.n:], piece)
		if !complete {
			return
		}
		switch line := w.start[:w.n]; {
		case len(line) == 0 || string(line) == "\r":
			w.length, w.encoding = false, false
		case startsWith(line, lengthField):
			w.length = true
		case startsWith(line, encodingField):
			w.encoding = true
			w.encoded.Store(true)
		}
		if w.length && w.encoding {
			w.ambiguous.Store(true)
		}
		w.n, data = 0, rest
	}
}

func startsWith(line []byte, field string) bool {
	return len(line) >= len(field) && line[len(field)-1] == ':' && bytes.EqualFold(line[:len(field)], []byte(field))
}
