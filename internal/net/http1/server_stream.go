package http1

import (
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

var (
	errBadStatus  = errors.New("the status does not suit this kind of response")
	errOutOfOrder = errors.New("the response's head is missing, or has been written already")
	errBodyLength = errors.New("the body's length differs from Content-Length")
)

// phase is how far a response has come.
type phase uint8

const (
	beforeHead phase = iota
	inBody
	afterEnd
)

// serverStream implements [httpio.ServerStream].
type serverStream struct {
	conn              *ServerConn
	request           httpio.ServerRequest
	body              *requestBody // nil if there is none
	room              httpio.Room  // of the request's header
	began             time.Time
	minor             int // of the response's version
	isHead, isConnect bool

	// The sender's.
	phase    phase
	left     int64 // of the response's body, or chunked or untilClose
	bodiless bool
	recycled bool

	failed atomic.Bool // failure is set

	// Guarded by the connection's lock.
	watcher   httpio.Watcher
	failure   error           // why the stream was aborted, or ErrStreamClosed if it was reset
	refusal   *httpio.Refusal // of the head or the body
	last      bool            // the connection carries no other request
	unframed  bool            // a close would pass for the response's end
	tunnelled bool
	sent      bool // the whole response is in the socket
}

func (s *serverStream) Request() *httpio.ServerRequest { return &s.request }

func (s *serverStream) Watch(w httpio.Watcher) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.watcher = w
	if s.failure == httpio.ErrClientGone { //nolint:errorlint // it is never wrapped
		w.Aborted(s.failure)
	}
}

func (s *serverStream) abortLocked(cause error) {
	if s.breakLocked(cause) && s.watcher != nil {
		s.watcher.Aborted(cause)
	}
}

// breakLocked fails the stream, and reports whether that was in time.
func (s *serverStream) breakLocked(cause error) bool {
	if s.failure != nil || s.sent || s.conn.stream != s {
		return false
	}
	s.failure = cause
	s.failed.Store(true)
	if s.unframed {
		s.conn.socket.reset()
	} else {
		s.conn.socket.cut()
	}
	return true
}

func (s *serverStream) Reset() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.breakLocked(httpio.ErrStreamClosed)
}

// fail resets the stream for the handler's fault.
func (s *serverStream) fail(err error) error {
	s.Reset()
	return err
}

