package http2

import (
	"cmp"
	"net/http"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

var refusedStream = &httpio.Refusal{
	Status: http.StatusServiceUnavailable, Details: "http2.refused_stream", Reason: "the connection takes no further stream",
}

var headLate = flooded("request_header_timeout", "a request's head did not end in time")

// LimitHeads must come before Serve. It sets how long a request's head may take to arrive. Each frame ends an idle spell.
func (c *ServerConn) LimitHeads(t httpio.HeadTimeouts) { c.headTimeouts = t }

// OnRefused must come before Serve. It names who counts and logs the requests that no handler gets: those that got
// REFUSED_STREAM, and one whose head ended the connection. Each has a Refusal, and a stream that sends nothing. The
// connection is not read during the call.
func (c *ServerConn) OnRefused(record func(httpio.ServerStream)) { c.refused = record }

// report is called by the reader without the lock, as is all of this file.
func (c *ServerConn) report(r *httpio.ServerRequest, why *httpio.Refusal) {
	if c.refused != nil {
		r.Refusal, r.Body, r.ContentLength, r.Trailer = why, http.NoBody, 0, nil
		c.refused(unopened{r})
	}
}

// reportFatalHead follows the end of the connection.
func (c *ServerConn) reportFatalHead() {
	began := cmp.Or(c.headBegan, time.Now())
	c.endHead()
	c.mu.Lock()
	why := c.fatalHead
	c.mu.Unlock()
	if why != nil {
		r := &httpio.ServerRequest{Began: began}
		r.Proto, r.ProtoMajor, r.Header = "HTTP/2.0", 2, http.Header{}
		c.report(r, why)
	}
}

// opens reports whether a header block is a request's head. On a server, only the reader changes lastID.
func (c *conn) opens(id uint32) bool { return c.server && id%2 == 1 && id > c.lastID }

// awaitHead notes that a header block has arrived in part. No other frame may come before its end, so a head that is late
// costs the connection.
func (c *conn) awaitHead(id uint32) {
	if !c.opens(id) {
		return
	}
	began := cmp.Or(c.headBegan, time.Now())
	c.endHead()
	c.headBegan = began
	if deadline, late := c.headTimeouts.Next(began); late != nil {
		c.headTimer = time.AfterFunc(time.Until(deadline), func() { c.failHead(headLate, late) })
	}
}

func (c *conn) endHead() {
	if c.headTimer != nil {
		c.headTimer.Stop()
	}
	c.headBegan, c.headTimer = time.Time{}, nil
}

// failHead ends the connection for a request's head. The head's timer calls it too.
func (c *conn) failHead(v *violation, why *httpio.Refusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ending {
		c.fatalHead = why
		c.fail(v)
	}
}

// unopened is the [httpio.ServerStream] of a request whose client has had its answer from the codec. It drops the reply.
type unopened struct{ request *httpio.ServerRequest }

func (u unopened) Request() *httpio.ServerRequest       { return u.request }
func (unopened) Watch(httpio.Watcher)                   {}
func (unopened) WriteInterim(int, http.Header) error    { return nil }
func (unopened) WriteHead(int, http.Header, bool) error { return nil }
func (unopened) Write(p []byte) (int, error)            { return len(p), nil }
func (unopened) Flush() error                           { return nil }
func (unopened) End(http.Header) error                  { return nil }
func (unopened) Reset()                                 {}

func (unopened) Tunnel(int, http.Header) (httpio.Tunnel, error) { return nil, httpio.ErrStreamClosed }
