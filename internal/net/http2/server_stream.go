package http2

import (
	"errors"
	"net/http"
	"slices"
	"time"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

var errOutOfOrder = errors.New("the parts of the response are out of order, or its status is invalid")

// serverStream implements [httpio.ServerStream].
type serverStream struct {
	stream
	request        httpio.ServerRequest // the handler's to change; what the codec needs of it follows
	opened         time.Time
	requestTrailer http.Header
	toHead         bool
	connect        bool // plain or extended
	upgrade        bool // extended CONNECT
	madeKey        bool // the codec has supplied Sec-WebSocket-Key

	next      *serverStream // in the workers' line
	credits   uint64        // the connection's, when it joined that
	watcher   httpio.Watcher
	abandoned error // what the watcher is told
	headSent  bool
	dropBody  bool
	connected bool // WriteHead has accepted a CONNECT, so only DATA may follow
}

// begin opens the stream. A request that is too large can be answered; one that is malformed is reset at once, and its
// handler only counts it.
func (s *serverStream) begin(c *conn, b *block, fault *violation) {
	s.open(c, s, b.id)
	s.headSeen = true
	if !s.connect {
		s.trailerTo = &s.requestTrailer
	}
	if s.requestTrailer != nil {
		s.receiveLeft = s.request.ContentLength
	}
	if b.end {
		s.endRemote()
	}
	if fault == nil {
		return
	}
	s.request.Refusal = &fault.Refusal
	if fault.code == h2.ErrCodeProtocol {
		s.rejectMessage(fault)
	}
}

func (s *serverStream) onAbort(cause error) error {
	if cause == httpio.ErrStreamClosed { //nolint:errorlint // this side's own doing
		return cause
	}
	if !s.headSent {
		s.c.countReset(s.opened)
	}
	err := serverError(cause)
	s.abandoned = err
	if s.watcher != nil {
		s.watcher.Aborted(err)
	}
	return err
}

// finish follows the handler's return.
func (s *serverStream) finish() {
	if s.localEnded {
		s.reset(h2.ErrCodeNo, httpio.ErrStreamClosed)
	}
	s.cut()
	s.watcher = nil
}

// cut resets the stream, if it is open, and ends the reads of its body.
func (s *serverStream) cut() {
	code := h2.ErrCodeInternal
	if s.connect && s.headSent {
		code = h2.ErrCodeConnect
	}
	s.reset(code, httpio.ErrStreamClosed)
	s.discard(httpio.ErrStreamClosed)
}

func (s *serverStream) Request() *httpio.ServerRequest { return &s.request }

func (s *serverStream) Watch(w httpio.Watcher) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.watcher = w
	if s.abandoned != nil && w != nil {
		w.Aborted(s.abandoned)
	}
}

func (s *serverStream) Reset() {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if !s.localEnded || s.connect {
		s.cut()
	}
}

// appendResponse translates a head, but for Content-Length. Only a request may have TE. It needs no lock.
func appendResponse(fields []hpack.HeaderField, status int, h http.Header) []hpack.HeaderField {
	fields, _ = appendFields(append(fields, statusField(status)), h, false)
	return slices.DeleteFunc(fields, func(f hpack.HeaderField) bool { return f.Name == "te" })
}

// sendHead queues an interim or a final head.
func (s *serverStream) sendHead(fields []hpack.HeaderField, final, end bool) error {
	defer s.c.wakeSenders()
	if err := s.awaitRoom(false); err != nil {
		return err
	}
	if s.headSent {
		return errOutOfOrder
	}
	if final {
		s.headSent = true
		s.c.countResponse()
	}
	s.sendHeaders(fields, end)
	return nil
}

func (s *serverStream) WriteInterim(status int, h http.Header) error {
	if status/100 != 1 || status == http.StatusSwitchingProtocols {
		return errOutOfOrder
	}
	fields := appendResponse(nil, status, h)
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	defer s.c.wakeWriter()
	return s.sendHead(fields, false, false)
}

func (s *serverStream) WriteHead(status int, h http.Header, end bool) error {
	if status < http.StatusOK || status > 999 {
		return errOutOfOrder
	}
	if s.upgrade && status/100 == 2 { // the upgrade was ignored, but in HTTP/2 this status would accept it
		status = http.StatusBadGateway
	}
	var room [usualFields]hpack.HeaderField
	fields := appendResponse(room[:0], status, h)
	length, values := int64(unknownLength), h["Content-Length"]
	if n, ok := httpio.ContentLength(values); ok && status != http.StatusNoContent {
		length, fields = n, append(fields, hpack.HeaderField{Name: "content-length", Value: values[0]})
	}

	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.headSent {
		return errOutOfOrder
	}
	s.dropBody, s.connected = bodiless(s.toHead, status), s.connect && status/100 == 2
	if !s.dropBody {
		s.sendLeft = length
	}
	if end && s.sendLeft > 0 {
		return s.check(errBodyLength)
	}
	return s.sendHead(fields, true, end)
}

// check resets the stream if the handler has broken its Content-Length.
func (s *serverStream) check(err error) error {
	if errors.Is(err, errBodyLength) {
		s.cut()
	}
	return err
}

func (s *serverStream) Write(p []byte) (int, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	switch {
	case s.sendErr != nil:
		return 0, s.sendErr
	case !s.headSent:
		return 0, errOutOfOrder
	case s.dropBody:
		return len(p), nil
	}
	n, err := s.sendData(p)
	return n, s.check(err)
}

func (s *serverStream) Flush() error {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.c.out.len() > 0 {
		s.c.wakeWriter()
	}
	if s.localEnded {
		return nil
	}
	return s.sendErr
}

func (s *serverStream) End(trailer http.Header) error {
	var fields []hpack.HeaderField
	if len(trailer) > 0 {
		fields, _ = appendFields(make([]hpack.HeaderField, 0, 4), trailer, true)
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if !s.headSent && s.sendErr == nil {
		return errOutOfOrder
	}
	if s.connected {
		fields = nil
	}
	return s.check(s.sendEnd(fields))
}

func (s *serverStream) Tunnel(status int, h http.Header) (httpio.Tunnel, error) {
	if s.upgrade && status == http.StatusSwitchingProtocols {
		status = http.StatusOK
	}
	if !s.connect || status/100 != 2 {
		return nil, errOutOfOrder
	}
	fields := appendResponse(nil, status, h)
	if s.madeKey {
		fields = slices.DeleteFunc(fields, func(f hpack.HeaderField) bool { return f.Name == "sec-websocket-accept" })
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	defer s.c.wakeWriter()
	if err := s.sendHead(fields, true, false); err != nil {
		return nil, err
	}
	return serverTunnel{tunnel{body{&s.stream}}, s}, nil
}

// requestBody implements [httpio.Body].
type requestBody struct{ body }

func (b requestBody) Close() error {
	b.c.mu.Lock()
	defer b.c.mu.Unlock()
	b.discard(httpio.ErrStreamClosed)
	return nil
}

// serverTunnel implements [httpio.Tunnel].
type serverTunnel struct {
	tunnel
	of *serverStream
}

func (t serverTunnel) Abort() { t.of.Reset() }

func (t serverTunnel) Close() error {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	if t.localEnded {
		t.discard(httpio.ErrStreamClosed)
	} else {
		t.of.cut()
	}
	return nil
}
