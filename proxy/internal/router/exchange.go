package router

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/relay"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/tracing"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// Client is the side from which a request came.
type Client interface {
	// Cancel ends the request's context with a cause: a timeout has struck, or the request's body is broken. The client
	// then gets a moment to take a reply, after which a write that is blocked must fail.
	//
	// It is called at most once, on any goroutine, and not after End. It must not block, nor call the exchange.
	Cancel(cause error)
}

// Start is what an exchange begins with.
type Start struct {
	// Request is the exchange's to change. It needs Method, RequestURI, Host, Proto and its numbers, Header, ContentLength,
	// Body and a context, but no URL. Its context must also end if the client goes. Closing its Body must not block, and
	// must end a Read; its Trailer, if not nil, is filled before the body ends.
	Request *http.Request
	Client  Client
	Timer   *Timer
	// Began is when the head began to arrive.
	Began time.Time
	// Prompt says that all of it had arrived then.
	Prompt bool
	// Scheme is the one that the client has named, in :scheme or an absolute URL. It may be empty.
	Scheme string
	// Secure says that the request must not go to any host in plaintext.
	Secure bool
	// KeepsHeaders says that the caller may keep the request's and the response's headers, so none may use the exchange's memory.
	KeepsHeaders bool
	// Interim is given the 1xx responses of each attempt, on the exchange's goroutine. If it is nil, they are dropped.
	Interim func(status int, h http.Header) error
}

// Exchange is one request and its response.
type Exchange struct {
	filter.Exchange

	rt     *Router
	conn   *Conn
	ctx    context.Context // the client's; a filter may give the request one that derives from it
	clock  clock
	body   requestBody
	url    url.URL
	random uint64

	interim func(status int, h http.Header) error // may be nil
	scheme  sentScheme

	secure  bool   // as in Start
	failure error  // what explain was last given
	control bool   // the request may have x-envoy headers
	upgrade string // the protocol that the client asks for
	idle    time.Duration
	port    string // that normalising took from a CONNECT request's host, with its colon

	table   *boundTable       // nil if there is none
	route   *route.Route      // nil if none matches
	target  *route.Target     // nil unless the route forwards
	cluster *upstream.Cluster // the target's, when it was chosen
	edits   *route.Edits      // may be nil
	steps   []chain.Step      // the filters that have run, and then those of the current route
	step    int               // the one whose Request hook runs

	trace      tracing.Request
	forwarding forwarding
	visited    []string // the names of the routes whose redirects have been followed
	response   *http.Response
	tunnel     io.ReadWriteCloser

	// Room for the first attempt.
	out    http.Request
	outURL url.URL

	values [12]string // room for the values of added headers
	used   int
}

// Begin starts an exchange, which must be the zero value. Until Serve or Refuse, the caller may change the request.
func (x *Exchange) Begin(c *Conn, s Start) {
	rt, req := c.router, s.Request
	x.rt, x.conn, x.ctx, x.idle = rt, c, req.Context(), rt.streamIdle
	x.Router, x.Hint = x, c.hint()
	x.Peer, x.Client, x.Start = c.peer, c.peer.Remote, s.Began
	x.Request, x.Protocol, x.Scheme = req, protocolName(req.Proto), "http"
	x.secure, x.scheme.sent = s.Secure, s.Scheme
	if c.peer.TLS != nil || s.Secure {
		x.Scheme = "https"
	}
	req.URL, req.TLS, x.interim = &x.url, c.peer.TLS, s.Interim
	if s.KeepsHeaders {
		x.used = len(x.values)
	}
	rt.stats.requests.Add(1)
	rt.stats.active.Add(1)

	x.clock.start, x.clock.client, x.clock.timer = s.Began, s.Client, s.Timer
	var now time.Duration
	if !s.Prompt {
		now = x.clock.touch()
	}
	if req.Body == nil || req.Body == http.NoBody {
		req.Body, x.clock.received = http.NoBody, max(now, 1)
	} else {
		x.body.from, x.body.clock = req.Body, &x.clock
		req.Body, x.clock.body = &x.body, &x.body
	}
	x.clock.run(x.idle)
}

func protocolName(proto string) string {
	if proto == "HTTP/2.0" {
		return "HTTP/2"
	}
	return proto
}

