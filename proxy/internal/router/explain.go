package router

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// Statuses, bodies and details are Envoy's, where it has such a reply.
var (
	noRoute        = &filter.Reply{Status: http.StatusNotFound, Details: "route_not_found", Flag: stream.NoRoute}
	routeClosed    = &filter.Reply{Status: http.StatusServiceUnavailable, Body: "route closed", Details: "route_closed", Flag: stream.NoFilterConfig}
	upgradeRefused = &filter.Reply{Status: http.StatusForbidden, Details: "upgrade_failed"}
	filterPanicked = &filter.Reply{Status: http.StatusInternalServerError, Details: "filter_panicked"}

	// These are only logged, and the stream is reset.
	clientDisconnected = &filter.Reply{Details: "downstream_remote_disconnect", Flag: stream.DownstreamTerminated}
	clientReset        = &filter.Reply{Details: "http2.remote_reset", Flag: stream.DownstreamReset}
	filterReset        = &filter.Reply{Details: "filter_reset", Flag: stream.LocalReset}
)

// overloadReply is for a request that the overload manager turns away.
func overloadReply(marked bool) *filter.Reply {
	reply := &filter.Reply{Status: http.StatusServiceUnavailable, Body: "envoy overloaded", Details: "overload", Flag: stream.OverloadManager}
	if marked {
		reply.Header = http.Header{"X-Envoy-Local-Overloaded": {"true"}}
	}
	return reply
}

func resets(reply *filter.Reply) bool {
	return reply == clientDisconnected || reply == clientReset || reply == filterReset
}

const (
	resetBody    = "upstream connect error or disconnect/reset before headers. reset reason: "
	resetDetails = "upstream_reset_before_response_started"
)

// Refusal returns the reply to a request that breaks the protocol.
func Refusal(status int, details string) *filter.Reply {
	return &filter.Reply{Status: status, Body: http.StatusText(status), Details: details, Flag: stream.DownstreamProtocol}
}

func clientGone(err error) bool {
	return errors.Is(err, httpio.ErrClientGone) || errors.Is(err, httpio.ErrClientReset) || errors.Is(err, context.Canceled)
}

// explain counts and flags what has ended a request, and returns the reply for it.
func (x *Exchange) explain(err error) *filter.Reply {
	stats := &x.rt.stats
	stalled := http.StatusRequestTimeout // it is the client's fault until it has sent everything
	if x.RequestReceived() {
		stalled = http.StatusGatewayTimeout
	}
	x.failure = err
	x.Failed(err)
	switch {
	case errors.Is(err, errStreamIdle):
		stats.idleTimeouts.Add(1)
	case errors.Is(err, errRequestTimeout):
		stats.requestTimeouts.Add(1)
	case errors.Is(err, errMaxDuration):
		stats.durationTimeouts.Add(1)
	case errors.Is(err, upstream.ErrUnknownCluster) && x.target != nil:
		stats.noCluster.Add(1)
		return &filter.Reply{Status: x.route.Forward.NotFound, Details: "cluster_not_found"}
	}
	return replyFor(err, stalled)
}

// noteCutShort explains a response that has begun and did not end well.
func (x *Exchange) noteCutShort(err error) {
	x.note(x.explain(err))
	x.Details = strings.Replace(x.Details, "_before_", "_after_", 1)
}

// replyFor gives the client's own timeouts the status stalled.
func replyFor(err error, stalled int) *filter.Reply {
	if reply, ok := errors.AsType[*filter.Reply](err); ok {
		return reply
	}
	if refusal, ok := errors.AsType[*httpio.Refusal](err); ok && !errors.Is(err, httpio.ErrProtocol) {
		return Refusal(refusal.Status, refusal.Details)
	}
	unavailable := func(body, details string) *filter.Reply {
		return &filter.Reply{Status: http.StatusServiceUnavailable, Body: body, Details: details}
	}
	reset := func(reason string) *filter.Reply {
		return unavailable(resetBody+reason, resetDetails+"{"+strings.ReplaceAll(reason, " ", "_")+"}")
	}
	switch is := func(target error) bool { return errors.Is(err, target) }; {
	case is(errStreamIdle):
		return &filter.Reply{Status: stalled, Body: errStreamIdle.Error(), Details: "stream_idle_timeout", Flag: stream.IdleTimeout}
	case is(errRequestTimeout):
		return &filter.Reply{Status: stalled, Body: errRequestTimeout.Error(), Details: "request_overall_timeout"}
	case is(errMaxDuration):
		return &filter.Reply{Status: stalled, Body: errMaxDuration.Error(), Details: "max_duration_timeout", GRPC: new(codes.DeadlineExceeded)}
	case is(httpio.ErrClientReset):
		return clientReset
	case is(upstream.ErrConnect):
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
			return reset("connection timeout")
		}
		return reset("remote connection failure")
	case clientGone(err):
		return clientDisconnected
	case is(errBadBody):
		return Refusal(http.StatusBadRequest, "invalid_request_body")
	case is(upstream.ErrStreamDuration):
		return &filter.Reply{Status: stalled, Body: "upstream max stream duration reached", Details: "upstream_max_stream_duration_reached"}
	case is(upstream.ErrPerTryTimeout):
		return &filter.Reply{Status: http.StatusGatewayTimeout, Body: "upstream request timeout", Details: "upstream_per_try_timeout"}
	case is(upstream.ErrTimeout), is(context.DeadlineExceeded): // the second is a filter's deadline
		return &filter.Reply{Status: http.StatusGatewayTimeout, Body: "upstream request timeout", Details: "response_timeout", Flag: stream.UpstreamTimeout}
	case is(upstream.ErrNoHealthyHost):
		return unavailable("no healthy upstream", "no_healthy_upstream")
	case is(upstream.ErrDropped):
		return unavailable("drop overload", "drop_overload")
	case is(upstream.ErrOverflow):
		return reset("overflow")
	case is(upstream.ErrRefused):
		return reset("remote refused stream reset")
	case is(httpio.ErrStreamReset):
		return reset("remote reset")
	case is(upstream.ErrReset) && !is(httpio.ErrProtocol):
		return reset("connection termination")
	}
	reply := reset("protocol error")
	reply.Status, reply.Flag = http.StatusBadGateway, stream.UpstreamProtocolError
	return reply
}
