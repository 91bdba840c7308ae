package http1

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// maxUnheeded bounds the interim responses of a request for which no hook takes them.
const maxUnheeded = 100

var (
	errInterims      = httpio.BadRequest("http1.codec_error", "there are too many interim responses")
	errSwitch        = httpio.BadRequest("http1.codec_error", "the host switched protocols unasked, or did not say to which")
	errNoContentBody = httpio.BadRequest("http1.content_length_not_allowed", "a response that can have no body announces one")
)

// clientStream is one request. Afterwards it is the body of the response, and implements [httpio.Body].
type clientStream struct {
	conn     *ClientConn
	ctx      context.Context
	trace    *httptrace.ClientTrace // of ctx, or nil
	watch    httpio.ContextWatch
	sender   *sender // nil if the request has no body
	before   int64   // bytes that the connection had written
	response http.Response
	room     httpio.Room // of its header

	isHead, isConnect, upgrades, expects bool
	heard                                bool          // a byte of a response has come
	last                                 bool          // the connection carries no other request
	keep                                 time.Duration // how long it may then idle; 0 is no limit

	decoder     decoder
	end         error                 // what Read has ended with
	fault       atomic.Pointer[error] // of the request's body
	writeFailed atomic.Bool
	answered    atomic.Bool
	finished    atomic.Bool
}

func (s *clientStream) run(req *http.Request, quick bool) (*http.Response, error) {
	c := s.conn
	length, err := requestLength(req)
	if err == nil {
		err = s.writeHead(req, length)
	}
	if err == nil && s.ctx.Err() != nil {
		err = httpio.Cause(s.ctx)
	}
	if err != nil {
		c.out.discard()
		c.release(c.keepLeft())
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}

	s.before = c.out.written
	s.watch = httpio.Watch(s.ctx, &c.abort)
	if quick && !s.ask() {
		return nil, httpio.ErrUnusable
	}
	if s.trace != nil && s.trace.WroteHeaders != nil {
		s.trace.WroteHeaders()
	}
	if !httpio.HasBody(req) {
		s.wrote(c.out.flush())
		s.traceRequest()
	} else {
		s.sender = &sender{stream: s, request: req, body: req.Body, left: length}
		s.sender.start()
	}
	if err := s.receive(req); err != nil {
		return nil, s.fail(err)
	}
	return &s.response, nil
}

// ask begins to send a head, and reports false if the connection has turned out not to be silent.
func (s *clientStream) ask() bool {
	c := s.conn
	c.asker.ask(&c.in, &c.out)
	if c.out.written > s.before || c.in.silent() {
		return true
	}
	c.out.discard()
	s.finish(errUnasked)
	return false
}

// wrote takes the result of a write, and reports whether it was a success.
func (s *clientStream) wrote(err error) bool {
	if err != nil {
		s.writeFailed.Store(true)
		time.AfterFunc(lastAnswer, func() {
			if !s.answered.Load() {
				s.conn.end(err, (*socket).cut)
			}
		})
	}
	return err == nil
}

// traceRequest tells the context's trace that no more of the request will be written. Only the writer's owner calls it.
func (s *clientStream) traceRequest() {
	if s.trace == nil || s.trace.WroteRequest == nil {
		return
	}
	err := s.conn.out.err
	if fault := s.fault.Load(); fault != nil {
		err = *fault
	}
	s.trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
}

// abandon ends the exchange because the request's body has failed.
func (s *clientStream) abandon(err error) {
	s.fault.Store(&err)
	s.conn.abort()
}

// hookError is an error of the caller's hook.
type hookError struct{ error }

// receive reads up to the end of the final response's head.
func (s *clientStream) receive(req *http.Request) error {
	for unheeded := 0; unheeded <= maxUnheeded; {
		block, err := s.readHead()
		if err != nil {
			return err
		}
		length, refusal := s.parseHead(block)
		if refusal != nil {
			return refusal
		}
		status := s.response.StatusCode
		if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
			s.response.Request = req
			return s.openBody(length)
		}
		if status == http.StatusContinue && s.sender != nil {
			s.sender.decide(true)
		}
		if s.trace == nil || s.trace.Got1xxResponse == nil {
			unheeded++
		} else if err := s.trace.Got1xxResponse(status, textproto.MIMEHeader(s.response.Header)); err != nil {
			return hookError{err}
		}
	}
	return errInterims
}

