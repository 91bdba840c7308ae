package local

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/router"
)

// call is one request, and then the body of its response.
type call struct {
	router.Exchange
	session *session
	timer   *router.Timer
	ctx     context.Context
	cancel  context.CancelCauseFunc
	from    *http.Response // the router's
	to      http.Response  // the program's
	unwatch func() bool    // may be nil

	mu    sync.Mutex // held by whoever drives the exchange, once RoundTrip has returned
	ended error      // what Read returns from now on
}

// Cancel is [router.Client.Cancel].
func (c *call) Cancel(cause error) { c.cancel(cause) }

// RoundTrip serves a request that has entered. Its URL must be absolute.
func (s *session) RoundTrip(req *http.Request) (*http.Response, error) {
	c := &call{session: s}
	c.ctx, c.cancel = context.WithCancelCause(req.Context())
	s.add(c)
	c.Begin(&s.routing, router.Start{Request: serverForm(c.ctx, req), Client: c, Timer: c.timer, Began: time.Now(), Secure: req.URL.Scheme == "https"})
	c.from = c.Serve("")
	if err := c.Failure(); err != nil || c.from == nil {
		err = cmp.Or(err, context.Cause(c.ctx), http.ErrAbortHandler)
		c.end(err, c.from == nil)
		return nil, err
	}
	c.to = http.Response{
		Status: statusLine(c.from.StatusCode), StatusCode: c.from.StatusCode, Header: c.from.Header, ContentLength: c.from.ContentLength,
		Proto: cmp.Or(c.from.Proto, "HTTP/1.1"), ProtoMajor: cmp.Or(c.from.ProtoMajor, 1), ProtoMinor: c.from.ProtoMinor, TLS: c.from.TLS,
		Body: c, Request: req,
	}
	if c.from.ProtoMajor == 0 {
		c.to.ProtoMinor = 1
	}
	if c.from.Body == http.NoBody {
		c.to.Body = http.NoBody
		c.end(io.EOF, false)
		return &c.to, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unwatch = context.AfterFunc(c.ctx, func() { c.abandon(context.Cause(c.ctx)) }) // programs leave bodies unclosed
	return &c.to, nil
}

func statusLine(status int) string {
	if status == http.StatusOK {
		return "200 OK"
	}
	return strconv.Itoa(status) + " " + http.StatusText(status)
}

// serverForm returns a copy of a client's request, as a codec would have read it.
func serverForm(ctx context.Context, req *http.Request) *http.Request {
	r := &http.Request{
		Method: cmp.Or(req.Method, http.MethodGet), RequestURI: req.URL.RequestURI(), Host: cmp.Or(req.Host, req.URL.Host),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: make(http.Header, len(req.Header)+4), Body: req.Body, Trailer: req.Trailer,
	}
	if req.ProtoMajor == 2 {
		r.Proto, r.ProtoMajor, r.ProtoMinor = "HTTP/2.0", 2, 0
	}
	h := r.Header
	for name, values := range req.Header {
		name = http.CanonicalHeaderKey(name)
		if earlier := h[name]; earlier != nil {
			values = slices.Concat(earlier, values)
		}
		h[name] = slices.Clip(values)
	}
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	router.RemoveHopHeaders(h)
	if trailers {
		h["Te"] = []string{"trailers"}
	}
	for _, name := range [...]string{"Host", "Content-Length", "Trailer"} { // the request's fields say those
		delete(h, name)
	}
	for name := range req.Trailer {
		h.Add("Trailer", name)
	}
	switch {
	case req.Body == nil || req.Body == http.NoBody:
		if r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
			h["Content-Length"] = []string{"0"}
		}
	case req.ContentLength > 0, httpio.DeclaredEmpty(req):
		r.ContentLength, h["Content-Length"] = req.ContentLength, []string{strconv.FormatInt(req.ContentLength, 10)}
	default:
		r.ContentLength = -1
	}
	return r.WithContext(ctx)
}

// end is called once, by whoever drives the exchange.
func (c *call) end(result error, aborted bool) {
	c.ended = result
	if result == io.EOF { //nolint:errorlint // only the bare one ends a body
		c.to.Trailer = c.from.Trailer
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	c.End(aborted)
	c.cancel(nil)
	c.session.leave(c)
}

// abandon ends the exchange, unless it has ended. The context must have, so that no read is blocked.
func (c *call) abandon(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == nil {
		c.end(cause, true)
	}
}

func (c *call) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return 0, c.ended
	}
	n, err := c.from.Body.Read(p)
	c.Wrote(n)
	if err != nil {
		c.end(err, err != io.EOF)
	}
	return n, err
}

func (c *call) Ready() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended != nil || httpio.Ready(c.from.Body)
}

func (c *call) Wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == nil {
		httpio.Wait(c.from.Body)
	}
}

func (c *call) Close() error {
	if !c.mu.TryLock() { // a read is under way
		c.cancel(httpio.ErrClientGone)
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	if c.ended == nil {
		c.end(http.ErrBodyReadAfterClose, c.Sent != c.from.ContentLength)
	}
	return nil
}
