package http1

import (
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

var (
	errMethod      = httpio.BadRequest("http1.codec_error", "the method is unknown")
	errTarget      = httpio.BadRequest("http1.invalid_url", "the request's target is malformed")
	errHosts       = httpio.BadRequest("http.invalid_authority", "Host is repeated or malformed")
	errNoHost      = httpio.BadRequest("missing_host_header", "Host is missing")
	errConnectBody = httpio.BadRequest("http1.body_disallowed", "CONNECT has a body")
	errHTTP10      = &httpio.Refusal{Status: http.StatusUpgradeRequired, Details: "low_version", Reason: "HTTP/1.0 is not accepted"}
)

// addedHeaders is about how many a proxy adds to a request.
const addedHeaders = 3

// readHead reads a head that has begun, and reports false if the client went before its end.
func (s *serverStream) readHead() bool {
	c, req := s.conn, &s.request
	s.began, s.minor = time.Now(), 1
	req.Began, req.Body, req.Proto, req.ProtoMajor, req.ProtoMinor = s.began, http.NoBody, "HTTP/1.1", 1, 1
	n := c.in.blockLength()
	req.Prompt = n > 0
	if n == 0 {
		n, req.Refusal = s.awaitHead()
	}
	switch {
	case n > c.parser.maxBlock():
		req.Refusal = errTooLarge
	case n > 0:
		req.Refusal = s.parseHead(c.in.take(n))
	case req.Refusal == nil:
		return false
	}
	if req.Refusal != nil {
		s.last, s.refusal = true, req.Refusal
		if req.Header == nil {
			req.Header = http.Header{}
		}
	}
	s.isHead, s.isConnect = req.Method == http.MethodHead, req.Method == http.MethodConnect
	return true
}

// awaitHead waits for the rest of a head, and returns its length. What is plainly not HTTP is refused without a wait.
func (s *serverStream) awaitHead() (int, *httpio.Refusal) {
	c := s.conn
	if !httpio.ValidName(string(c.in.data[:1])) {
		return 0, errStartLine
	}
	defer c.socket.SetReadDeadline(time.Time{}) //nolint:errcheck // fails only if it is closed
	for {
		if c.in.line > 0 && s.request.Method == "" {
			line, _ := cutLine(string(c.in.data[:c.in.line]))
			if refusal := s.parseRequestLine(line); refusal != nil {
				return 0, refusal
			}
		}
		if len(c.in.data) > c.parser.maxBlock() {
			return 0, errTooLarge
		}
		deadline, late := c.timeouts.Next(s.began)
		_ = c.socket.SetReadDeadline(deadline) // if it is closed, the read fails too
		if err := c.in.fill(); isTimeout(err) {
			return 0, late
		} else if err != nil {
			return 0, nil
		}
		if n := c.in.blockLength(); n > 0 {
			return n, nil
		}
	}
}

func (s *serverStream) parseRequestLine(line string) *httpio.Refusal {
	req, opts := &s.request, s.conn.parser.opts
	method, rest, _ := strings.Cut(line, " ")
	target, version, ok := strings.Cut(rest, " ")
	if !ok || !httpio.ValidName(method) {
		return errStartLine
	}
	if !httpio.ValidTarget(target) {
		return errTarget
	}
	req.Method, req.RequestURI = method, target
	if !opts.CustomMethods && !knownMethod(method) {
		return errMethod
	}
	minor, refusal := parseVersion(version)
	req.Proto, req.ProtoMinor = protoName(minor), minor
	if opts.HTTP10 {
		s.minor = minor
	}
	return refusal
}

// knownMethod has the methods that Envoy takes unless allow_custom_methods is set, and QUERY.
func knownMethod(method string) bool {
	switch method {
	case "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "QUERY",
		"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "SEARCH", "BIND", "REBIND", "UNBIND", "ACL",
		"REPORT", "MKACTIVITY", "CHECKOUT", "MERGE", "MKCALENDAR",
		"M-SEARCH", "NOTIFY", "SUBSCRIBE", "UNSUBSCRIBE", "PURGE", "LINK", "UNLINK", "SOURCE":
		return true
	}
	return false
}

func (s *serverStream) parseHead(block string) *httpio.Refusal {
	req, p := &s.request, &s.conn.parser
	line, block := cutLine(block)
	if refusal := s.parseRequestLine(line); refusal != nil {
		return refusal
	}
	var room [24]httpio.Field
	var h framing
	fields, refusal := p.parseFields(&h, block, room[:0], len(req.RequestURI), true)
	req.Header, req.Host = h.header(&s.room, fields, addedHeaders), h.host
	req.EndToEnd = !h.hopByHop
	if refusal != nil {
		return refusal
	}
	length, refusal := p.bodyLength(&h, req.ProtoMinor)
	switch {
	case refusal != nil:
		return refusal
	case req.ProtoMinor == 0 && !p.opts.HTTP10:
		return errHTTP10
	case h.hosts > 1 || h.host != "" && !httpio.ValidHost(h.host):
		return errHosts
	case h.hosts == 0 && req.ProtoMinor > 0:
		return errNoHost
	case req.Method == http.MethodConnect && (length > 0 || length == chunked):
		return errConnectBody
	}
	if refusal := s.parseTarget(); refusal != nil {
		return refusal
	}
	// The client may have sent a tunnel's first bytes already.
	s.last = h.lastOnConnection(req.ProtoMinor) || req.Method == http.MethodConnect
	if length > 0 || length == chunked {
		s.openBody(length)
	}
	return nil
}

// parseTarget brings the target into the form that the contract has.
func (s *serverStream) parseTarget() *httpio.Refusal {
	req, opts := &s.request, s.conn.parser.opts
	switch target := req.RequestURI; {
	case req.Method == http.MethodConnect:
		port := target[strings.LastIndexByte(target, ':')+1:]
		if _, ok := httpio.ContentLength([]string{port}); !ok || len(port)+1 >= len(target) || !httpio.ValidHost(target) {
			return errTarget
		}
		req.Host = target
	case target[0] == '/' || target == "*" && req.Method == http.MethodOptions:
	case opts.RefuseAbsoluteURL || !parseAbsoluteURL(req):
		return errTarget
	}
	if req.Host == "" && req.ProtoMinor == 0 {
		req.Host = opts.HTTP10Host
	}
	if req.Host == "" {
		return errNoHost
	}
	return nil
}

func parseAbsoluteURL(req *httpio.ServerRequest) bool {
	scheme, host, _ := strings.Cut(req.RequestURI, "://")
	path := "/"
	if i := strings.IndexAny(host, "/?"); i >= 0 {
		host, path = host[:i], host[i:]
	} else if req.Method == http.MethodOptions { // it asks about the server as a whole
		path = "*"
	}
	if path[0] == '?' {
		path = "/" + path
	}
	if !equalFold(scheme, "http") && !equalFold(scheme, "https") || !httpio.ValidHost(host) {
		return false
	}
	req.Scheme, req.Host, req.RequestURI = strings.ToLower(scheme), host, path
	return true
}

func (s *serverStream) openBody(length int64) {
	c, req := s.conn, &s.request
	s.body = &requestBody{stream: s, decoder: newDecoder(&c.in, &c.parser, length)}
	req.Body, req.ContentLength = s.body, length
	if length == chunked && c.parser.opts.Trailers {
		s.body.trailer = http.Header{}
		req.Trailer = s.body.trailer
	}
}

// requestBody implements [httpio.Body]. Once it has ended or is closed, it leaves the connection alone.
type requestBody struct {
	stream   *serverStream
	trailer  http.Header // the request's
	closed   atomic.Bool
	complete atomic.Bool // the decoder has come to the end

	mu      sync.Mutex // held while the decoder is in use
	decoder decoder
	end     error
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended() {
		return 0, b.end
	}
	n, _ := b.decoder.read(p)
	b.settle()
	return n, b.end
}

func (b *requestBody) Ready() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended() {
		return true
	}
	defer b.settle()
	return b.decoder.ready()
}

