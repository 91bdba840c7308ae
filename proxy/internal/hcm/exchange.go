package hcm

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/stream"
)

// exchange is one request and its response, on the client's side.
type exchange struct {
	router.Exchange
	conn   *conn
	stream httpio.ServerStream
	cancel context.CancelCauseFunc
	timer  router.Timer // unless it is the connection's
	reset  *time.Timer  // set by Cancel

	upgrade   string // the protocol that the client asks for
	last      bool   // an HTTP/1 connection must not carry another request
	continued bool   // 100 Continue has been sent
	sent      bool   // the whole response has

	answered atomic.Bool // the filters and the router have returned
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// ServeStream serves one request.
func (c *conn) ServeStream(s httpio.ServerStream) {
	c.life.enter()
	c.life.leave(c.serveRequest(s))
}

// recordRefused has no effect on the connection's lifetime, since the stream was never opened.
func (c *conn) recordRefused(s httpio.ServerStream) { c.serveRequest(s) }

func (c *conn) serveRequest(s httpio.ServerStream) (ended time.Time) {
	x, r := c.begin(s)
	defer x.end(&ended)
	defer func() {
		if v := recover(); v != nil { // the router guards against filters, but a cluster runs extensions too
			guard.Recovered(v).Log(c.m.fc.Logger, "a request panicked, and is reset")
		}
	}()
	resp := x.answer(r)
	x.answered.Store(true)
	x.sent = resp != nil && x.respond(resp)
	return ended
}

// begin is apart from serveRequest so that its copies of the request leave the stack, which must fit 8 KiB, before the request goes on.
func (c *conn) begin(s httpio.ServerStream) (*exchange, *httpio.ServerRequest) {
	c.stats.requests.Add(1)
	x, r := exchanges.Get().(*exchange), s.Request()
	x.conn, x.stream = c, s
	ctx, cancel := c.context()
	x.cancel, r.Request = cancel, *r.WithContext(ctx)
	start := router.Start{Request: &r.Request, Client: x, Timer: &c.timer, Began: r.Began, Prompt: r.Prompt, Scheme: r.Scheme}
	if c.http2 {
		start.Timer = &x.timer
	}
	if c.m.protocol.proxyContinue {
		start.Interim = x.interim
	}
	s.Watch(x)
	x.Begin(&c.routing, start)
	return x, r
}

// answer returns nil if the stream is to be reset.
func (x *exchange) answer(r *httpio.ServerRequest) *http.Response {
	if r.Refusal != nil {
		return x.RefuseHead(r.Refusal)
	}
	if reply := x.admit(r); reply != nil {
		x.last = x.last || !x.conn.m.protocol.http1KeepsConn || r.Header["Upgrade"] != nil
		return x.Refuse(reply)
	}
	if !r.EndToEnd {
		x.meetExpectation(r)
	}
	resp := x.Serve(x.upgrade)
	x.last = x.last || x.HasFlag(stream.DownstreamProtocol) && !x.conn.m.protocol.http1KeepsConn
	return resp
}

// end is deferred, and gives the time.
func (x *exchange) end(now *time.Time) {
	if !x.sent {
		x.stream.Reset()
	}
	took := time.Since(x.Start)
	*now = x.Start.Add(took)
	record(x.conn.m.stats.requestTime, took)
	x.End(!x.sent)
	if x.reset != nil {
		x.reset.Stop()
	}
	if x.conn.http2 {
		x.timer.Stop()
		x.cancel(nil)
	}
	// Only an HTTP/1 stream agrees. It has no timer of its own, and nothing aborts it once it has been sent.
	if x.sent && x.reset == nil && x.Recycle() && httpio.Recycle(x.stream) {
		*x = exchange{}
		exchanges.Put(x)
	}
}

// Aborted is [httpio.Watcher.Aborted].
func (x *exchange) Aborted(cause error) { x.cancel(cause) }

// replyTimeout is how long a request that has timed out may take to say so.
const replyTimeout = time.Second

// Cancel is [router.Client.Cancel].
func (x *exchange) Cancel(cause error) {
	x.cancel(cause)
	x.reset = time.AfterFunc(replyTimeout, func() {
		if !x.answered.Load() {
			x.conn.m.fc.Logger.Error("a filter or a policy blocks a request that has ended, which is reset", "cause", cause)
		}
		x.stream.Reset()
	})
}
