package hcm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/upstream"
)

// tryUntilDone returns the result of the last attempt that the retry policy allows.
func (f *forwarding) tryUntilDone(ctx context.Context, r *http.Request) (*http.Response, error) {
	head := &f.info.Request
	f.url = urlpath.ForTransport(head.Path)
	if !f.m.upstreamScheme { // this is only HTTP/2's :scheme; the cluster decides on TLS
		f.url.Scheme, f.url.Host = head.Scheme, head.Host
	}
	var trailer http.Header // only names: the client's values are written while an attempt runs
	if f.replay != nil {
		trailer = f.replay.trailer.Clone()
	}
	covered := f.policy.Covers(head)
	var earlier []route.Attempt
	var retry upstream.Retry
	for {
		resp, where, err := f.try(ctx, r, trailer)
		again := covered && ctx.Err() == nil && (err == nil && f.policy.RetriesResponse(resp) || err != nil && f.policy.RetriesError(err))
		retry.Done(err == nil && !again)
		if again {
			retry, again = f.admitRetry()
		}
		if !again {
			if f.replay != nil {
				f.replay.settle()
			}
			return resp, err
		}

		f.abandonTry(resp)
		earlier = append(earlier, where)
		f.hint.Avoid = f.policy.Avoid(earlier)
		if !setting.Sleep(ctx, f.policy.Delay(len(earlier), resp)) {
			retry.Done(false)
			return nil, context.Cause(ctx)
		}
		head.Header = head.Header.Clone() // the last attempt's transport may not have finished with it
		f.tellTimeout(f.clock.left(responseLimit))
		if f.TimeoutRetryHeader {
			f.set(head.Header, "X-Envoy-Is-Timeout-Retry", strconv.FormatBool(errors.Is(err, upstream.ErrPerTryTimeout)))
		}
	}
}

func (f *forwarding) admitRetry() (upstream.Retry, bool) {
	if f.info.Attempts > f.retries {
		f.cluster.RetriesExhausted()
		f.info.Flag(stream.RetriesExceeded)
		return upstream.Retry{}, false
	}
	var retry upstream.Retry
	var err error
	admit := func() bool {
		if retry, err = f.cluster.BeginRetry(f.hint); err != nil {
			f.info.Failed(err)
		}
		return err == nil
	}
	var admitted bool
	if f.replay == nil {
		admitted = admit()
	} else {
		admitted = f.replay.rewind(f.sending, admit)
	}
	return retry, admitted
}

// try makes one attempt. The trailer has the names of the request's trailers.
func (f *forwarding) try(ctx context.Context, r *http.Request, trailer http.Header) (*http.Response, route.Attempt, error) {
	head := &f.info.Request
	if f.policy != nil || f.replay != nil {
		ctx, f.endTry = context.WithCancelCause(ctx)
	}
	out := (&http.Request{
		Method: head.Method, URL: &f.url, Header: head.Header, Host: head.Host,
		Proto: r.Proto, ProtoMajor: r.ProtoMajor, ProtoMinor: r.ProtoMinor,
	}).WithContext(ctx)
	f.hint.Attempt = uint32(f.info.Attempts)
	pick, err := f.cluster.PickFor(out, f.hint)
	if err != nil {
		return nil, route.Attempt{}, err
	}
	where := route.Attempt{Host: pick.Host()}
	if f.retries > 0 {
		where.Priority = pick.Priority()
	}
	f.info.Host = where.Host
	f.info.Attempts++
	if f.AutoHost && where.Host.Hostname() != "" {
		f.setHost(where.Host.Hostname())
		out.Host = head.Host
	}
	if f.AttemptsInRequest {
		f.set(head.Header, "X-Envoy-Attempt-Count", strconv.Itoa(f.info.Attempts))
	}
	setBody(out, f.short)
	if f.replay != nil {
		f.sending = &attemptBody{of: f.replay, trailer: trailer.Clone()}
		out.Body, out.ContentLength, out.Trailer = f.sending, r.ContentLength, f.sending.trailer
		if out.ContentLength <= 0 { // or net/http waits for a first byte before it sends the head
			out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
		}
	}

	if f.policy != nil && f.perTry+f.policy.PerTryIdle > 0 {
		f.clock.beginTry(f.endTry, f.perTry, f.policy.PerTryIdle)
		defer f.clock.set(tryLimit, 0)
	}
	if f.sending != nil {
		// Otherwise a transport that is waiting for more of the body would not see that it is cancelled.
		body := f.sending
		context.AfterFunc(ctx, func() { body.Close() })
	}
	resp, err := pick.RoundTrip(out, f.hint)
	return resp, where, err
}

// setBody gives a request a body from memory, unless that is empty.
func setBody(req *http.Request, body []byte) {
	if len(body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
		req.ContentLength = int64(len(body))
	}
}

// abandonTry ends the latest attempt, and its response if it has one.
func (f *forwarding) abandonTry(resp *http.Response) {
	if f.endTry != nil {
		f.clock.set(tryIdle, 0)
		f.endTry(nil)
	}
	if resp != nil {
		resp.Body.Close()
	}
}
