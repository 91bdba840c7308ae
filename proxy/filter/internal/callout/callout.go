// Package callout makes a filter's own calls, over HTTP or as unary gRPC, through a cluster.
//
// Each call picks a host and uses the cluster's pools, so balancing, circuit breakers, outlier detection and statistics
// apply to it. A client owns no connection and no goroutine, and its cluster need not exist yet.
package callout

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/upstream"
)

// Fields judges the messages that describe a service.
var Fields = &config.Fields{Include: []*config.Fields{route.Fields}, Rules: []config.Rule{
	{Message: "envoy.config.core.v3.HttpUri", Works: "uri cluster timeout"},
	{Message: "envoy.config.core.v3.GrpcService", Works: "timeout"},
	{Message: "envoy.config.core.v3.RetryPolicy", Works: "num_retries retry_on retry_priority retry_host_predicate host_selection_retry_max_attempts"},
	{Message: "envoy.config.core.v3.RetryPolicy.RetryPriority", Works: "name typed_config"},
	{Message: "envoy.config.core.v3.RetryPolicy.RetryHostPredicate", Works: "name typed_config"},
}}

// Client calls one cluster.
type Client struct {
	Cluster *upstream.Cluster
	// Timeout covers a call with its retries and its body. Zero is no limit.
	Timeout time.Duration
	// Retry may be nil.
	Retry *route.RetryPolicy
	// Limit is how many bytes of a response's body are read.
	Limit int64
}

// Response is what a service has answered. Its Body is closed.
type Response struct {
	*http.Response
	// Data is the body, or the start of it if Cut is set.
	Data []byte
	// Cut says why the body is not whole.
	Cut error
}

// Do sends a request with a body, which may be empty. It fails only if no response has begun.
func (c *Client) Do(ctx context.Context, req *http.Request, body []byte) (*Response, error) {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	var hint upstream.Hint
	var earlier []route.Attempt
	resp, where, err := c.attempt(ctx, req, body, hint)
	for n := 1; c.retries(resp, err); n++ {
		if n > c.Retry.Retries {
			c.Cluster.RetriesExhausted()
			break
		}
		retry, refused := c.Cluster.BeginRetry(upstream.Hint{})
		if refused != nil {
			break
		}
		if !backoff.Sleep(ctx, c.Retry.Delay(n, nil)) {
			retry.Done(false)
			break
		}
		earlier = append(earlier, where)
		hint.Attempt, hint.Avoid = uint32(n), c.Retry.Avoid(earlier)
		resp, where, err = c.attempt(ctx, req, body, hint)
		retry.Done(err == nil && !c.retries(resp, nil))
	}
	return resp, err
}

func (c *Client) retries(resp *Response, err error) bool {
	switch {
	case c.Retry == nil:
		return false
	case err != nil:
		return c.Retry.RetriesError(err)
	}
	return c.Retry.RetriesResponse(resp.Response)
}

func (c *Client) attempt(ctx context.Context, req *http.Request, body []byte, hint upstream.Hint) (resp *Response, where route.Attempt, err error) {
	req = req.WithContext(ctx)
	req.Body, req.ContentLength = http.NoBody, int64(len(body))
	if len(body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	pick, err := c.Cluster.PickFor(req, hint)
	if err != nil {
		return nil, where, err
	}
	if req.URL.Scheme == "https" && !pick.IsTLS() {
		pick.Done(upstream.Result{Err: context.Canceled})
		return nil, where, fmt.Errorf("cluster %q: %w", c.Cluster.Name(), upstream.ErrPlaintext)
	}
	where = route.Attempt{Host: pick.Host(), Priority: pick.Priority()}
	head, err := pick.RoundTrip(req, hint)
	if err != nil {
		return nil, where, err
	}
	defer head.Body.Close()
	resp = &Response{Response: head}
	if req.Method == http.MethodConnect && head.StatusCode/100 == 2 { // what follows is a tunnel
		return resp, where, nil
	}
	resp.Data, resp.Cut = io.ReadAll(http.MaxBytesReader(nil, head.Body, c.Limit))
	return resp, where, nil
}
