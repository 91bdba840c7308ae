package tracing

import (
	"cmp"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

func (t *Request) name(info *stream.Info) string {
	format := t.config.operation
	if own := t.route.own; own != nil {
		format = cmp.Or(own.operation, format)
	}
	name := cmp.Or(t.renamed, t.route.decorator)
	switch {
	case format != nil:
		name = format.String(info)
	case name != "":
	case t.config.outbound:
		name = "egress " + originalHost(info)
	default:
		name = "ingress"
	}
	return telemetry.Text(name)
}

func (t *Request) attemptName(info *stream.Info) string {
	format := t.config.upstreamOperation
	if own := t.route.own; own != nil {
		format = cmp.Or(own.upstreamOperation, format)
	}
	if format != nil {
		return telemetry.Text(format.String(info))
	}
	return telemetry.Text("router " + info.Cluster.Name() + " egress")
}

func originalHost(info *stream.Info) string {
	return cmp.Or(first(info.Request.Header, "X-Envoy-Original-Host"), info.Request.Host)
}

// tag adds nothing if the value is empty.
func (s *span) tag(key, value string) {
	if value != "" {
		s.Tags = append(s.Tags, filter.Tag{Key: key, Value: telemetry.Text(value)})
	}
}

func attemptTags(info *stream.Info) []filter.Tag {
	var s span
	s.noteUpstream(info)
	s.tag("peer.address", info.Host.Addr().String())
	if info.Attempts > 1 {
		s.tag("retry.count", strconv.Itoa(info.Attempts-1))
	}
	return s.Tags
}

func (s *span) noteUpstream(info *stream.Info) {
	s.tag("component", "proxy")
	if info.Cluster != nil {
		s.tag("upstream_cluster", info.Cluster.Name())
		s.tag("upstream_cluster.name", info.Cluster.Name())
	}
	if info.Host != nil {
		s.tag("upstream_address", info.Host.Addr().String())
	}
}

func (s *span) noteStatus(status int) {
	s.tag("http.status_code", strconv.Itoa(status))
	s.Failed = s.Failed || status == 0 || status >= http.StatusInternalServerError
	if s.Failed {
		s.tag("error", "true")
	}
}

func (s *span) noteOutcome(info *stream.Info) {
	s.tag("response_flags", cmp.Or(info.FlagText(), "-"))
	if status := cmp.Or(first(info.Trailer, "Grpc-Status"), first(info.Response, "Grpc-Status")); status != "" {
		s.tag("grpc.status_code", status)
		s.tag("grpc.message", cmp.Or(first(info.Trailer, "Grpc-Message"), first(info.Response, "Grpc-Message")))
		switch code, _ := info.GRPCStatus(); code {
		case codes.Unknown, codes.DeadlineExceeded, codes.Unimplemented, codes.Internal, codes.Unavailable, codes.DataLoss:
			s.Failed = true
		default: // the caller's doing
		}
	}
	s.noteStatus(info.Status)
}

// describe gives a request's span Envoy's tags.
func (c *Config) describe(s *span, info *stream.Info) {
	head := info.Head()
	h := head.Header
	path := cmp.Or(first(h, "X-Envoy-Original-Path"), head.Path)
	s.Tags = make([]filter.Tag, 0, 20+len(c.tags))
	s.tag("node_id", c.node.GetId())
	s.tag("zone", c.node.GetLocality().GetZone())
	s.tag("guid:x-request-id", first(h, "X-Request-Id"))
	s.tag("guid:x-client-trace-id", first(h, "X-Client-Trace-Id"))
	s.tag("http.url", head.Scheme+"://"+originalHost(info)+path[:min(len(path), c.maxPath)])
	s.tag("http.method", head.Method)
	s.tag("http.protocol", info.Protocol)
	s.tag("downstream_cluster", cmp.Or(first(h, "X-Envoy-Downstream-Service-Cluster"), "-"))
	s.tag("user_agent", cmp.Or(first(h, "User-Agent"), "-"))
	s.tag("peer.address", info.Peer.RemoteIP)
	s.tag("request_size", strconv.FormatInt(info.Received, 10))
	s.tag("response_size", strconv.FormatInt(info.Sent, 10))
	if head.IsGRPC() {
		s.tag("grpc.path", head.Path)
		s.tag("grpc.authority", head.Host)
		s.tag("grpc.content_type", first(h, "Content-Type"))
		s.tag("grpc.timeout", first(h, "Grpc-Timeout"))
	}
	s.noteUpstream(info)
	s.noteOutcome(info)
}
