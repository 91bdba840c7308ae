package middleware

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

// maxHeld is how much of a body waits for the handler to return, so that a short one gets a Content-Length.
const maxHeld = 4 << 10

var errAborted = &filter.Reply{Status: http.StatusInternalServerError, Details: "filter_reset", Flag: stream.LocalReset}

// writer is a ResponseWriter whose response another goroutine reads.
type writer struct {
	head      chan *http.Response // gets one value; nil if the handler failed first
	committed chan struct{}       // closed along with that
	body      pipeBody

	// The handler owns the rest.
	method  string
	header  http.Header
	pending *http.Response // from WriteHeader until it is committed
	status  int
	held    []byte
	out     *io.PipeWriter
	done    bool // the head has been committed, or is for a hijacker to write

	guessesType bool // as net/http's server does; a host's response that passes through middleware stays as it is
}

// pipeBody is what the handler writes. At its end it gives a response the trailers.
type pipeBody struct {
	*io.PipeReader
	held    bytes.Reader // comes first
	trailer http.Header  // set before the pipe is closed
	of      *http.Response
}

func (b *pipeBody) Read(p []byte) (int, error) {
	if b.held.Len() > 0 {
		return b.held.Read(p)
	}
	n, err := b.PipeReader.Read(p)
	if err == io.EOF { //nolint:errorlint // only the bare one ends a body
		b.of.Trailer = b.trailer
	}
	return n, err
}

func newWriter(method string) writer {
	in, out := io.Pipe()
	return writer{head: make(chan *http.Response, 1), committed: make(chan struct{}), body: pipeBody{PipeReader: in}, method: method, header: http.Header{}, out: out}
}

// trailerTo names the response whose body is read.
func (w *writer) trailerTo(resp *http.Response) { w.body.of = resp }

// Header returns the response's headers, and after WriteHeader its trailers.
func (w *writer) Header() http.Header { return w.header }

// WriteHeader drops interim responses. A head that announces a length, or a switch of protocols, goes out at once, unless
// its type is still to be guessed.
func (w *writer) WriteHeader(status int) {
	if w.status != 0 || w.done || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	w.status = status
	w.pending = &http.Response{StatusCode: status, Header: w.header.Clone(), ContentLength: -1, Body: &w.body}
	for name := range w.pending.Header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			delete(w.pending.Header, name)
		}
	}
	if length, ok := httpio.ContentLength(w.header["Content-Length"]); ok {
		w.pending.ContentLength = length
	}
	if !w.bodyAllowed() {
		w.pending.Body = http.NoBody
	}
	if w.pending.ContentLength > 0 && !w.needsType() || status == http.StatusSwitchingProtocols {
		w.commit()
	}
}

func (w *writer) bodyAllowed() bool {
	return w.method != http.MethodHead && w.status >= http.StatusOK && w.status != http.StatusNoContent && w.status != http.StatusNotModified
}

func (w *writer) needsType() bool {
	if !w.guessesType || w.done || !w.bodyAllowed() {
		return false
	}
	_, typed := w.pending.Header["Content-Type"]
	return !typed && w.pending.Header.Get("Content-Encoding") == ""
}

// commitBefore is commit for a body that goes on, after what is held, with next.
func (w *writer) commitBefore(next []byte) {
	const sniffed = 512
	if w.needsType() && len(w.held)+len(next) > 0 {
		w.pending.Header.Set("Content-Type", http.DetectContentType(append(w.held, next[:min(len(next), sniffed)]...)))
	}
	w.commit()
}

func (w *writer) commit() {
	if !w.done {
		w.done = true
		w.body.held.Reset(w.held)
		w.send(w.pending)
	}
}

func (w *writer) send(resp *http.Response) {
	w.head <- resp
	close(w.committed)
}

// Write sends a part of the body.
func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.status == 0:
		return 0, http.ErrHijacked
	case w.method == http.MethodHead || len(p) == 0:
		return len(p), nil
	case !w.bodyAllowed():
		return 0, http.ErrBodyNotAllowed
	case !w.done && w.pending.ContentLength <= 0 && len(w.held)+len(p) <= maxHeld:
		w.held = append(w.held, p...)
		return len(p), nil
	}
	w.commitBefore(p)
	return w.out.Write(p)
}

// Flush sends what has been written.
func (w *writer) Flush() {
	w.WriteHeader(http.StatusOK)
	w.commitBefore(nil)
}

// finish ends the response of a handler that has returned.
func (w *writer) finish() {
	w.WriteHeader(http.StatusOK)
	trailer := http.Header{}
	for _, list := range w.header["Trailer"] {
		for name := range strings.SplitSeq(list, ",") {
			if name := http.CanonicalHeaderKey(strings.TrimSpace(name)); w.header[name] != nil {
				trailer[name] = w.header[name]
			}
		}
	}
	for key, values := range w.header {
		if name, ok := strings.CutPrefix(key, http.TrailerPrefix); ok {
			trailer[http.CanonicalHeaderKey(name)] = values
		}
	}
	switch {
	case len(trailer) > 0:
		w.body.trailer = trailer
	case w.done || !w.bodyAllowed() || w.pending.ContentLength > 0:
	case len(w.held) == 0:
		w.pending.ContentLength, w.pending.Body = 0, http.NoBody
	default:
		w.pending.ContentLength = int64(len(w.held))
		w.pending.Header.Set("Content-Length", strconv.Itoa(len(w.held)))
	}
	w.commitBefore(nil)
	w.out.Close()
}

// abort ends the response of a handler that has panicked.
func (w *writer) abort() {
	w.pending = nil
	w.commit()
	w.out.CloseWithError(errAborted)
}

// Hijack gives the handler a connection on which to write a response in HTTP/1.1. If that switches protocols, the
// connection becomes a tunnel to the client.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.done {
		return nil, nil, http.ErrHijacked
	}
	own, given := net.Pipe()
	w.done = true
	if w.pending != nil { // net/http would have sent it
		w.pending.Body = own
		w.send(w.pending)
	} else {
		go w.readHijacked(own)
	}
	w.status = 0
	return given, bufio.NewReadWriter(bufio.NewReader(given), bufio.NewWriter(given)), nil
}

// hijackedBody is the exchange's end of a hijacked connection.
type hijackedBody struct {
	io.Reader
	io.WriteCloser
}

func (w *writer) readHijacked(conn net.Conn) {
	in := bufio.NewReader(conn)
	resp, err := http.ReadResponse(in, &http.Request{Method: w.method})
	switch {
	case err != nil:
		conn.Close()
	case resp.StatusCode == http.StatusSwitchingProtocols || w.method == http.MethodConnect && resp.StatusCode/100 == 2:
		resp.Body = hijackedBody{in, conn}
	default:
		resp.Body = hijackedBody{resp.Body, conn}
	}
	w.send(resp)
}
