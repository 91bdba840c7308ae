package router

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// tryUntilDone returns the result of the last attempt that the retry policy allows.
func (x *Exchange) tryUntilDone() (*http.Response, error) {
	f, ctx := &x.forwarding, x.Context()
	if handler := x.rt.handlers[x.Cluster.Name()]; handler != nil {
		return x.handle(handler)
	}
	if f.hedges {
		return x.hedge()
	}
	var earlier []route.Attempt
	var retry upstream.Retry
	for {
		resp, where, err := x.try()
		again := x.worthRetrying(resp, err)
		retry.Done(err == nil && !again)
		if again {
			retry, again = x.admitRetry()
		}
		if !again {
			return resp, err
		}

		x.abandonTry(resp)
		earlier = append(earlier, where)
		if !backoff.Sleep(ctx, f.policy.Delay(len(earlier), resp)) {
			retry.Done(false)
			return nil, context.Cause(ctx)
		}
		x.prepareRetry(earlier, err)
	}
}

// worthRetrying reports whether the policy would have another attempt follow this result.
func (x *Exchange) worthRetrying(resp *http.Response, err error) bool {
	f := &x.forwarding
	switch {
	case !f.covered || x.Context().Err() != nil:
		return false
	case err != nil:
		return f.policy.RetriesError(err)
	}
	return f.policy.RetriesResponse(resp)
}

// prepareRetry makes the hint and the headers of the next attempt. The error is the last one's, if it had one.
func (x *Exchange) prepareRetry(earlier []route.Attempt, err error) {
	f := &x.forwarding
	f.retried = true
	x.Hint.Avoid = f.policy.Avoid(earlier)
	x.Request.Header = httpio.CloneHeader(x.Request.Header) // the last attempt's codec may not have finished with them
	x.tellTimeout(x.clock.left())
	x.tellAttempt(x.Attempts + 1)
	if f.TimeoutRetryHeader {
		x.set(x.Request.Header, "X-Envoy-Is-Timeout-Retry", strconv.FormatBool(errors.Is(err, upstream.ErrPerTryTimeout)))
	}
}

// admitRetry reports whether another attempt may follow. If so, the last one has lost the request's body, unless that
// has ended.
func (x *Exchange) admitRetry() (upstream.Retry, bool) {
	f := &x.forwarding
	if x.Attempts > f.retries {
		x.Cluster.RetriesExhausted()
		x.Flag(stream.RetriesExceeded)
		return upstream.Retry{}, false
	}
	if f.replay != nil && !f.replay.Repeatable() {
		return upstream.Retry{}, false
	}
	retry, err := x.Cluster.BeginRetry(x.Hint)
	if err != nil {
		x.Failed(err)
		return retry, false
	}
	if _, whole := f.wholeBody(); !whole {
		if _, err := f.replay.Body(); err != nil { // it has just outgrown its limit
			retry.Done(false)
			return upstream.Retry{}, false
		}
	}
	return retry, true
}

// try makes one attempt.
func (x *Exchange) try() (*http.Response, route.Attempt, error) {
	f, out, target := &x.forwarding, &x.out, &x.outURL
	if x.Attempts > 0 || len(x.visited) > 0 { // a codec may not have finished with those
		out, target = new(http.Request), new(url.URL)
	}
	limited := f.policy != nil && f.perTry+f.policy.PerTryIdle > 0
	f.ctx = x.Context()
	if limited {
		f.ctx, f.endTry = context.WithCancelCause(f.ctx)
	}
	x.copyHead(x.withInterim(f.ctx), out, target)
	pick, where, err := x.pick(out)
	if err != nil {
		return nil, where, err
	}
	if limited {
		x.clock.beginTry(f.endTry, f.perTry, f.policy.PerTryIdle)
		defer x.clock.clear(tryLimit)
	}
	resp, err := x.send(pick, out)
	return resp, where, err
}

