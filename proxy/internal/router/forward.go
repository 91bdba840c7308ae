package router

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// forwarding is the state of an exchange on its way to a cluster.
type forwarding struct {
	*route.Forward

	policy       *route.RetryPolicy // nil if there is none
	covered      bool               // the policy applies to this request
	hedges       bool
	retried      bool
	quietTimeout bool // a timeout gets status 204
	retries      int  // how many the request may have
	timeout      time.Duration
	perTry       time.Duration
	replay       *httpio.Replay // nil if there is no body
	cookies      []string       // made up for hashing

	ctx     context.Context         // the latest attempt's
	endTry  context.CancelCauseFunc // nil if that is the request's own
	body    hostBody
	handled func() // waits for the program's handler; may be nil
}

// wholeBody returns the request's body, which may be empty, if all of it has been read and is still kept.
func (f *forwarding) wholeBody() (body []byte, ok bool) {
	if f.replay == nil {
		return nil, true
	}
	return f.replay.Whole()
}

func (f *forwarding) close() {
	f.body.Close()
	if f.endTry != nil {
		f.endTry(nil)
	}
	if f.replay != nil {
		f.replay.Close()
	}
	if f.handled != nil {
		f.handled()
	}
}

// forward sends the request to its cluster. It returns nil if the client has gone, or a redirect is being followed.
func (x *Exchange) forward() *http.Response {
	f, head := &x.forwarding, x.Head()
	f.Forward = x.route.Forward
	if x.Cluster == x.cluster || x.Cluster == nil { // a filter may have changed the header that names it
		x.Cluster = x.target.Cluster(head)
	}
	x.readLimits(head)
	x.rewrite()
	if !httpio.ValidHost(x.Request.Host) { // rewritten from something that the client sent
		return x.render(Refusal(http.StatusBadRequest, "invalid_authority"))
	}
	x.completeHint()
	x.takeBody()

	began := x.clock.beginResponseLimit(f.timeout)
	resp, err := x.tryUntilDone()
	if err == nil && x.follow(resp) {
		return nil
	}
	if f.replay != nil {
		f.replay.Commit()
	}
	if err != nil {
		return x.fail(err)
	}
	return x.respond(resp, began)
}

// takeBody prepares the body for one attempt after another, and for the mirrors.
func (x *Exchange) takeBody() {
	req, limit := x.Request, x.Route.BufferLimit
	mirror := x.prepareMirrors()
	if req.Body == nil || req.Body == http.NoBody {
		mirror.send(nil)
		return
	}
	var body io.ReadCloser = &x.body
	if req.Body != body {
		body = &filteredBody{x: x, from: req.Body, request: true}
	}
	if req.ContentLength > limit {
		limit = 0 // it can be repeated only while none of it has been read
	}
	x.forwarding.replay = httpio.NewReplay(mirror.watch(body, req), limit)
}

// fail answers a request that got no response from upstream.
func (x *Exchange) fail(err error) *http.Response {
	x.clock.clear(responseLimit, tryIdle)
	err = cmp.Or(context.Cause(x.Context()), err)
	reply := x.explain(err)
	if resets(reply) {
		return x.render(reply)
	}
	own := *reply
	own.Header = reply.Header.Clone()
	if own.Header == nil {
		own.Header = http.Header{}
	}
	if errors.Is(err, upstream.ErrOverflow) && !x.rt.quiet {
		x.set(own.Header, "X-Envoy-Overloaded", "true")
	}
	if errors.Is(err, upstream.ErrDropped) && !x.rt.quiet {
		x.set(own.Header, "X-Envoy-Drop-Overload", "true")
	}
	if x.forwarding.quietTimeout && x.HasFlag(stream.UpstreamTimeout) && own.Status == http.StatusGatewayTimeout {
		own.Status, own.Body = http.StatusNoContent, ""
	}
	x.annotate(own.Header)
	return x.render(&own)
}

