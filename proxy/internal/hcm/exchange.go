package hcm

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"time"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// exchange is one request and its response. It is the ResponseWriter that the filters see.
type exchange struct {
	m       *manager
	conn    *conn
	client  http.ResponseWriter
	ctx     context.Context
	unwatch func() bool // may be nil
	clock   clock
	info    stream.Info
	body    clientBody
	url     url.URL

	http1    bool
	internal bool   // the client may steer the router with x-envoy headers
	control  bool   // the request has x-envoy headers
	upgrade  string // the protocol that the client asks for
	idle     time.Duration
	last     bool   // the connection must not carry another request
	shownURI string // the target as the middleware got it

	route  *route.Route  // nil if none matches
	target *route.Target // nil unless the route forwards
	edits  *route.Edits  // nil once the response has had them

	hijacked, unflushed bool
	borrowed            bool // ctx is the connection's

	values [8]string // room for the values of added headers
	used   int
}

type exchangeKey struct{}

func newExchange(c *conn, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{m: c.m, conn: c, client: w, http1: !c.http2.Load(), idle: c.m.timeouts.streamIdle}
	x.info = stream.Info{
		Peer: c.peer, Client: c.peer.Remote, Start: time.Now(), Protocol: protocolName(r.Proto),
		Request: stream.Head{Method: r.Method, Scheme: c.scheme(), Host: r.Host, Path: r.RequestURI, Header: r.Header},
	}
	x.clock.start, x.clock.client = x.info.Start, w
	if x.clock.received = r.ContentLength == 0; x.clock.received {
		r.Body = http.NoBody
	} else {
		x.body.from, x.body.clock = r.Body, &x.clock
		r.Body = &x.body
	}
	if x.http1 {
		c.keeper.take(&x.clock)
	} else {
		new(keeper).take(&x.clock)
	}
	return x
}

func protocolName(proto string) string {
	if proto == "HTTP/2.0" {
		return "HTTP/2"
	}
	return proto
}

func (c *conn) scheme() string {
	if c.peer.TLS != nil {
		return "https"
	}
	return "http"
}

func (x *exchange) serve(r *http.Request) {
	m := x.m
	m.stats.requests.Add(1)
	m.stats.activeRequests.Add(1)
	defer x.finish()

	if refusal := x.admit(r); refusal != nil {
		x.openContext(r, false)
		x.clock.set(streamIdle, x.idle)
		x.reply(x, refusal)
		return
	}
	table, ok := m.routes()
	x.forwardHeaders(table)
	if ok && x.info.Request.Path[0] == '/' && r.Method != http.MethodConnect {
		x.route = table.Match(&x.info.Request, x.internal)
	}

	filters, whole := m.chain, m.timeouts.stream
	if x.route != nil {
		x.info.Route, x.edits, filters = x.route.Name, &x.route.Edits, x.route.Chain
		if f := x.route.Forward; f != nil {
			x.target = f.Target(&x.info)
			x.edits, filters = &x.target.Edits, x.target.Chain
			x.idle, whole = f.Idle(x.idle), f.Stream(&x.info.Request, whole)
		}
	}
	x.openContext(r, filters.Handler != nil)
	x.clock.set(streamIdle, x.idle)
	x.clock.set(requestLimit, m.timeouts.request)
	x.clock.set(streamLimit, whole)

	switch {
	case x.upgrade != "" && !x.mayUpgrade():
		x.reply(x, upgradeRefused)
	case filters.Handler == nil:
		x.dispatch(x.ctx, x, r)
	default:
		r = r.WithContext(context.WithValue(x.ctx, exchangeKey{}, x))
		target := urlpath.ForHandler(x.info.Request.Path)
		x.shownURI = target.RequestURI()
		r.URL, r.RequestURI, r.Host, r.TLS = &target, x.info.Request.Path, x.info.Request.Host, x.conn.peer.TLS
		filters.Handler.ServeHTTP(x, r)
	}
	x.flushLast()
}

// exchangeOf returns the exchange of a request that has been through middleware, and takes over what that changed.
func exchangeOf(r *http.Request) *exchange {
	x, ok := r.Context().Value(exchangeKey{}).(*exchange)
	if !ok {
		panic("proxy: middleware passed on a request whose context does not derive from the one it was given")
	}
	head := &x.info.Request
	head.Method, head.Host, head.Header = r.Method, r.Host, r.Header
	if uri := r.URL.RequestURI(); uri != x.shownURI {
		head.Path, x.shownURI = uri, uri
	}
	x.control = true // it may have added some
	return x
}

// routeAfterMiddleware is the end of every chain. The route stays the one that was matched.
func routeAfterMiddleware(w http.ResponseWriter, r *http.Request) {
	exchangeOf(r).dispatch(r.Context(), w, r)
}