// Serve answers a request whose head is well formed, and has lost its hop-by-hop headers but for the two of an upgrade, whose
// protocol is given. RequestURI is a path, "*", or the authority of a CONNECT.
//
// The response's body is [http.NoBody] or an [httpio.Body], and End closes it. If a read of it fails, or the response is nil,
// the stream must be reset.
func (x *Exchange) Serve(upgrade string) *http.Response {
	x.upgrade, x.random = upgrade, rand.Uint64()
	if x.Request.Method == http.MethodConnect {
		x.upgrade = route.Connect
	}
	if x.rt.fc.Overloaded() {
		x.rt.stats.overloaded.Add(1)
		return x.Refuse(x.rt.overloaded)
	}
	if refusal := x.normalize(); refusal != nil {
		return x.Refuse(refusal)
	}
	x.table = x.rt.routes.load()
	if refusal := x.forwardHeaders(); refusal != nil {
		return x.Refuse(refusal)
	}
	x.findFirstRoute()
	x.beginTrace()
	for {
		if reply := x.runRequestHooks(); reply != nil {
			return x.finish(x.answer(reply))
		}
		redirects := len(x.visited)
		if resp := x.dispatch(); len(x.visited) == redirects {
			return x.finish(resp)
		}
	}
}

func (x *Exchange) beginTrace() {
	if x.rt.tracing == nil {
		return
	}
	x.trace.Begin(x.rt.tracing, x.routeTracing(), &x.Info, x.fromOutside(), x.set)
}

func (x *Exchange) routeTracing() *tracing.Route {
	if x.route == nil {
		return nil
	}
	return x.route.Tracing
}

func (x *Exchange) fromOutside() bool { return x.rt.trust.usePeer && !x.Internal }

// Refuse is [Exchange.Serve] for a request that is to get this reply instead. The head may have only what could be read.
func (x *Exchange) Refuse(reply *filter.Reply) *http.Response {
	if x.url == (url.URL{}) {
		x.url.Opaque = x.Request.RequestURI // for the log
	}
	return x.finish(x.render(reply))
}

// Failure returns the error for which the response of Serve stands. It is nil if a host, a filter or the route has answered.
func (x *Exchange) Failure() error {
	switch x.Details {
	case noRoute.Details:
		return inproc.ErrNoRoute
	case routeClosed.Details:
		return lds.ErrClosedPart
	}
	if _, filters := errors.AsType[*filter.Reply](x.failure); filters {
		return nil
	}
	return x.failure
}

// RequestReceived reports whether the request's body has been read to its end.
func (x *Exchange) RequestReceived() bool { return x.clock.receivedAt() != 0 }

// Reroute is [filter.Router.Reroute].
func (x *Exchange) Reroute() {
	if x.step >= len(x.steps) {
		return // not from a Request hook
	}
	done := x.steps[: x.step+1 : x.step+1]
	if x.rt.routes.scopes != nil {
		x.findTable()
	}
	x.findRoute()
	x.trace.Reroute(x.routeTracing(), &x.Info, x.fromOutside(), x.set)
	for _, s := range x.steps {
		if s.Index > done[x.step].Index {
			done = append(done, s)
		}
	}
	x.steps = done
}

// findRoute matches the request, and takes over the route's filters and limits.
func (x *Exchange) findRoute() {
	rt, q := x.rt, route.Query{Info: &x.Info, Head: x.Head(), Random: x.random}
	x.route, x.target, x.Route, x.Cluster, x.edits, x.steps = nil, nil, nil, nil, nil, rt.chain.Steps
	if x.table != nil && q.Head.Path != "*" {
		x.route = x.table.Match(q)
	}
	x.idle = rt.streamIdle
	whole := rt.streamLimit
	if x.route != nil {
		x.Route, x.edits = &x.route.Info, &x.route.Edits
		level := x.route.Chain
		if f := x.route.Forward; f != nil {
			x.target = f.Target(q)
			x.Cluster, x.edits, level = x.target.Cluster(q.Head), &x.target.Edits, x.target.Chain
			x.idle, whole = f.Idle(x.idle), f.Stream(q.Head, whole)
		}
		x.steps = nil
		if !x.closed() {
			x.steps = x.table.chains[level].Steps
		}
	}
	x.cluster = x.Cluster
	x.clock.setStream(x.idle, rt.requestLimit, whole)
}

func (x *Exchange) closed() bool { return x.route != nil && (x.route.Closed || x.table.chains == nil) }

// barred returns the reply to a request that may not take its route, or nil.
func (x *Exchange) barred() *filter.Reply {
	switch {
	case x.closed():
		return routeClosed
	case x.upgrade != "" && !x.mayUpgrade():
		return upgradeRefused
	}
	return nil
}