// pick chooses the host of an attempt, and completes the request for it.
func (x *Exchange) pick(out *http.Request) (pick upstream.Pick, where route.Attempt, err error) {
	if err := x.preparePick(out); err != nil {
		return pick, where, err
	}
	pick, err = x.Cluster.PickFor(out, x.Hint)
	if err != nil {
		return pick, where, err
	}
	where, err = x.acceptPick(pick, out)
	return pick, where, err
}

// preparePick readies the request and the hint for the next attempt's pick.
func (x *Exchange) preparePick(out *http.Request) error {
	if x.forwarding.replay != nil {
		if err := x.addBody(out); err != nil {
			return errors.Join(upstream.ErrReset, err)
		}
	}
	x.Hint.Attempt = uint32(x.Attempts)
	return nil
}

// acceptPick counts the attempt, and completes the request for its host. After an error the pick has ended.
func (x *Exchange) acceptPick(pick upstream.Pick, out *http.Request) (where route.Attempt, err error) {
	f := &x.forwarding
	if x.secure && !pick.IsTLS() {
		pick.Done(upstream.Result{Err: context.Canceled})
		return where, fmt.Errorf("cluster %q: %w", x.Cluster.Name(), upstream.ErrPlaintext)
	}
	where.Host = pick.Host()
	if f.retries > 0 {
		where.Priority = pick.Priority()
	}
	x.Host, x.HostConn = where.Host, nil
	x.Attempts++
	x.trace.Attempt(&x.Info, x.set)
	if f.AutoHost {
		x.setHost(where.Host.Hostname())
		out.Host = x.Request.Host
	}
	return where, nil
}

// addBody gives an attempt the request's body. Once that has ended, each has a reader of its own.
func (x *Exchange) addBody(out *http.Request) (err error) {
	replay := x.forwarding.replay
	if body, whole := replay.Whole(); whole {
		out.GetBody = func() (io.ReadCloser, error) { return &localBody[[]byte]{body}, nil }
	} else {
		out.GetBody = replay.Body
	}
	out.Trailer = x.Request.Trailer
	setLength(out, x.Request.ContentLength)
	out.Body, err = out.GetBody()
	return err
}

// setLength frames a request that has a body as the client's was framed.
func setLength(out *http.Request, length int64) {
	out.ContentLength = length
	if out.ContentLength == 0 {
		out.TransferEncoding = httpio.Identity
	}
	if out.ContentLength <= 0 && !httpio.DeclaredEmpty(out) {
		out.ContentLength, out.TransferEncoding = -1, chunked
	}
}

// copyHead makes out the request as it goes upstream, without a body.
func (x *Exchange) copyHead(ctx context.Context, out *http.Request, target *url.URL) {
	req := x.Request
	*out = *(&http.Request{
		Method: req.Method, URL: target, Header: req.Header, Host: req.Host,
		Proto: req.Proto, ProtoMajor: req.ProtoMajor, ProtoMinor: req.ProtoMinor,
	}).WithContext(ctx)
	if !x.rt.upstreamScheme { // this is only HTTP/2's :scheme; the cluster decides on TLS
		target.Scheme, target.Host = x.scheme.toForward(x.Scheme), req.Host
	}
	if req.Method != http.MethodConnect {
		httpio.SetTarget(out, httpio.Target(req))
	}
}

func (x *Exchange) send(pick upstream.Pick, out *http.Request) (*http.Response, error) {
	f := &x.forwarding
	if f.Terminate && out.Method == http.MethodConnect {
		conn, err := pick.Dial(f.ctx, x.Hint)
		if err != nil {
			return nil, err
		}
		x.HostConn = conn
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: conn, ContentLength: -1}, nil
	}
	hint := x.Hint
	hint.UsedConn = &x.HostConn
	return pick.RoundTrip(out, hint)
}

var chunked = []string{"chunked"}

// abandonTry ends the latest attempt, and its response if it has one.
func (x *Exchange) abandonTry(resp *http.Response) {
	x.trace.Abandon(resp)
	if endTry := x.forwarding.endTry; endTry != nil {
		x.clock.clear(tryIdle)
		endTry(nil)
	}
	if resp != nil {
		resp.Body.Close()
	}
}