// flushLast keeps the end of the response, which net/http sends after the handler returns, under the idle timeout.
func (x *exchange) flushLast() {
	if x.hijacked {
		return
	}
	if x.info.Status == 0 {
		x.WriteHeader(http.StatusOK)
	}
	switch {
	case x.idle == 0:
	case x.http1:
		_ = x.conn.SetWriteDeadline(time.Now().Add(x.idle)) // fails only if the client has gone
	case x.unflushed:
		x.Flush()
	}
}

// finish is deferred. It lets a panic go on as http.ErrAbortHandler, so that net/http cuts the response short.
func (x *exchange) finish() {
	failure := recover()
	if failure != nil {
		x.m.stats.resets.Add(1)
		if failure != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			x.m.fc.Logger.Error("an HTTP filter panicked", "panic", failure, "stack", string(debug.Stack()))
		}
		if x.info.Protocol == "HTTP/1.0" { // where the end of the connection is the end of the body
			x.conn.reset()
		}
	}
	if x.unwatch != nil {
		x.unwatch()
	}
	x.clock.stop()
	if !x.http1 {
		x.clock.keeper.stop()
	}
	x.closeContext()
	if x.hijacked && (failure != nil || x.info.Host != nil) { // a middleware that hijacks may keep the connection
		x.conn.release()
	}
	x.m.stats.activeRequests.Add(-1)
	if class := x.info.Status / 100; 0 < class && class < len(x.m.stats.byClass) {
		x.m.stats.byClass[class].Add(1)
	}
	if len(x.m.logs) > 0 {
		x.info.Received += x.body.count.Load()
		x.info.Duration = time.Since(x.info.Start)
		x.m.logs.Write(&x.info)
	}
	if failure != nil {
		panic(http.ErrAbortHandler)
	}
}

// set sets a header, by its canonical name, mostly without allocating.
func (x *exchange) set(h http.Header, name, value string) {
	if x.used == len(x.values) {
		h[name] = []string{value}
		return
	}
	x.values[x.used] = value
	x.used++
	h[name] = x.values[x.used-1 : x.used : x.used]
}

// extend adds an element to a header's list.
func (x *exchange) extend(h http.Header, name, separator, element string) {
	if list, _ := (&stream.Head{Header: h}).Get(stream.Name(name)); list != "" {
		element = list + separator + element
	}
	x.set(h, name, element)
}

// editResponse applies the route's edits, once.
func (x *exchange) editResponse(h http.Header) {
	if x.edits != nil {
		x.info.Response = h
		x.edits.Response.Apply(h, &x.info)
		x.edits = nil
	}
}

// Header returns the response's headers.
func (x *exchange) Header() http.Header { return x.client.Header() }

// WriteHeader adds what the connection manager adds to every response, and keeps net/http from adding more.
func (x *exchange) WriteHeader(status int) {
	if x.info.Status != 0 {
		return
	}
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		h := x.Header()
		x.finalize(h, status)
		if _, ok := h["Content-Type"]; !ok {
			h["Content-Type"] = nil
		}
		// What is left of an unread body must never be taken for the next request.
		if leaving := x.conn.leaving(); leaving && !x.http1 {
			x.conn.goAway()
		} else if status >= http.StatusOK && x.http1 && (leaving || x.last || !x.clock.hasReceived()) {
			x.set(h, "Connection", "close")
		}
	}
	x.client.WriteHeader(status)
}

func (x *exchange) finalize(h http.Header, status int) {
	m := x.m
	x.info.Status, x.info.Response = status, h
	x.editResponse(h)
	delete(h, "Transfer-Encoding")
	if m.serverRule == hcmv3.HttpConnectionManager_OVERWRITE || m.serverRule == hcmv3.HttpConnectionManager_APPEND_IF_ABSENT && len(h["Server"]) == 0 {
		x.set(h, "Server", m.serverName)
	}
	if m.trust.via != "" {
		x.extend(h, "Via", ", ", m.trust.via)
	}
	if m.echoRequestID {
		if id := x.info.Request.First("X-Request-Id"); id != "" {
			x.set(h, "X-Request-Id", id)
		}
	}
}

// Write sends a part of the response's body.
func (x *exchange) Write(p []byte) (int, error) {
	x.WriteHeader(http.StatusOK)
	n, err := x.client.Write(p)
	x.info.Sent += int64(n)
	x.unflushed = true
	x.clock.touch()
	return n, err
}

// Flush sends what has been written.
func (x *exchange) Flush() {
	x.WriteHeader(http.StatusOK)
	x.unflushed = false
	x.client.(http.Flusher).Flush() // both of net/http's writers are
}

// Hijack takes the HTTP/1 connection away from net/http.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	hijacker, ok := x.client.(http.Hijacker)
	if !ok {
		return nil, nil, http.ErrNotSupported
	}
	x.clock.set(streamIdle, 0) // the clock no longer sees the traffic
	socket, buffered, err := hijacker.Hijack()
	x.hijacked = err == nil
	return socket, buffered, err
}

// Unwrap is for [http.ResponseController].
func (x *exchange) Unwrap() http.ResponseWriter { return x.client }