// readHead refuses what is plainly not HTTP without waiting for its end.
func (s *clientStream) readHead() (string, error) {
	const prefix = "HTTP/"
	in, limit := &s.conn.in, s.conn.parser.maxBlock()
	for {
		s.heard = s.heard || len(in.data) > 0
		switch n := in.blockLength(); {
		case n > limit || n == 0 && len(in.data) > limit:
			return "", errTooLarge
		case n > 0:
			return in.take(n), nil
		case !bytes.HasPrefix([]byte(prefix), in.data[:min(len(in.data), len(prefix))]):
			return "", errStartLine
		}
		if err := in.fill(); err != nil {
			return "", err
		}
	}
}

// parseHead fills in the response, and returns the length that it announces.
func (s *clientStream) parseHead(block string) (int64, *httpio.Refusal) {
	resp, p := &s.response, &s.conn.parser
	line, block := cutLine(block)
	minor, reason, ok := parseStatusLine(line, resp)
	if !ok {
		return 0, errStartLine
	}
	var room [24]httpio.Field
	var h framing
	fields, refusal := p.parseFields(&h, block, room[:0], 0, false)
	if refusal != nil {
		return 0, refusal
	}
	resp.Header, resp.Close = h.header(&s.room, fields, 0), h.lastOnConnection(minor)
	if p.opts.ForwardReason && reason != "" {
		resp.Header[httpio.ReasonKey] = []string{reason}
	}
	if h.keepAliveHeader != "" {
		var usable bool
		s.keep, usable = keepAlive(h.keepAliveHeader)
		s.last = s.last || !usable
	}
	s.last = s.last || resp.Close
	if s.isConnect && resp.StatusCode/100 == 2 { // RFC 9112 says to ignore its framing
		return untilClose, nil
	}
	length, refusal := p.bodyLength(&h, minor)
	switch {
	case refusal != nil:
		return 0, refusal
	case (resp.StatusCode < http.StatusOK || resp.StatusCode == http.StatusNoContent) && (length > 0 || length == chunked):
		return 0, errNoContentBody
	case resp.StatusCode == http.StatusSwitchingProtocols && (!s.upgrades || !h.upgrade || resp.Header["Upgrade"] == nil):
		return 0, errSwitch
	}
	return length, nil
}

func parseStatusLine(line string, resp *http.Response) (minor int, reason string, ok bool) {
	const code = len("HTTP/1.1 ")
	if len(line) < code+3 || line[code-1] != ' ' {
		return 0, "", false
	}
	minor, refusal := parseVersion(line[:code-1])
	status := line[code:]
	if refusal != nil || status[0] == '0' || !isDigit(status[0]) || !isDigit(status[1]) || !isDigit(status[2]) ||
		len(status) > 3 && status[3] != ' ' || !httpio.ValidValue(status) {
		return 0, "", false
	}
	resp.Proto, resp.ProtoMajor, resp.ProtoMinor = protoName(minor), 1, minor
	resp.Status, resp.StatusCode = status, int(status[0]-'0')*100+int(status[1]-'0')*10+int(status[2]-'0')
	return minor, trimSpace(status[3:]), true
}

// openBody gives the final response its body.
func (s *clientStream) openBody(length int64) error {
	c, resp := s.conn, &s.response
	status := resp.StatusCode
	s.answered.Store(true)
	if s.sender != nil {
		s.sender.decide(status < http.StatusMultipleChoices)
	}
	resp.ContentLength = max(length, -1)
	switch {
	case status == http.StatusSwitchingProtocols || s.isConnect && status/100 == 2:
		if s.sender != nil && !s.sender.completed() {
			return errSwitch
		}
		if !s.watch.Stop() {
			return net.ErrClosed
		}
		resp.ContentLength, resp.Body = -1, &clientTunnel{tunnel: tunnel{c.socket.Conn, &c.in}, conn: c}
		return nil
	case s.isHead:
	case status == http.StatusNoContent || status == http.StatusNotModified || length == 0:
		resp.ContentLength = 0
	default:
		if length == chunked {
			resp.TransferEncoding = []string{"chunked"}
		}
		resp.Close = resp.Close || length == untilClose
		s.last = s.last || resp.Close
		s.decoder, resp.Body = newDecoder(&c.in, &c.parser, length), s
		if 0 < length && length < bufferSize && len(c.in.data) == 0 && c.socket.plain {
			s.awaitShortBody()
		}
		return nil
	}
	resp.Body = http.NoBody
	s.complete()
	return nil
}

// bodyDelay is how long the head of a short response waits for its body.
const bodyDelay = 10 * time.Millisecond

