package http2

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

// maxInterims is how many interim responses may wait for the caller.
const maxInterims = 64

var (
	errPassedOver = fmt.Errorf("%w: it crossed a GOAWAY", httpio.ErrUnprocessed)
	errNoUpgrades = fmt.Errorf("the host does not offer upgrades over HTTP/2: %w", errors.ErrUnsupported)
)

// clientStream is one request, and then its response.
type clientStream struct {
	stream
	client   *ClientConn
	request  *http.Request
	trace    *httptrace.ClientTrace
	toHead   bool
	connect  bool   // plain or extended
	protocol string // of an upgrade
	key      string // of a WebSocket

	batch     uint64 // that the head went into
	watch     httpio.ContextWatch
	onCancel  func() // what that calls
	upload    upload
	atOnce    bool // the caller's goroutine has sent all of the request
	readWhole bool // the response has been read to its end, and cancel will not be called; owned by the reader
	heard     bool // some head has come
	tunnelled bool // the response has opened a tunnel
	interims  []interim
	response  http.Response // valid once headSeen is set
}

type interim struct {
	status int
	header http.Header
}

// RoundTrip implements [httpio.ClientConn].
func (c *ClientConn) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	s := &clientStream{client: c, request: req, trace: httpio.Trace(ctx)}
	var room [usualFields]hpack.HeaderField
	fields, err := s.appendRequest(room[:0], c.scheme)
	if err == nil && ctx.Err() != nil {
		err = httpio.Cause(ctx)
	}
	if err == nil {
		err = s.start(fields)
	}
	if err != nil {
		if req.Body != nil && !errors.Is(err, httpio.ErrUnusable) {
			_ = req.Body.Close()
		}
		return nil, err
	}

	if httpio.CanEnd(ctx) {
		s.onCancel = s.cancel
		s.watch = httpio.Watch(ctx, &s.onCancel)
	}
	s.send()
	resp, err := s.awaitResponse()
	if err != nil || resp.Body == http.NoBody || s.tunnelled {
		s.watch.Stop()
	}
	return resp, err
}

// start opens the stream and queues its head. It takes the lock itself.
func (s *clientStream) start(fields []hpack.HeaderField) error {
	c, req := s.client, s.request
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.checkOutput(); v != nil { // the host has stopped reading, and requests keep being given up
		c.fail(v)
	}
	if len(c.streams) == 0 && !httpio.Idempotent(req.Method) && c.hungUp() { // it could not be repeated, so it is worth a system call
		c.lose(io.EOF)
	}
	if len(c.streams) >= c.capacity() {
		return httpio.ErrUnusable
	}
	if s.protocol != "" && !c.peerConnects {
		return errNoUpgrades
	}
	c.pingIfQuiet()
	s.open(&c.conn, s, c.lastID+1+c.lastID%2)
	s.batch = c.out.batch
	if httpio.HasBody(req) {
		s.upload.body = req.Body
		if req.ContentLength > 0 || httpio.DeclaredEmpty(req) {
			s.sendLeft = req.ContentLength
		}
	}
	s.sendHeaders(fields, s.upload.body == nil && !s.connect)
	c.wakeWriter()
	if s.id == maxStreamID {
		c.retire()
	}
	return nil
}

// cancel follows the end of the request's context. It takes the lock itself.
func (s *clientStream) cancel() {
	cause := httpio.Cause(s.request.Context())
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if !s.tunnelled {
		s.giveUp(cause)
	}
}

// giveUp ends the exchange from this side.
func (s *clientStream) giveUp(cause error) {
	s.reset(h2.ErrCodeCancel, cause)
	s.discard(cause)
}

func (s *clientStream) onAbort(cause error) error {
	s.upload.interrupt()
	c := s.client
	switch cause := cause.(type) { //nolint:errorlint // the core's causes are bare; a caller's error may wrap one from another connection
	case *violation:
		return c.connectionError(cause)
	case resetError:
		if h2.ErrCode(cause) == h2.ErrCodeRefusedStream && !s.heard {
			return fmt.Errorf("%w: %w", httpio.ErrUnprocessed, cause)
		}
		return fmt.Errorf("%w: %w", httpio.ErrStreamReset, cause)
	case *lostError:
		kind := httpio.ErrNoResponse
		if s.heard {
			kind = httpio.ErrReset
		} else if s.batch >= c.out.batch {
			kind = httpio.ErrUnprocessed
		}
		return fmt.Errorf("%w: %w", kind, c.connectionError(cause))
	}
	switch {
	case cause == errClosed: //nolint:errorlint // as above
		return fmt.Errorf("%w: %w", httpio.ErrReset, cause)
	case cause == errPassedOver && s.heard: //nolint:errorlint // as above
		return fmt.Errorf("%w: GOAWAY disowns a stream that was answered", httpio.ErrReset)
	}
	return cause
}

