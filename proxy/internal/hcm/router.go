package hcm

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/upstream"
)

// dispatch is the router: it does what the route says. The request's head is in x.info; r gives its body.
func (x *exchange) dispatch(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	switch to := x.route; {
	case to == nil:
		x.m.stats.noRoute.Add(1)
		x.reply(w, noRoute)
	case to.Redirect != nil:
		x.m.stats.redirects.Add(1)
		x.set(w.Header(), "Location", to.Redirect.Location(&x.info.Request))
		x.reply(w, &localReply{status: to.Redirect.Status, details: "direct_response"})
	case to.Direct != nil:
		x.m.stats.direct.Add(1)
		x.reply(w, &localReply{status: to.Direct.Status, body: to.Direct.Body, details: "direct_response"})
	default:
		f := forwarding{exchange: x, Forward: to.Forward}
		f.run(ctx, w, r)
	}
}

// forwarding is an exchange on its way to a cluster.
type forwarding struct {
	*exchange
	*route.Forward

	cluster *upstream.Cluster
	hint    upstream.Hint
	policy  *route.RetryPolicy // nil if there is none
	retries int                // how many the request may have
	timeout time.Duration
	perTry  time.Duration
	short   []byte   // the whole body, if it is short
	replay  *replay  // any other body; nil if there is none
	cookies []string // made up for hashing

	endTry  context.CancelCauseFunc // nil if the attempt has no context of its own
	sending *attemptBody
}

func (f *forwarding) run(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	head := &f.info.Request
	f.cluster = f.target.Cluster(head)
	f.info.Cluster = f.cluster.Name()
	f.readLimits()
	f.rewrite()
	if !httpguts.ValidHostHeader(head.Host) { // rewritten from something that the client sent
		f.reply(w, badRequest("invalid_authority"))
		return
	}
	f.buildHint()

	if err := f.takeBody(r); err != nil {
		f.fail(ctx, w, err)
		return
	}
	if f.replay != nil {
		defer f.replay.close()
	}

	f.clock.set(responseLimit, f.timeout)
	defer f.clock.set(responseLimit, 0)
	defer f.abandonTry(nil)
	began := time.Now()
	if resp, err := f.tryUntilDone(ctx, r); err != nil {
		f.fail(ctx, w, err)
	} else {
		f.respond(ctx, w, resp, began)
	}
}

// takeBody reads a short body, or prepares to stream a longer one. Mirrors go out once it is complete.
func (f *forwarding) takeBody(r *http.Request) (err error) {
	mirror := f.prepareMirrors()
	switch {
	case r.Body == nil || r.Body == http.NoBody:
	case 0 < r.ContentLength && r.ContentLength <= min(maxShort, f.BufferLimit) && len(r.Trailer) == 0:
		f.short, err = readShort(r)
	default:
		f.replay = newReplay(r, &f.clock, f.BufferLimit, f.retries > 0)
		if f.replay.complete = mirror; !f.http1 || f.m.protocol.trailers {
			f.replay.trailer = r.Trailer
		}
		return nil
	}
	if mirror != nil && err == nil {
		mirror(f.short)
	}
	return err
}

// fail answers a request that got no response from upstream.
func (f *forwarding) fail(ctx context.Context, w http.ResponseWriter, err error) {
	reply := f.explain(ctx, err)
	if reply == nil {
		panic(http.ErrAbortHandler)
	}
	if errors.Is(err, upstream.ErrOverflow) && !f.m.quiet {
		f.set(w.Header(), "X-Envoy-Overloaded", "true")
	}
	f.annotate(w.Header())
	f.reply(w, reply)
}

// readLimits takes the timeouts and retries from the route, and from the headers of an internal request.
func (f *forwarding) readLimits() {
	head := &f.info.Request
	f.timeout, f.policy = f.Response(head), f.Retry
	if f.control {
		asked := head.First("X-Envoy-Upstream-Rq-Timeout-Ms")
		if f.m.respectExpected {
			asked = cmp.Or(head.First("X-Envoy-Expected-Rq-Timeout-Ms"), asked)
		}
		if ms, err := strconv.ParseUint(asked, 10, 32); err == nil {
			f.timeout = time.Duration(ms) * time.Millisecond
		}
		f.policy = f.policy.WithHeaders(head)
		f.remove(routerHeaders)
	}
	if f.policy == nil {
		return
	}
	if f.timeout == 0 || f.policy.PerTry < f.timeout {
		f.perTry = f.policy.PerTry
	}
	if f.policy.Covers(head) {
		f.retries = f.policy.Retries
	}
}

// rewrite makes the route's changes to the request's head.
func (f *forwarding) rewrite() {
	head, quiet := &f.info.Request, f.m.quiet
	h := head.Header
	f.tellTimeout(f.timeout)
	f.target.Edits.Request.Apply(h, &f.info)
	host, path := f.Rewrite(f.target, &f.info)
	f.setHost(host)
	if path != head.Path && !quiet {
		f.set(h, "X-Envoy-Original-Path", head.Path)
	}
	head.Path = path
	if _, ok := h["User-Agent"]; !ok {
		h["User-Agent"] = nil // or net/http adds its own
	}
}

// tellTimeout tells the upstream how long the next attempt may take, when left remains of the route's timeout.
func (f *forwarding) tellTimeout(left time.Duration) {
	expected := cmp.Or(f.perTry, f.timeout)
	if expected == 0 {
		return
	}
	if f.timeout > 0 {
		expected = min(expected, left)
	}
	head, ms := &f.info.Request, max(expected.Milliseconds(), 1)
	if !f.m.quiet {
		f.set(head.Header, "X-Envoy-Expected-Rq-Timeout-Ms", strconv.FormatInt(ms, 10))
	}
	if f.FollowsGRPCTimeout(head) {
		f.set(head.Header, "Grpc-Timeout", route.FormatGRPCTimeout(ms))
	}
}

func (f *forwarding) setHost(host string) {
	head := &f.info.Request
	if host == head.Host {
		return
	}
	if f.info.Attempts <= 1 { // later, head.Host is not the client's
		if f.AppendForwardedHost {
			f.extend(head.Header, "X-Forwarded-Host", ",", head.Host)
		}
		if !f.m.quiet {
			f.set(head.Header, "X-Envoy-Original-Host", head.Host)
		}
	}
	head.Host = host
}

func (f *forwarding) buildHint() {
	f.hint = f.conn.peer.Hint()
	f.hint.Subset, f.hint.HighPriority = f.target.Subset, f.HighPriority
	f.hint.Hash, f.hint.HasHash, f.cookies = route.Hash(cmp.Or(f.cluster.HashPolicy(), f.Hash), &f.info, f.hint.Downstream)
}

// annotate adds the router's own headers to a response.
func (f *forwarding) annotate(h http.Header) {
	if f.AttemptsInResponse && f.info.Attempts > 0 {
		f.set(h, "X-Envoy-Attempt-Count", strconv.Itoa(f.info.Attempts))
	}
	for _, cookie := range f.cookies {
		h.Add("Set-Cookie", cookie)
	}
}