func (x *Exchange) mayUpgrade() bool {
	name := match.Lower(x.upgrade)
	if x.target != nil {
		if enabled, ok := x.route.Forward.Upgrades[name]; ok {
			return enabled
		}
	}
	// As in Envoy, a CONNECT request that has no route is told so.
	return x.rt.upgrades[name] || x.route == nil && x.Request.Method == http.MethodConnect
}

// dispatch does what the route says. It returns nil if the client has gone, or a redirect is being followed.
func (x *Exchange) dispatch() *http.Response {
	stats := &x.rt.stats
	stats.routed.Add(1)
	switch to := x.route; {
	case to == nil:
		stats.noRoute.Add(1)
		return x.render(noRoute)
	case to.Redirect != nil:
		stats.redirects.Add(1)
		header := http.Header{"Location": {to.Redirect.Location(&x.Info)}}
		return x.render(&filter.Reply{Status: to.Redirect.Status, Header: header, Details: "direct_response"})
	case to.Direct != nil:
		stats.direct.Add(1)
		return x.render(x.direct(to.Direct))
	}
	return x.forward()
}

func (x *Exchange) direct(d *route.Direct) *filter.Reply {
	reply := &filter.Reply{Status: d.Status, Body: d.Body, Details: "direct_response"}
	if d.Format != nil {
		x.Status, x.LocalReply = d.Status, d.Body
		reply.Body, reply.Header = string(d.Format.Append(nil, &x.Info)), http.Header{"Content-Type": {d.Format.ContentType}}
	}
	return reply
}

// Wrote counts bytes of the response's body that the client has taken.
func (x *Exchange) Wrote(n int) {
	x.Sent += int64(n)
	x.clock.touch()
}

// Tunnel reports whether the response opens a tunnel. The caller then sends its head, and calls [Exchange.Relay].
func (x *Exchange) Tunnel() bool { return x.tunnel != nil }

// Relay copies between the client's end of a tunnel and the host's, as [relay.Run] does.
func (x *Exchange) Relay(client io.ReadWriteCloser) {
	x.clock.clear(streamIdle) // the clock no longer sees the traffic
	result := relay.Run(x.ctx, client, x.tunnel, x.idle, relay.Meters{})
	x.Received, x.Sent = result.Received, result.Sent
	switch {
	case result.Idle:
		x.note(x.explain(errStreamIdle))
	case x.ctx.Err() != nil:
		x.note(x.explain(context.Cause(x.ctx)))
	}
}

// End ends the exchange. Aborted says that the response was not sent whole.
func (x *Exchange) End(aborted bool) {
	x.clock.stop()
	x.noteEnd(aborted)
	if x.response != nil {
		x.response.Body.Close()
	}
	if x.tunnel != nil {
		x.tunnel.Close()
	}
	x.forwarding.close()
	if x.body.from != nil {
		x.body.Close()
	}

	rt := x.rt
	if len(rt.logs) > 0 || len(x.steps) > 0 || x.trace.Sampled() {
		x.Received += x.body.count.Load()
		x.RequestDuration, x.Duration = x.clock.receivedAt(), time.Since(x.Start)
		x.runEndHooks()
		rt.logs.Write(&x.Info)
		x.trace.End(&x.Info)
	}
	rt.stats.active.Add(-1)
	if class := x.Status / 100; 0 < class && class < len(rt.stats.byClass) {
		rt.stats.byClass[class].Add(1)
		rt.stats.completed.Add(1)
	}
}

// noteEnd gives the log the trailers, or else the reason why the response was cut short.
func (x *Exchange) noteEnd(aborted bool) {
	cause := x.forwarding.body.failure()
	if !aborted && x.response != nil {
		x.Trailer = x.response.Trailer
	}
	if x.response != nil && (aborted || cause != nil) {
		if guarded, ok := x.response.Body.(*filteredBody); ok {
			cause = cmp.Or(cause, guarded.failure())
		}
		x.noteCutShort(cmp.Or(context.Cause(x.ctx), cause, httpio.ErrClientGone))
	}
	switch {
	case !aborted:
	case x.HasFlag(stream.DownstreamTerminated) || x.HasFlag(stream.DownstreamReset):
		x.rt.stats.receivedResets.Add(1)
	default:
		x.rt.stats.sentResets.Add(1)
	}
}