// onHead takes an interim or the final head.
func (s *clientStream) onHead(b *block, header http.Header) *violation {
	s.heard = true
	if b.fault != nil {
		return b.fault
	}
	status, err := strconv.Atoi(b.pseudo.status)
	if b.pseudo.present != hasStatus || len(b.pseudo.status) != 3 || err != nil || status < http.StatusContinue {
		return invalidField("a response needs a :status of three digits, and no other pseudo-header field")
	}
	if status < http.StatusOK {
		return s.onInterim(status, header, b.end)
	}
	length, v := declaredLength(header)
	if v != nil {
		return v
	}

	r := &s.response
	r.StatusCode, r.Header, r.ContentLength = status, header, length
	r.Proto, r.ProtoMajor, r.Request = "HTTP/2.0", 2, s.request
	r.Body, s.trailerTo = responseBody{s}, &r.Trailer
	switch {
	case s.connect && status < http.StatusMultipleChoices:
		s.acceptTunnel()
	case bodiless(s.toHead, status):
		s.receiveLeft = 0
		if !s.toHead {
			r.ContentLength = 0
		}
	case b.end && length > 0:
		return malformed(errBodyLength.Error())
	case b.end:
		r.ContentLength = 0
	default:
		s.receiveLeft = length
	}
	r.Status = statusText(r.StatusCode)
	s.headSeen = true
	s.decideUpload(status < http.StatusMultipleChoices)
	s.readable.Broadcast()
	if b.end {
		s.endRemote()
	}
	if b.end && !s.tunnelled {
		r.Body = http.NoBody
		s.stopUpload()
	}
	return nil
}

func statusText(status int) string {
	if status == http.StatusOK {
		return "200 OK"
	}
	return strconv.Itoa(status) + " " + http.StatusText(status)
}

func (s *clientStream) onInterim(status int, header http.Header, end bool) *violation {
	switch {
	case end || status == http.StatusSwitchingProtocols:
		return malformed("an interim response ends the stream, or is 101")
	case len(s.interims) == maxInterims:
		return flooded("http2.protocol_error", "too many interim responses")
	case status == http.StatusContinue:
		s.decideUpload(true)
	}
	s.interims = append(s.interims, interim{status, header})
	s.readable.Broadcast()
	return nil
}

func (s *clientStream) acceptTunnel() {
	r := &s.response
	r.Body, r.ContentLength, s.trailerTo = clientTunnel{tunnel{body{&s.stream}}}, unknownLength, nil
	s.tunnelled = true
	delete(r.Header, "Content-Length")
	if s.protocol != "" {
		r.StatusCode = http.StatusSwitchingProtocols
		r.Header["Connection"], r.Header["Upgrade"] = []string{"upgrade"}, []string{s.protocol}
		addWebSocketAccept(s.key, r.Header)
	}
}

// stopUpload closes a stream whose response is complete, so that its place is free when the caller has the end.
func (s *clientStream) stopUpload() { s.reset(h2.ErrCodeCancel, httpio.ErrStreamClosed) }

// awaitResponse takes the lock itself.
func (s *clientStream) awaitResponse() (*http.Response, error) {
	for first := true; ; first = false {
		next, err := s.nextHead()
		if err != nil {
			return nil, err
		}
		if first && s.trace != nil && s.trace.GotFirstResponseByte != nil {
			s.trace.GotFirstResponseByte()
		}
		if next.status == 0 {
			return &s.response, nil
		}
		if err := s.tellInterim(next); err != nil {
			s.c.mu.Lock()
			s.giveUp(err)
			s.c.mu.Unlock()
			return nil, err
		}
	}
}

// nextHead takes the lock itself. It returns an interim response, or none once the final one has come.
func (s *clientStream) nextHead() (interim, error) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	for len(s.interims) == 0 && !s.headSeen {
		if s.receiveErr != nil {
			return interim{}, s.receiveErr
		}
		s.readable.Wait()
	}
	if len(s.interims) == 0 {
		return interim{}, nil
	}
	next := s.interims[0]
	s.interims = s.interims[1:]
	return next, nil
}

func (s *clientStream) tellInterim(i interim) error {
	if s.trace == nil {
		return nil
	}
	if i.status == http.StatusContinue && s.trace.Got100Continue != nil {
		s.trace.Got100Continue()
	}
	if s.trace.Got1xxResponse == nil {
		return nil
	}
	return s.trace.Got1xxResponse(i.status, textproto.MIMEHeader(i.header))
}

// responseBody implements [httpio.Body].
type responseBody struct{ s *clientStream }

func (b responseBody) Ready() bool { return body{&b.s.stream}.Ready() }
func (b responseBody) Wait()       { body{&b.s.stream}.Wait() }

func (b responseBody) Read(p []byte) (int, error) {
	s := b.s
	s.c.mu.Lock()
	n, err := s.read(p)
	if err == io.EOF { //nolint:errorlint // the stream's own
		s.stopUpload()
	}
	s.c.mu.Unlock()
	if err != nil && s.watch.Stop() {
		s.readWhole = err == io.EOF //nolint:errorlint // as above
	}
	return n, err
}

// Recycle implements [httpio.Recycler]. The stream keeps its own memory, and only says whether it has finished with the request.
func (b responseBody) Recycle() bool {
	s := b.s
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.atOnce && s.readWhole && !s.upload.interrupted
}

func (b responseBody) Close() error {
	s := b.s
	s.watch.Stop()
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.giveUp(http.ErrBodyReadAfterClose)
	return nil
}

// clientTunnel implements [httpio.ClientTunnel].
type clientTunnel struct{ tunnel }

// Close ends this side's direction in good form, as closing a socket would, unless it interrupts a write.
func (t clientTunnel) Close() error {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	if t.sendErr == nil && !t.writing {
		t.c.out.endStream(t.c.out.appendData(t.id, nil))
		t.endLocal()
	}
	t.reset(h2.ErrCodeCancel, httpio.ErrStreamClosed)
	t.discard(httpio.ErrStreamClosed)
	return nil
}

func (t clientTunnel) Abort() {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	t.reset(h2.ErrCodeConnect, httpio.ErrStreamClosed)
	t.discard(httpio.ErrStreamClosed)
}
