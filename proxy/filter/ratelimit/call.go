package ratelimit

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	limitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/descriptor"
	"github.com/hearth/hearth/proxy/internal/headername"
)

const (
	method    = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
	namespace = "envoy.filters.http.ratelimit"
	hitsKey   = "envoy.ratelimit.hits_addend" // in the filter state
)

// state is what an exchange to which the filter applies carries to the later hooks.
type state struct {
	limiter *limiter
	header  http.Header // for the response
}

func (l *limiter) applies(x *filter.Exchange) bool {
	kind := l.cfg.GetRequestType()
	return x.Cluster != nil && (kind != "internal" || x.Internal) && (kind != "external" || !x.Internal) && l.enabled.Hit()
}

// describe returns the question for the service, and the limit behind each of its descriptors.
func (l *limiter) describe(x *filter.Exchange, limits []*descriptor.Limit) (req *rlsv3.RateLimitRequest, used []*descriptor.Limit) {
	req = &rlsv3.RateLimitRequest{Domain: l.domain}
	for _, limit := range limits {
		if limit.DisableKey != "" && !l.runtime.Chance("ratelimit."+limit.DisableKey+".http_filter_enabled", config.Always).Hit() {
			continue
		}
		if d := limit.Describe(&x.Info); d != nil {
			req.Descriptors, used = append(req.Descriptors, d), append(used, limit)
		}
	}
	if entry := x.FilterState(hitsKey); entry != nil {
		if hits, err := strconv.ParseUint(entry.String(), 10, 32); err == nil {
			req.HitsAddend = uint32(hits)
		}
	}
	return req, used
}

func (l *limiter) request(x *filter.Exchange) *filter.Reply {
	if !l.applies(x) {
		return nil
	}
	st := &state{limiter: l}
	l.state.Set(x, st)
	req, used := l.describe(x, l.atStart)
	if len(used) == 0 {
		return nil
	}
	resp := new(rlsv3.RateLimitResponse)
	err := l.service.Invoke(x.Context(), l.service.Request(method, &x.Info), req, resp)
	if err == nil && resp.GetOverallCode() != rlsv3.RateLimitResponse_OK && resp.GetOverallCode() != rlsv3.RateLimitResponse_OVER_LIMIT {
		err = errors.New("the service answered with no overall_code")
	}
	if err != nil {
		return l.failed(x, err)
	}
	for key, value := range resp.GetDynamicMetadata().GetFields() {
		x.SetMetadata(cmp.Or(l.cfg.GetMetadataNamespace(), namespace), key, value)
	}
	h := http.Header{}
	addHeaders(h, resp.GetResponseHeadersToAdd())
	addQuota(h, resp.GetStatuses(), used, l.cfg.GetEnableXRatelimitHeaders() == limitv3.RateLimit_DRAFT_VERSION_03)
	if resp.GetOverallCode() == rlsv3.RateLimitResponse_OK {
		l.clusters.Count(x.Cluster, "ok")
	} else {
		l.clusters.Count(x.Cluster, "over_limit")
		if l.enforced.Hit() {
			return l.refuse(x, resp, h)
		}
	}
	st.header = h
	addHeaders(x.Request.Header, resp.GetRequestHeadersToAdd())
	return nil
}

func (s *settings) failed(x *filter.Exchange, err error) *filter.Reply {
	if x.Context().Err() != nil { // the client has gone, which says nothing of the service
		return &s.onError
	}
	s.log.Note(err)
	s.clusters.Count(x.Cluster, "error")
	if s.failClosed.Hit() {
		return &s.onError
	}
	s.clusters.Count(x.Cluster, "failure_mode_allowed")
	return nil
}

func (s *settings) refuse(x *filter.Exchange, resp *rlsv3.RateLimitResponse, h http.Header) *filter.Reply {
	reply := s.overLimit
	reply.Body, reply.Header = string(resp.GetRawBody()), h
	if !s.cfg.GetDisableXEnvoyRatelimitedHeader() {
		h.Set("X-Envoy-Ratelimited", "true")
	}
	s.additions.Apply(h, &x.Info)
	if wait, ok := longestWait(resp.GetStatuses()); ok && s.cfg.GetEnableRetryAfterHeader() {
		descriptor.AddRetryAfter(&reply, wait)
	}
	return &reply
}

// addHeaders leaves out those that would break the message.
func addHeaders(h http.Header, headers []*corev3.HeaderValue) {
	for _, header := range headers {
		name, ok := headername.Settable(header.GetKey())
		value := cmp.Or(header.GetValue(), string(header.GetRawValue()))
		if ok && httpio.ValidValue(value) {
			h.Add(name, value)
		}
	}
}

func (s *settings) response(x *filter.Exchange, resp *http.Response) {
	st := s.state.Get(x)
	if st == nil {
		return
	}
	for name, values := range st.header {
		for _, value := range values {
			resp.Header.Add(name, value)
		}
	}
}

// end reports the descriptors that count a finished exchange. Nobody waits for the answer.
func (s *settings) end(x *filter.Exchange) {
	st := s.state.Get(x)
	if st == nil || len(st.limiter.atEnd) == 0 {
		return
	}
	req, used := st.limiter.describe(x, st.limiter.atEnd)
	if len(used) == 0 {
		return
	}
	head := s.service.Request(method, &x.Info)
	s.reports.Go(func() {
		if err := s.service.Invoke(s.ctx, head, req, new(rlsv3.RateLimitResponse)); err != nil {
			s.log.Note(err)
		}
	})
}
