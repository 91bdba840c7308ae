package router

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
)

// adopt takes over a response that a host or a filter has made, and applies the route's edits.
func (x *Exchange) adopt(resp *http.Response) {
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if duplex, ok := resp.Body.(io.ReadWriteCloser); ok && x.opensTunnel(resp.StatusCode) {
		x.tunnel, resp.Body = duplex, http.NoBody
	}
	x.editResponse(resp)
}

func (x *Exchange) opensTunnel(status int) bool {
	if x.Request.Method == http.MethodConnect {
		return status/100 == 2
	}
	return status == http.StatusSwitchingProtocols && x.upgrade != ""
}

func (x *Exchange) editResponse(resp *http.Response) {
	x.Status, x.Response = resp.StatusCode, resp.Header
	if x.edits != nil {
		x.edits.Response.Apply(resp.Header, &x.Info)
	}
}

// finish passes a response through the filters, and adds what the connection manager adds. Nil stays nil.
func (x *Exchange) finish(resp *http.Response) *http.Response {
	if resp != nil && len(x.steps) > 0 {
		resp = x.filterResponse(resp)
	}
	if resp == nil {
		x.Status = 0
		return nil
	}
	if x.tunnel != nil && !x.opensTunnel(resp.StatusCode) { // a filter has changed the status
		x.tunnel.Close()
		x.tunnel = nil
	}
	if x.rt.requestLimit > 0 {
		x.clock.clear(requestLimit)
	}

	rt, h := x.rt, resp.Header
	x.response, x.Status, x.Response = resp, resp.StatusCode, h
	delete(h, "Transfer-Encoding")
	if len(h["Date"]) == 0 {
		x.set(h, "Date", rt.date.now())
	}
	if rt.serverRule == hcmv3.HttpConnectionManager_OVERWRITE || rt.serverRule == hcmv3.HttpConnectionManager_APPEND_IF_ABSENT && len(h["Server"]) == 0 {
		x.set(h, "Server", rt.serverName)
	}
	if rt.trust.via != "" {
		x.extend(h, "Via", ", ", rt.trust.via)
	}
	x.trace.Respond(&x.Info, x.set)
	if rt.echoRequestID {
		if ids := x.Request.Header["X-Request-Id"]; len(ids) > 0 {
			x.set(h, "X-Request-Id", ids[0])
		}
	}
	return resp
}

func (x *Exchange) filterResponse(resp *http.Response) *http.Response {
	failure := x.runResponseHooks(resp)
	switch resp.Body.(type) {
	case nil:
		resp.Body = http.NoBody
	case *hostBody, *localBody[string]:
	default:
		if resp.Body != http.NoBody {
			resp.Body = &filteredBody{x: x, from: resp.Body}
		}
	}
	if failure == nil && (resp.StatusCode > 999 || resp.StatusCode < http.StatusOK && (x.tunnel == nil || !x.opensTunnel(resp.StatusCode))) {
		failure = &filter.Reply{Status: http.StatusInternalServerError, Details: "filter_set_invalid_status"}
	}
	if failure == nil {
		return resp
	}
	resp.Body.Close()
	return x.render(failure)
}

// hostBody is the body of a host's response. It tells the clock what happens, and keeps the reason of a failure.
type hostBody struct {
	firstError
	from   io.ReadCloser
	clock  *clock
	ctx    context.Context // the attempt's
	grpc   *http.Response  // set if a failure is to become a status in the trailers
	closed atomic.Bool
}

func (b *hostBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	switch {
	case err == nil:
		b.clock.touch()
	case err == io.EOF: //nolint:errorlint // only the bare one ends a body
		b.clock.clear(responseLimit, tryIdle)
	case !b.closed.Load():
		if cause := context.Cause(b.ctx); cause != nil {
			err = cause
		}
		b.fail(err)
		if b.grpc != nil && !clientGone(err) {
			reply := replyFor(err, http.StatusGatewayTimeout)
			b.grpc.Trailer = http.Header{}
			httpio.SetGRPCStatus(b.grpc.Trailer, grpcCode(reply, reply.Status), strings.Replace(reply.Body, "before headers", "after headers", 1))
			return n, io.EOF
		}
	}
	return n, err
}

func (b *hostBody) Ready() bool { return httpio.Ready(b.from) }
func (b *hostBody) Wait()       { httpio.Wait(b.from) }

func (b *hostBody) Close() error {
	if b.from == nil || b.closed.Load() || b.closed.Swap(true) {
		return nil
	}
	return b.from.Close()
}

// respond takes over the host's response to an attempt that was sent at the given time.
func (x *Exchange) respond(resp *http.Response, began time.Duration) *http.Response {
	f, h := &x.forwarding, resp.Header
	x.Details, x.UpstreamProtocol, x.ResponseDuration = "via_upstream", protocolName(resp.Proto), max(x.clock.touch(), 1)

	_, duplex := resp.Body.(io.ReadWriteCloser)
	tunnel := duplex && x.opensTunnel(resp.StatusCode)
	switched := tunnel && resp.StatusCode == http.StatusSwitchingProtocols && strings.EqualFold(h.Get("Upgrade"), x.upgrade)
	if resp.StatusCode < http.StatusOK && !switched {
		resp.Body.Close()
		return x.fail(httpio.ErrProtocol)
	}
	RemoveHopHeaders(h)
	if switched {
		x.set(h, "Connection", "Upgrade")
		x.set(h, "Upgrade", x.upgrade)
	}
	if !x.rt.quiet {
		x.set(h, "X-Envoy-Upstream-Service-Time", strconv.FormatInt(max(x.ResponseDuration-max(began, x.clock.receivedAt()), 0).Milliseconds(), 10))
	}
	x.annotate(h)

	if tunnel || resp.Body == http.NoBody {
		x.clock.clear(responseLimit, tryIdle)
	} else {
		f.body.from, f.body.clock, f.body.ctx = resp.Body, &x.clock, f.ctx
		if x.Request.ProtoMajor == 2 && resp.ContentLength < 0 && (&match.Head{Header: h}).IsGRPC() {
			f.body.grpc = resp
		}
		resp.Body = &f.body
	}
	x.adopt(resp)
	return resp
}

// dateCache formats the time once a second.
type dateCache struct{ last atomic.Pointer[date] }

type date struct {
	second int64
	text   string
}

func (c *dateCache) now() string {
	now, last := time.Now(), c.last.Load()
	if last == nil || last.second != now.Unix() {
		last = &date{now.Unix(), now.UTC().Format(http.TimeFormat)}
		c.last.Store(last)
	}
	return last.text
}
