package route

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/upstream"
)

// retryOn is a set of the conditions of retry_on.
type retryOn uint32

const (
	on5xx retryOn = 1 << iota
	onGatewayError
	onReset
	onResetBeforeRequest
	onConnectFailure
	onRateLimited
	onConflict
	onRefusedStream
	onStatusCodes
	onHeaders
	onGRPC // shifted by a gRPC status code
)

var retryConditions = map[string]retryOn{
	"5xx": on5xx, "gateway-error": onGatewayError, "reset": onReset, "reset-before-request": onResetBeforeRequest,
	"connect-failure": onConnectFailure, "envoy-ratelimited": onRateLimited, "retriable-4xx": onConflict,
	"refused-stream": onRefusedStream, "retriable-status-codes": onStatusCodes, "retriable-headers": onHeaders,
	"cancelled": onGRPC << codes.Canceled, "deadline-exceeded": onGRPC << codes.DeadlineExceeded, "resource-exhausted": onGRPC << codes.ResourceExhausted,
	"internal": onGRPC << codes.Internal, "unavailable": onGRPC << codes.Unavailable,
}

func parseRetryOn(list string) (on retryOn, unknown []string) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		on |= retryConditions[name]
		if retryConditions[name] == 0 && name != "" {
			unknown = append(unknown, name)
		}
	}
	return on, unknown
}

// RetryPolicy says when and where a request is tried again.
type RetryPolicy struct {
	Retries            int
	PerTry, PerTryIdle time.Duration // 0 is no limit

	on           retryOn
	statuses     []uint32
	headers      match.Headers
	requests     match.Headers
	backoff      backoff.Policy
	resetHeaders []resetHeader
	maxReset     time.Duration
	avoid        avoidance
}

// resetHeader names a response header that says when to come back.
type resetHeader struct {
	name      match.Name
	timestamp bool
}

const defaultBackoff = 25 * time.Millisecond

func newRetryPolicy(r config.Report, cfg *routev3.RetryPolicy, inherited *RetryPolicy) *RetryPolicy {
	if cfg == nil {
		return inherited
	}
	intervals, limited := cfg.GetRetryBackOff(), cfg.GetRateLimitedRetryBackOff()
	p := &RetryPolicy{
		Retries:    config.Count(cfg.GetNumRetries(), 1),
		PerTry:     r.Duration("per_try_timeout", cfg.GetPerTryTimeout(), 0),
		PerTryIdle: r.Duration("per_try_idle_timeout", cfg.GetPerTryIdleTimeout(), 0),
		statuses:   cfg.GetRetriableStatusCodes(),
		headers:    match.NewHeaders(cfg.GetRetriableHeaders(), r, "retriable_headers"),
		requests:   match.NewHeaders(cfg.GetRetriableRequestHeaders(), r, "retriable_request_headers"),
		backoff:    setting.NewBackoff(r.At("retry_back_off"), intervals.GetBaseInterval(), intervals.GetMaxInterval(), defaultBackoff),
		maxReset:   r.Duration("rate_limited_retry_back_off.max_interval", limited.GetMaxInterval(), 300*time.Second),
		avoid:      newAvoidance(r, cfg),
	}
	var unknown []string
	p.on, unknown = parseRetryOn(cfg.GetRetryOn())
	for _, name := range unknown {
		r.Ignore("retry_on", "the retry condition "+strconv.Quote(name)+" never holds")
	}
	for _, h := range limited.GetResetHeaders() {
		p.resetHeaders = append(p.resetHeaders, resetHeader{match.NewName(h.GetName()), h.GetFormat() == routev3.RetryPolicy_UNIX_TIMESTAMP})
	}
	return p
}

