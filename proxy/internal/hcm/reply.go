package hcm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/upstream"
)

// localReply is a response that the proxy makes itself. Statuses, bodies and details are Envoy's.
type localReply struct {
	status  int
	body    string
	details string
	flag    stream.Flag
	grpc    int // the gRPC status, if the one that goes with the HTTP status is wrong
}

var (
	oldProtocol      = &localReply{status: http.StatusUpgradeRequired, body: "Upgrade Required", details: "low_version"}
	headersTooLarge  = &localReply{status: http.StatusRequestHeaderFieldsTooLarge, body: "Request Header Fields Too Large", details: "headers_too_large", flag: stream.DownstreamProtocol}
	httpsInPlaintext = &localReply{status: http.StatusForbidden, body: "Forbidden", details: "http1.https_url_on_plaintext_connection", flag: stream.DownstreamProtocol}
	pathRedirect     = &localReply{status: http.StatusTemporaryRedirect, details: "path_normalization_failed"}
	upgradeRefused   = &localReply{status: http.StatusForbidden, details: "upgrade_failed"}
	noRoute          = &localReply{status: http.StatusNotFound, details: "route_not_found", flag: stream.NoRoute}
	badUpstream      = &localReply{status: http.StatusBadGateway, body: resetBody + "protocol error", details: resetDetails + "{protocol_error}", flag: stream.UpstreamProtocolError}
)

const (
	resetBody    = "upstream connect error or disconnect/reset before headers. reset reason: "
	resetDetails = "upstream_reset_before_response_started"
)

func badRequest(details string) *localReply {
	return &localReply{status: http.StatusBadRequest, body: "Bad Request", details: details, flag: stream.DownstreamProtocol}
}

// The gRPC status codes that local replies use.
const (
	grpcUnknown          = 2
	grpcDeadlineExceeded = 4
)

var grpcStatus = map[int]int{400: 13, 401: 16, 403: 7, 404: 12, 429: 14, 502: 14, 503: 14, 504: 14}

func (x *exchange) note(reply *localReply) {
	if x.info.Details = reply.details; reply.flag != "" {
		x.info.Flag(reply.flag)
	}
}

// reply sends a local reply; to a gRPC client, as a status in the headers.
func (x *exchange) reply(w http.ResponseWriter, reply *localReply) {
	x.note(reply)
	h, status, body := w.Header(), reply.status, reply.body
	if x.info.Request.IsGRPC() {
		h.Set("Content-Type", "application/grpc")
		h.Set("Grpc-Status", strconv.Itoa(cmp.Or(reply.grpc, grpcStatus[status], grpcUnknown)))
		if body != "" {
			h.Set("Grpc-Message", strings.ReplaceAll(url.PathEscape(body), "%20", " "))
		}
		status, body = http.StatusOK, ""
	} else if body != "" {
		h.Set("Content-Type", "text/plain")
		h.Set("Content-Length", strconv.Itoa(len(body)))
	}
	x.editResponse(h)
	w.WriteHeader(status)
	if body != "" {
		_, _ = io.WriteString(w, body) // if the client has gone, there is nobody to tell
	}
}

// explain returns the reply for a request that failed on its way upstream, or nil if the client has gone.
func (x *exchange) explain(ctx context.Context, err error) *localReply {
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	stalled := http.StatusRequestTimeout // it is the client's fault until it has sent everything
	if x.clock.hasReceived() {
		stalled = http.StatusGatewayTimeout
	}
	reset := func(reason string) *localReply {
		return &localReply{status: http.StatusServiceUnavailable, body: resetBody + reason, details: resetDetails + "{" + strings.ReplaceAll(reason, " ", "_") + "}"}
	}
	x.info.Failed(err)
	switch is := func(target error) bool { return errors.Is(err, target) }; {
	case is(errStreamIdle):
		return &localReply{status: stalled, body: err.Error(), details: "stream_idle_timeout", flag: stream.IdleTimeout}
	case is(errRequestTimeout):
		return &localReply{status: stalled, body: err.Error(), details: "request_overall_timeout"}
	case is(errMaxDuration):
		return &localReply{status: stalled, body: err.Error(), details: "max_duration_timeout", grpc: grpcDeadlineExceeded}
	case is(errBadBody):
		return badRequest("invalid_request_body")
	case is(upstream.ErrPerTryTimeout):
		return &localReply{status: http.StatusGatewayTimeout, body: "upstream request timeout", details: "upstream_per_try_timeout"}
	case is(upstream.ErrTimeout), errors.Is(ctx.Err(), context.DeadlineExceeded): // the second is a middleware's deadline
		return &localReply{status: http.StatusGatewayTimeout, body: "upstream request timeout", details: "response_timeout", flag: stream.UpstreamTimeout}
	case ctx.Err() != nil:
		x.note(clientGone)
		return nil
	case is(upstream.ErrUnknownCluster):
		x.m.stats.noCluster.Add(1)
		return &localReply{status: x.route.Forward.NotFound, details: "cluster_not_found"}
	case is(upstream.ErrNoHealthyHost):
		return &localReply{status: http.StatusServiceUnavailable, body: "no healthy upstream", details: "no_healthy_upstream"}
	case is(upstream.ErrDropped):
		return &localReply{status: http.StatusServiceUnavailable, body: "drop overload", details: "drop_overload"}
	case is(upstream.ErrOverflow):
		return reset("overflow")
	case is(upstream.ErrConnect):
		return reset("remote connection failure")
	case is(upstream.ErrRefused):
		return reset("remote refused stream reset")
	case is(upstream.ErrReset):
		return reset("connection termination")
	}
	return badUpstream
}

// clientGone is only ever logged.
var clientGone = &localReply{details: "downstream_remote_disconnect", flag: stream.DownstreamTerminated}
