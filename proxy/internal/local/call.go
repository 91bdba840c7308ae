package local

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/upstream"
)

// timeouts are the details of the connection manager's own limits, which to a program are no different from a route's.
var timeouts = []string{"stream_idle_timeout", "request_overall_timeout", "max_duration_timeout"}

// call is one request, and then the body of its response.
type call struct {
	*router.Exchange // not to be used once the call has ended

	room    *room // has the exchange
	reuses  bool  // the program has nothing that is in the room, or in the codec's memory
	session *session
	ctx     callContext
	from    *http.Response // the router's
	to      http.Response  // the program's
	unwatch func() bool    // may be nil

	slotMu sync.Mutex
	slot   *slot // nil once the call has ended

	mu    sync.Mutex // held by whoever drives the exchange, once RoundTrip has returned
	ended error      // what Read returns from now on
}

// Cancel is [router.Client.Cancel], but may also come late.
func (c *call) Cancel(cause error) {
	c.slotMu.Lock()
	defer c.slotMu.Unlock()
	if c.slot != nil {
		c.slot.cancel(cause)
	}
}

// follow has the call end with ctx.
func (c *call) follow(ctx context.Context) (unwatch func() bool) {
	switch {
	case ctx.Done() == nil:
		return nil
	case ctx.Err() != nil:
		c.Cancel(context.Cause(ctx))
		return nil
	}
	return context.AfterFunc(ctx, func() { c.Cancel(context.Cause(ctx)) })
}

// RoundTrip serves a request that has entered. Its URL must be absolute.
func (s *session) RoundTrip(req *http.Request) (*http.Response, error) {
	var lifetime context.Context
	m := rooms.Get().(*room)
	c, r := &call{Exchange: &m.exchange, room: m}, &m.request
	body, given := req.Body.(inproc.Given)
	if given {
		*r = *req
		lifetime, r.RequestURI = body.Lifetime(), req.URL.RequestURI()
	} else {
		m.serverForm(req)
	}
	slot := s.take(lifetime)
	c.session, c.slot, c.ctx = s, slot, callContext{slot.ctx, req.Context()}
	c.unwatch = c.follow(req.Context())
	*r = *r.WithContext(&c.ctx)
	c.Begin(&s.routing, router.Start{
		Request: r, Client: c, Timer: &slot.timer, Began: time.Now(), Prompt: true, Secure: req.URL.Scheme == "https", KeepsHeaders: given,
	})
	c.from = c.Serve("")
	if err := c.Failure(); err != nil || c.from == nil {
		err = cmp.Or(err, context.Cause(slot.ctx), http.ErrAbortHandler)
		if slices.Contains(timeouts, c.Details) {
			err = fmt.Errorf("%w: %w", upstream.ErrTimeout, err)
		}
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
	switch {
	case given:
		c.reuses = c.from.ProtoMajor == 2 // whose codec makes new headers for each response
	case !httpio.HasBody(req):
		c.reuses, c.to.Header = true, c.from.Header.Clone()
	}
	if c.from.Body == http.NoBody {
		c.to.Body = http.NoBody
		c.end(io.EOF, false)
		return &c.to, nil
	}
	slot.returned.Store(c)
	if slot.ctx.Err() != nil { // its watch may have come too early
		slot.abandon()
	}
	return &c.to, nil
}

func statusLine(status int) string {
	if status == http.StatusOK {
		return "200 OK"
	}
	return strconv.Itoa(status) + " " + http.StatusText(status)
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
	c.slotMu.Lock()
	used := c.slot
	c.slot = nil
	c.slotMu.Unlock()
	if aborted {
		used.cancel(result) // for whatever still works on the request
	}
	if result == io.EOF && c.reuses && used.ctx.Err() == nil && c.Recycle() { //nolint:errorlint // as above
		c.room.release()
		c.Exchange, c.room, c.from = nil, nil, nil
	}
	c.session.leave(used)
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
		c.Cancel(httpio.ErrClientGone)
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	if c.ended == nil {
		c.end(http.ErrBodyReadAfterClose, c.Sent != c.from.ContentLength)
	}
	return nil
}
