package http2

import (
	"io"
	"net/http/httptrace"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/internal/net/httpio"
)

var uploadBuffers = sync.Pool{New: func() any { return new([2 * maxFrameLen]byte) }}

// upload is the state of a request's body. The connection's lock guards it.
type upload struct {
	body    io.Closer // nil if there is none, or once somebody has undertaken to close it
	decided bool      // a body that waits for 100 Continue need wait no longer
	wanted  bool
}

// interrupt ends a read of the body, which is not the codec's to call under its lock.
func (u *upload) interrupt() {
	if u.body != nil {
		go u.body.Close()
		u.body = nil
	}
}

// decideUpload lets a body that waits for 100 Continue go, or not. Only the first call counts.
func (s *clientStream) decideUpload(wanted bool) {
	if !s.upload.decided {
		s.upload.decided, s.upload.wanted = true, wanted
		s.writable.Signal()
	}
}

// send follows the head. It is called without the lock, as is the rest of this file.
func (s *clientStream) send() {
	if s.trace != nil && s.trace.WroteHeaders != nil {
		s.trace.WroteHeaders()
	}
	if !hasBody(s.request) {
		s.wrote(nil)
		return
	}
	go s.sendBody(s.request.Body, httpguts.HeaderValuesContainsToken(s.request.Header["Expect"], "100-continue"))
}

func (s *clientStream) wrote(err error) {
	if s.trace != nil && s.trace.WroteRequest != nil {
		s.trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
}

func (s *clientStream) sendBody(body io.Reader, expectsContinue bool) {
	var err error
	for done := expectsContinue && !s.awaitContinue(); !done && err == nil; {
		done, err = s.sendPiece(body)
	}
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

// sendPiece holds no buffer while it waits for a body that can be waited for.
func (s *clientStream) sendPiece(body io.Reader) (done bool, err error) {
	if b, ok := body.(httpio.Body); ok {
		b.Wait()
	}
	buffer := uploadBuffers.Get().(*[2 * maxFrameLen]byte)
	defer uploadBuffers.Put(buffer)
	n, err := body.Read(buffer[:])
	done = err == io.EOF //nolint:errorlint // readers return io.EOF itself
	if err != nil && !done {
		return false, err
	}
	if !done {
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		defer s.c.wakeWriter()
		_, err = s.sendData(buffer[:n])
		return false, err
	}

	trailer, err := appendFields(nil, s.request.Trailer, true)
	if err != nil {
		return false, err
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if _, err = s.sendData(buffer[:n]); err != nil {
		return false, err
	}
	return true, s.sendEnd(trailer)
}