func (b *requestBody) Wait() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended() {
		b.decoder.wait()
		b.settle()
	}
}

func (b *requestBody) ended() bool {
	if b.end == nil && b.closed.Load() {
		b.end = httpio.ErrStreamClosed
	}
	return b.end != nil
}

// settle acts on the decoder's end, if it has come to one.
func (b *requestBody) settle() {
	err, s := b.decoder.end, b.stream
	if err == nil {
		return
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.conn.watchSoon()
	switch refusal, malformed := err.(*httpio.Refusal); { //nolint:errorlint // the decoder wraps nothing
	case err == io.EOF: //nolint:errorlint // likewise
		maps.Copy(b.trailer, b.decoder.trailer)
		b.end = io.EOF
		b.complete.Store(true)
	case malformed:
		b.end, s.refusal = refusal, refusal
	case b.closed.Load() || s.failure != nil:
		b.end = httpio.ErrStreamClosed
	default:
		b.end = httpio.ErrClientGone
		s.abortLocked(httpio.ErrClientGone)
	}
}

// Close returns once nobody reads the connection for this body.
func (b *requestBody) Close() error {
	b.closed.Store(true)
	c := b.stream.conn
	if b.mu.TryLock() {
		b.mu.Unlock()
		return nil
	}
	// Only a body that has not ended can be blocked. The lock keeps it so, and thus the connection this stream's.
	c.mu.Lock()
	blocked := c.stream == b.stream && !b.complete.Load()
	if blocked {
		b.stream.last = true
		_ = c.socket.SetReadDeadline(longAgo) // fails only if it is closed, which ends the read too
	}
	c.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if blocked && c.stream == b.stream {
		_ = c.socket.SetReadDeadline(time.Time{})
		c.watchSoon()
	}
	return nil
}
