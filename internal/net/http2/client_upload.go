package http2

import (
	"io"
	"net/http/httptrace"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

var uploadBuffers = sync.Pool{New: func() any { return new([2 * maxFrameLen]byte) }}

// upload is the state of a request's body. The connection's lock guards it.
type upload struct {
	body    io.Closer // nil if there is none, or once somebody has undertaken to close it
	decided bool      // a body that waits for 100 Continue need wait no longer
	wanted  bool

	interrupted bool // a goroutine closes the body
}

// interrupt ends a read of the body, which is not the codec's to call under its lock.
func (u *upload) interrupt() {
	if u.body != nil {
		go u.body.Close()
		u.body, u.interrupted = nil, true
	}
}

// decideUpload lets a body that waits for 100 Continue go, or not. Only the first call counts.
func (s *clientStream) decideUpload(wanted bool) {
	if !s.upload.decided {
		s.upload.decided, s.upload.wanted = true, wanted
		s.writable.Signal()
	}
}

// send follows the head. It is called without the lock, as is the rest of this file unless it says otherwise.
func (s *clientStream) send() {
	if s.trace != nil && s.trace.WroteHeaders != nil {
		s.trace.WroteHeaders()
	}
	if !httpio.HasBody(s.request) {
		s.atOnce = true
		s.wrote(nil)
		return
	}
	body := s.request.Body
	expectsContinue := httpguts.HeaderValuesContainsToken(s.request.Header["Expect"], "100-continue")
	if expectsContinue || !httpio.Ready(body) {
		go s.sendBody(body, piece{}, expectsContinue)
		return
	}
	first := s.readPiece(body)
	if s.sendIfWhole(first) {
		s.atOnce = true
		s.endUpload(nil)
	} else {
		go s.sendBody(body, first, false)
	}
}

func (s *clientStream) wrote(err error) {
	if s.trace != nil && s.trace.WroteRequest != nil {
		s.trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
}

// sendBody begins with p, if that has been read.
func (s *clientStream) sendBody(body io.Reader, p piece, expectsContinue bool) {
	var err error
	for done := expectsContinue && !s.awaitContinue(); !done && err == nil; p = (piece{}) {
		if p.buffer == nil {
			p = s.readPiece(body)
		}
		s.c.mu.Lock()
		done, err = p.last, s.sendPiece(p)
		s.c.mu.Unlock()
	}
	s.endUpload(err)
}

func (s *clientStream) endUpload(err error) {
	s.c.mu.Lock()
	if err != nil && !s.closed {
		s.giveUp(err)
	}
	closer := s.upload.body
	s.upload.body = nil
	s.c.mu.Unlock()
	if closer != nil {
		_ = closer.Close()
	}
	s.wrote(err)
}

// awaitContinue reports whether to send the body.
func (s *clientStream) awaitContinue() bool {
	if s.trace != nil && s.trace.Wait100Continue != nil {
		s.trace.Wait100Continue()
	}
	defer time.AfterFunc(httpio.ContinueTimeout, func() {
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		s.decideUpload(true)
	}).Stop()
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	for !s.upload.decided && s.sendErr == nil {
		s.writable.Wait()
	}
	return s.upload.wanted && s.sendErr == nil
}

// piece is what one read of a request's body has brought.
type piece struct {
	buffer  *[2 * maxFrameLen]byte
	size    int
	last    bool
	trailer []hpack.HeaderField
	err     error
}

// readPiece holds no buffer while it waits for a body that can be waited for.
func (s *clientStream) readPiece(body io.Reader) (p piece) {
	httpio.Wait(body)
	p.buffer = uploadBuffers.Get().(*[2 * maxFrameLen]byte)
	p.size, p.err = body.Read(p.buffer[:])
	if p.err == io.EOF { //nolint:errorlint // readers return io.EOF itself
		p.last, p.err = true, nil
	}
	if p.last && len(s.request.Trailer) > 0 {
		p.trailer, p.err = appendFields(nil, s.request.Trailer, true)
	}
	return p
}

// sendIfWhole sends a body that is one frame, if that needs no wait. Most unary calls then need no goroutine.
func (s *clientStream) sendIfWhole(p piece) bool {
	c, size := s.c, int64(p.size)
	c.mu.Lock()
	defer c.mu.Unlock()
	whole := p.last && p.err == nil && p.trailer == nil && (s.sendLeft == unknownLength || s.sendLeft == size)
	if !whole || s.sendErr != nil || c.outputFull() || size > min(maxFrameLen, s.sendWindow, c.sendWindow) || c.wantWindow.Len() > 0 {
		return false
	}
	_ = s.sendPiece(p) // all that could fail has been ruled out
	return true
}

// sendPiece is called with the lock held. It gives the buffer back.
func (s *clientStream) sendPiece(p piece) error {
	defer uploadBuffers.Put(p.buffer)
	if p.err != nil {
		return p.err
	}
	defer s.c.wakeWriter()
	if _, err := s.sendData(p.buffer[:p.size]); err != nil || !p.last {
		return err
	}
	return s.sendEnd(p.trailer)
}