// outcome turns the result of a write into the stream's. With end, a success completes the response.
func (s *serverStream) outcome(err error, end bool) error {
	if err == nil && !end && !s.failed.Load() {
		return nil
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if err != nil {
		s.abortLocked(httpio.ErrClientGone)
	}
	s.sent = s.sent || end && s.failure == nil
	return s.failure
}

func (s *serverStream) WriteInterim(status int, h http.Header) error {
	switch {
	case s.phase != beforeHead:
		return errOutOfOrder
	case status/100 != 1 || status == http.StatusSwitchingProtocols:
		return errBadStatus
	case s.minor == 0:
		return nil
	}
	return s.sendBareHead(status, h, false)
}

// sendBareHead sends a head that frames no body, with Connection only if it is told to.
func (s *serverStream) sendBareHead(status int, h http.Header, connection bool) error {
	var order httpio.Order
	order.Read(h)
	s.writeFields(status, &order, false, connection)
	s.conn.out.endHead()
	return s.Flush()
}

// writeFields writes the status line and the fields of h, with Content-Length and Connection only if it is told to.
func (s *serverStream) writeFields(status int, h *httpio.Order, length, connection bool) {
	w := &s.conn.out
	w.beginHead(h)
	if reason := h.Note(httpio.ReasonKey); len(reason) == 1 && httpio.ValidValue(reason[0]) {
		w.statusLine(s.minor, status, reason[0])
	} else if status == http.StatusOK && s.minor == 1 {
		w.text("HTTP/1.1 200 OK\r\n")
	} else {
		w.statusLine(s.minor, status, http.StatusText(status))
	}
	for i := range h.Len() {
		e := h.At(i)
		if w.ordinary(e) {
			continue
		}
		switch name, ok := httpio.CanonicalName(e.Name); {
		case !ok || name == "Transfer-Encoding":
		case name == "Content-Length" && (!length || e.Name != name):
		case name == "Connection" && !connection:
		default:
			w.fields(e)
		}
	}
}

func (s *serverStream) WriteHead(status int, h http.Header, end bool) error {
	switch {
	case s.phase != beforeHead:
		return errOutOfOrder
	case status < http.StatusOK || status > 999 || s.isConnect && status < http.StatusMultipleChoices:
		return s.fail(errBadStatus)
	}
	var order httpio.Order
	order.Read(h)
	length, sized := httpio.ContentLength(order.Get("Content-Length"))
	sized = sized && status != http.StatusNoContent
	s.phase, s.bodiless = inBody, s.isHead || status == http.StatusNoContent || status == http.StatusNotModified
	switch {
	case s.bodiless:
	case sized:
		s.left = length
	case end:
	case s.minor == 0 || s.request.ProtoMinor == 0:
		s.left = untilClose
	default:
		s.left = chunked
	}
	last := s.decideLast(hasTokenIn(order.Get("Connection"), "close"))

	w := &s.conn.out
	s.writeFields(status, &order, sized, !last && s.minor > 0)
	if s.left == chunked {
		w.field("Transfer-Encoding", "chunked")
	} else if end && !sized && !s.bodiless {
		w.lengthField(0)
	}
	if last {
		w.field("Connection", "close")
	} else if s.minor == 0 {
		w.field("Connection", "keep-alive")
	}
	w.endHead()
	if end {
		return s.End(nil)
	}
	return s.outcome(nil, false)
}

// decideLast settles whether the connection ends with this response. What is left of an unread body must never be
// taken for the next request.
func (s *serverStream) decideLast(asked bool) bool {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	s.unframed = s.left == untilClose
	s.last = s.last || asked || c.draining || s.unframed || s.body != nil && !s.body.complete.Load()
	return s.last
}

func (s *serverStream) Write(p []byte) (int, error) {
	switch {
	case s.phase != inBody:
		return 0, errOutOfOrder
	case s.bodiless:
		return len(p), nil
	case s.left >= 0 && int64(len(p)) > s.left:
		return 0, s.fail(errBodyLength)
	case s.left >= 0:
		s.left -= int64(len(p))
	}
	if err := s.outcome(s.conn.out.body(p, s.left), false); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Flush keeps back the last byte of a response of known length, which may still fail before End.
func (s *serverStream) Flush() error {
	if s.phase == inBody && s.left == 0 && !s.bodiless {
		return s.outcome(s.conn.out.flushAllButLast(), false)
	}
	return s.outcome(s.conn.out.flush(), false)
}

func (s *serverStream) End(trailer http.Header) error {
	switch {
	case s.phase != inBody:
		return errOutOfOrder
	case s.left > 0:
		return s.fail(errBodyLength)
	case s.left == chunked:
		s.conn.out.lastChunk(trailer)
	}
	s.phase = afterEnd
	return s.outcome(s.conn.out.flush(), true)
}

func (s *serverStream) Tunnel(status int, h http.Header) (httpio.Tunnel, error) {
	switch {
	case s.phase != beforeHead:
		return nil, errOutOfOrder
	case s.isConnect && status/100 != 2 || !s.isConnect && status != http.StatusSwitchingProtocols || s.body != nil:
		return nil, s.fail(errBadStatus)
	}
	s.phase = afterEnd
	t := s.takeOver()
	if err := s.sendBareHead(status, h, !s.isConnect); err != nil {
		return nil, err
	}
	return t, nil
}

// finish ends the stream once its handler has returned, and reports whether another may follow. The error is Serve's.
func (s *serverStream) finish() (reusable bool, err error) {
	c := s.conn
	if s.body != nil {
		_ = s.body.Close()
	}
	c.out.discard()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.breakLocked(httpio.ErrStreamClosed)
	c.stream, s.watcher = nil, nil
	switch {
	case s.refusal != nil && s.refusal.Status != http.StatusRequestTimeout:
		return false, s.refusal
	case s.failure == httpio.ErrClientGone: //nolint:errorlint // it is never wrapped
		return false, s.failure
	}
	return s.sent && !s.last, nil
}
