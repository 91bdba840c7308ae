package router

import (
	"context"
	"errors"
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
	covered := f.policy != nil && f.policy.Covers(x.Head())
	var earlier []route.Attempt
	var retry upstream.Retry
	out, target := &f.request, &f.url
	for {
		resp, where, err := x.try(out, target)
		again := covered && ctx.Err() == nil && (err == nil && f.policy.RetriesResponse(resp) || err != nil && f.policy.RetriesError(err))
		retry.Done(err == nil && !again)
		if again {
			retry, again = x.admitRetry()
		}
		if !again {
			if f.replay != nil {
				f.replay.Commit()
			}
			return resp, err
		}

		x.abandonTry(resp)
		earlier = append(earlier, where)
		x.Hint.Avoid = f.policy.Avoid(earlier)
		if !backoff.Sleep(ctx, f.policy.Delay(len(earlier), resp)) {
			retry.Done(false)
			return nil, context.Cause(ctx)
		}
		// The last attempt's codec may not have finished with its request.
		out, target, x.Request.Header = new(http.Request), new(url.URL), x.Request.Header.Clone()
		x.tellTimeout(x.clock.left())
		x.tellAttempt(x.Attempts + 1)
		if f.TimeoutRetryHeader {
			x.set(x.Request.Header, "X-Envoy-Is-Timeout-Retry", strconv.FormatBool(errors.Is(err, upstream.ErrPerTryTimeout)))
		}
	}
}

// admitRetry reports whether another attempt may follow. If so, the last one has lost the request's body.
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
	if f.replay != nil {
		if _, err := f.replay.Body(); err != nil { // it has just outgrown its limit
			retry.Done(false)
			return upstream.Retry{}, false
		}
	}
	return retry, true
}

// try makes one attempt, in the given room.
func (x *Exchange) try(out *http.Request, target *url.URL) (*http.Response, route.Attempt, error) {
	f := &x.forwarding
	limited := f.policy != nil && f.perTry+f.policy.PerTryIdle > 0
	f.ctx = x.Context()
	if limited {
		f.ctx, f.endTry = context.WithCancelCause(f.ctx)
	}
	x.copyHead(x.withInterim(f.ctx), out, target)
	x.Hint.Attempt = uint32(x.Attempts)
	pick, err := x.Cluster.PickFor(out, x.Hint)
	if err != nil {
		return nil, route.Attempt{}, err
	}
	where := route.Attempt{Host: pick.Host()}
	if f.retries > 0 {
		where.Priority = pick.Priority()
	}
	x.Host = where.Host
	x.Attempts++
	if f.AutoHost {
		x.setHost(where.Host.Hostname())
		out.Host = x.Request.Host
	}
	if limited {
		x.clock.beginTry(f.endTry, f.perTry, f.policy.PerTryIdle)
		defer x.clock.clear(tryLimit)
	}
	resp, err := x.send(pick, out)
	return resp, where, err
}

// copyHead makes out the request as it goes upstream, without a body.
func (x *Exchange) copyHead(ctx context.Context, out *http.Request, target *url.URL) {
	req := x.Request
	*out = *(&http.Request{
		Method: req.Method, URL: target, Header: req.Header, Host: req.Host,
		Proto: req.Proto, ProtoMajor: req.ProtoMajor, ProtoMinor: req.ProtoMinor,
	}).WithContext(ctx)
	if !x.rt.upstreamScheme { // this is only HTTP/2's :scheme; the cluster decides on TLS
		target.Scheme, target.Host = x.Scheme, req.Host
	}
	if req.Method != http.MethodConnect {
		httpio.SetTarget(out, x.Head().Path)
	}
}

func (x *Exchange) send(pick upstream.Pick, out *http.Request) (*http.Response, error) {
	f := &x.forwarding
	if f.Terminate && out.Method == http.MethodConnect {
		conn, err := pick.Dial(f.ctx, x.Hint)
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: conn, ContentLength: -1}, nil
	}
	if f.replay != nil {
		body, err := f.replay.Body()
		if err != nil {
			pick.Done(upstream.Result{Err: context.Canceled})
			return nil, errors.Join(upstream.ErrReset, err)
		}
		out.Body, out.GetBody, out.Trailer = body, f.replay.Body, x.Request.Trailer
		out.ContentLength = x.Request.ContentLength
		if out.ContentLength <= 0 {
			out.ContentLength, out.TransferEncoding = -1, chunked
		}
	}
	return pick.RoundTrip(out, x.Hint)
}

var chunked = []string{"chunked"}

// abandonTry ends the latest attempt, and its response if it has one.
func (x *Exchange) abandonTry(resp *http.Response) {
	if endTry := x.forwarding.endTry; endTry != nil {
		x.clock.clear(tryIdle)
		endTry(nil)
	}
	if resp != nil {
		resp.Body.Close()
	}
}