// WithHeaders returns the policy, which may be nil, as an internal request's x-envoy headers amend it.
func (p *RetryPolicy) WithHeaders(req *match.Head) *RetryPolicy {
	amended := RetryPolicy{Retries: 1, backoff: backoff.Policy{Base: defaultBackoff, Max: 10 * defaultBackoff}}
	if p != nil {
		amended = *p
	}
	on, _ := parseRetryOn(req.First("X-Envoy-Retry-On") + "," + req.First("X-Envoy-Retry-Grpc-On"))
	amended.on |= on
	if n, err := strconv.ParseUint(req.First("X-Envoy-Max-Retries"), 10, 31); err == nil {
		amended.Retries = int(n)
	}
	if ms, err := strconv.ParseUint(req.First("X-Envoy-Upstream-Rq-Per-Try-Timeout-Ms"), 10, 32); err == nil {
		amended.PerTry = time.Duration(ms) * time.Millisecond
	}
	amended.statuses, amended.headers = slices.Clip(amended.statuses), slices.Clip(amended.headers)
	for text := range strings.SplitSeq(req.First("X-Envoy-Retriable-Status-Codes"), ",") {
		if status, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32); err == nil {
			amended.statuses = append(amended.statuses, uint32(status))
		}
	}
	for text := range strings.SplitSeq(req.First("X-Envoy-Retriable-Header-Names"), ",") {
		if name := strings.TrimSpace(text); name != "" {
			amended.headers = append(amended.headers, match.NewHeader(&routev3.HeaderMatcher{Name: name}, config.NewReport()))
		}
	}
	return &amended
}

// Covers reports whether the request can be retried at all. The policy may be nil.
func (p *RetryPolicy) Covers(req *match.Head) bool {
	return p != nil && p.on != 0 && (len(p.requests) == 0 || p.requests.Any(req))
}

// RetriesError reports whether an attempt that got no response is worth another.
func (p *RetryPolicy) RetriesError(err error) bool {
	var on retryOn
	switch {
	case errors.Is(err, upstream.ErrConnect):
		on = onConnectFailure | onResetBeforeRequest
	case errors.Is(err, upstream.ErrRefused):
		on = onRefusedStream
	case errors.Is(err, upstream.ErrReset), errors.Is(err, upstream.ErrPerTryTimeout), errors.Is(err, upstream.ErrStreamDuration):
	default:
		return false
	}
	return p.on&(on|on5xx|onGatewayError|onReset) != 0
}

// RetriesResponse reports whether an attempt that got this response is worth another.
func (p *RetryPolicy) RetriesResponse(resp *http.Response) bool {
	if len(resp.Header["X-Envoy-Ratelimited"]) > 0 {
		return p.on&onRateLimited != 0
	}
	var on retryOn
	switch status := resp.StatusCode; {
	case 502 <= status && status <= 504:
		on = on5xx | onGatewayError
	case 500 <= status && status <= 599:
		on = on5xx
	case status == http.StatusConflict:
		on = onConflict
	}
	if slices.Contains(p.statuses, uint32(resp.StatusCode)) {
		on |= onStatusCodes
	}
	if status := resp.Header["Grpc-Status"]; len(status) > 0 {
		if code, err := strconv.ParseUint(status[0], 10, 4); err == nil {
			on |= onGRPC << code
		}
	}
	if p.on&on != 0 {
		return true
	}
	if p.on&onHeaders == 0 {
		return false
	}
	header := resp.Header.Clone()
	header[":status"] = []string{strconv.Itoa(resp.StatusCode)}
	return p.headers.Any(&match.Head{Header: header})
}

// Delay returns the wait before a retry, the first being 1. The response is nil if the last attempt got none.
func (p *RetryPolicy) Delay(retry int, resp *http.Response) time.Duration {
	for i := 0; resp != nil && i < len(p.resetHeaders); i++ {
		seconds, err := strconv.ParseUint(resp.Header.Get(string(p.resetHeaders[i].name)), 10, 33)
		wait := time.Duration(seconds) * time.Second
		if p.resetHeaders[i].timestamp {
			wait = time.Until(time.Unix(int64(seconds), 0))
		}
		if err == nil && time.Millisecond < wait && wait <= p.maxReset {
			return wait + rand.N(wait/2)
		}
	}
	return p.backoff.Delay(retry)
}