// awaitShortBody lets a response that its host has written in two calls be passed on in one.
func (s *clientStream) awaitShortBody() {
	c := s.conn
	if c.socket.SetReadDeadline(time.Now().Add(bodyDelay)) == nil {
		_ = c.in.fill()                           // the reader keeps a failure for the body
		_ = c.socket.SetReadDeadline(time.Time{}) // fails only if it is closed
	}
}

// complete makes the connection idle, or closes it, after a whole response.
func (s *clientStream) complete() {
	if s.finished.Swap(true) {
		return
	}
	c := s.conn
	switch {
	case !s.watch.Stop() || s.sender != nil && !s.sender.completed() || c.out.err != nil:
		c.abort()
		s.stopSending()
	case s.last || s.upgrades || s.isConnect: // a host that has refused a tunnel may be in any state
		c.end(nil, (*socket).close)
	case len(c.in.data) > 0:
		c.end(errUnasked, (*socket).cut)
	default:
		c.release(s.keep)
	}
}

func (s *clientStream) stopSending() {
	if s.sender != nil {
		s.sender.stop()
	}
}

// writeOutcome closes the socket, and then tells how the request's writing went.
func (s *clientStream) writeOutcome() (written int64, err error) {
	s.conn.socket.cut()
	if s.sender != nil {
		s.sender.writing.Lock()
		defer s.sender.writing.Unlock()
	}
	return s.conn.out.written - s.before, s.conn.out.err
}

// fail ends an exchange whose reading has failed, and says whose fault that is.
func (s *clientStream) fail(err error) error {
	var cause error                       // of the connection's end, if that is the host's doing
	hook, byHook := err.(hookError)       //nolint:errorlint // receive wraps nothing
	_, malformed := err.(*httpio.Refusal) //nolint:errorlint // likewise
	switch fault := s.fault.Load(); {
	case s.ctx.Err() != nil:
		err = httpio.Cause(s.ctx)
	case s.finished.Load():
		err = http.ErrBodyReadAfterClose
	case fault != nil:
		err = *fault
	case byHook:
		err = hook.error
	case malformed:
		err = fmt.Errorf("%w: %w", httpio.ErrProtocol, err)
		cause = err
	case s.heard:
		cause, err = err, hostError(httpio.ErrReset, err)
	default:
		kind := httpio.ErrNoResponse
		if written, _ := s.writeOutcome(); written == 0 {
			kind = httpio.ErrUnprocessed
		}
		cause, err = err, hostError(kind, err)
	}
	s.finish(cause)
	return err
}

// finish ends an exchange that is not complete, once.
func (s *clientStream) finish(cause error) {
	if !s.finished.Load() && !s.finished.Swap(true) { // Close mostly follows the end, and a load is cheaper
		s.watch.Stop()
		s.conn.end(cause, (*socket).cut)
		s.stopSending()
	}
}

func (s *clientStream) Read(p []byte) (int, error) {
	if s.ended() {
		return 0, s.end
	}
	n, _ := s.decoder.read(p)
	s.settle()
	return n, s.end
}

func (s *clientStream) Ready() bool {
	if s.ended() {
		return true
	}
	ready := s.decoder.ready()
	s.settle()
	return ready
}

func (s *clientStream) Wait() {
	if !s.ended() {
		s.decoder.wait()
		s.settle()
	}
}

func (s *clientStream) ended() bool {
	if s.end == nil && s.finished.Load() {
		s.end = http.ErrBodyReadAfterClose
	}
	return s.end != nil
}

// settle acts on the decoder's end, if it has come to one.
func (s *clientStream) settle() {
	err := s.decoder.end
	if err == io.EOF && s.decoder.unframed { //nolint:errorlint // readers return io.EOF itself
		err = s.judgeClose()
	}
	if err == io.EOF { //nolint:errorlint // likewise
		s.end, s.response.Trailer = io.EOF, s.decoder.trailer
		s.complete()
	} else if err != nil {
		s.end = s.fail(err)
	}
}

// judgeClose tells the end of an unframed body from a reset. The system reports that once, and if that is to the sender,
// reads just end.
func (s *clientStream) judgeClose() error {
	if s.conn.closed.Load() {
		return net.ErrClosed
	}
	if _, err := s.writeOutcome(); errors.Is(err, syscall.ECONNRESET) {
		return err
	}
	return io.EOF
}

// Close closes the connection if the body has not been read to its end. It may interrupt Read.
func (s *clientStream) Close() error {
	s.finish(nil)
	return nil
}