// readLimits takes the timeouts and retries from the route, and from the headers of an internal request.
func (x *Exchange) readLimits(head *match.Head) {
	f := &x.forwarding
	f.timeout, f.policy, f.hedges = f.Response(head), f.Retry, f.Hedge
	if x.control && hasControlHeaders(head.Header) {
		asked := x.first("X-Envoy-Upstream-Rq-Timeout-Ms")
		if x.rt.respectExpected {
			asked = cmp.Or(x.first("X-Envoy-Expected-Rq-Timeout-Ms"), asked)
		}
		if ms, err := strconv.ParseUint(asked, 10, 32); err == nil {
			f.timeout = time.Duration(ms) * time.Millisecond
		}
		if asked := x.first("X-Envoy-Hedge-On-Per-Try-Timeout"); asked == "true" || asked == "false" {
			f.hedges = asked == "true"
		}
		f.quietTimeout = head.Header["X-Envoy-Upstream-Rq-Timeout-Alt-Response"] != nil
		f.policy = f.policy.WithHeaders(head)
		x.remove(routerHeaders)
	}
	if f.policy != nil && (f.timeout == 0 || f.policy.PerTry < f.timeout) {
		f.perTry = f.policy.PerTry
	}
	f.covered = f.policy.Covers(head)
	if f.covered {
		f.retries = f.policy.Retries
	}
	// Two hosts cannot share a tunnel, nor both tell the client to go on.
	f.hedges = f.hedges && f.covered && f.perTry > 0 && x.upgrade == "" && head.Header["Expect"] == nil
}

// rewrite makes the route's changes to the request's head.
func (x *Exchange) rewrite() {
	f, req := &x.forwarding, x.Request
	req.Host += x.port
	x.tellTimeout(f.timeout)
	x.tellAttempt(1)
	x.target.Edits.Request.Apply(req.Header, &x.Info)
	host, path := f.Rewrite(x.target, &x.Info)
	x.setHost(host)
	if path == "" {
		return
	}
	if original := x.Head().Path; path != original && !x.rt.quiet {
		x.set(req.Header, "X-Envoy-Original-Path", original)
	}
	x.SetPath(path)
}

// tellTimeout tells the upstream how long the next attempt may take, when left remains of the route's timeout.
func (x *Exchange) tellTimeout(left time.Duration) {
	f := &x.forwarding
	expected := cmp.Or(f.perTry, f.timeout)
	if f.hedges {
		expected = f.timeout
	}
	if expected == 0 {
		return
	}
	if f.timeout > 0 {
		expected = min(expected, left)
	}
	h, ms := x.Request.Header, max(expected.Milliseconds(), 1)
	if !x.rt.quiet {
		x.set(h, "X-Envoy-Expected-Rq-Timeout-Ms", f.FormatMillis(ms))
	}
	if f.FollowsGRPCTimeout(&match.Head{Header: h}) {
		x.set(h, "Grpc-Timeout", route.FormatGRPCTimeout(ms))
	}
}

func (x *Exchange) tellAttempt(n int) {
	if x.forwarding.AttemptsInRequest {
		x.set(x.Request.Header, "X-Envoy-Attempt-Count", strconv.Itoa(n))
	}
}

// setHost does nothing if host is empty.
func (x *Exchange) setHost(host string) {
	req := x.Request
	if host == "" || host == req.Host {
		return
	}
	if x.Attempts <= 1 { // later, the host is not the client's
		if x.forwarding.AppendForwardedHost {
			x.extend(req.Header, "X-Forwarded-Host", ",", req.Host)
		}
		if !x.rt.quiet {
			x.set(req.Header, "X-Envoy-Original-Host", req.Host)
		}
	}
	req.Host = host
}

// completeHint adds what the route says, where no filter has said otherwise.
func (x *Exchange) completeHint() {
	f, hint := &x.forwarding, &x.Hint
	hint.HighPriority = hint.HighPriority || f.HighPriority
	if hint.Subset == nil {
		hint.Subset = x.target.Criteria(&x.Info)
	}
	if !hint.HasHash {
		hint.Hash, hint.HasHash, f.cookies = route.Hash(cmp.Or(x.Cluster.HashPolicy(), f.Hash), &x.Info, &x.Peer.Downstream)
	}
}

// annotate adds the router's own headers to a response.
func (x *Exchange) annotate(h http.Header) {
	f := &x.forwarding
	if f.AttemptsInResponse && x.Attempts > 0 {
		x.set(h, "X-Envoy-Attempt-Count", strconv.Itoa(x.Attempts))
	}
	for _, cookie := range f.cookies {
		h.Add("Set-Cookie", cookie)
	}
}
