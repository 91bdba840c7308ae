package grpclog

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	grpcv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

var protocols = map[string]datav3.HTTPAccessLogEntry_HTTPVersion{
	"HTTP/1.0": datav3.HTTPAccessLogEntry_HTTP10, "HTTP/1.1": datav3.HTTPAccessLogEntry_HTTP11, "HTTP/2": datav3.HTTPAccessLogEntry_HTTP2,
}

var tlsVersions = map[uint16]datav3.TLSProperties_TLSVersion{
	tls.VersionTLS10: datav3.TLSProperties_TLSv1, tls.VersionTLS11: datav3.TLSProperties_TLSv1_1,
	tls.VersionTLS12: datav3.TLSProperties_TLSv1_2, tls.VersionTLS13: datav3.TLSProperties_TLSv1_3,
}

// common is what the configuration adds to every entry.
type common struct {
	state []string
	tags  telemetry.Tags
}

func (c *common) describe(i *stream.Info) *datav3.AccessLogCommon {
	entry := &datav3.AccessLogCommon{
		DownstreamRemoteAddress: address(i.Client), DownstreamDirectRemoteAddress: address(i.Peer.DirectRemote),
		DownstreamLocalAddress: address(i.Peer.Local), TlsProperties: describeTLS(i.Peer),
		StartTime: timestamppb.New(i.Start), Duration: durationpb.New(i.Duration),
		TimeToLastRxByte: reached(i.RequestDuration), TimeToFirstUpstreamRxByte: reached(i.ResponseDuration),
		ResponseFlags: describeFlags(i), UpstreamRequestAttemptCount: uint32(i.Attempts),
		UpstreamTransportFailureReason: reason(i.UpstreamError), DownstreamTransportFailureReason: reason(i.DownstreamError),
		ConnectionTerminationDetails: telemetry.Text(i.Termination), StreamId: header(i.Head(), "X-Request-Id"), AccessLogType: i.LogType(),
		FilterStateObjects: map[string]*anypb.Any{}, CustomTags: map[string]string{},
	}
	if i.Status != 0 {
		entry.TimeToLastDownstreamTxByte = entry.GetDuration()
	}
	if i.Route != nil {
		entry.RouteName = i.Route.Name
	}
	if i.Cluster != nil {
		entry.UpstreamCluster = telemetry.Text(i.Cluster.Name())
	}
	if i.Host != nil {
		entry.UpstreamRemoteAddress = socket(i.Host.Addr())
	}
	if i.HostConn != nil {
		entry.UpstreamLocalAddress = socket(i.HostConn.LocalAddr())
	}
	if len(i.Metadata) > 0 {
		entry.Metadata = &corev3.Metadata{FilterMetadata: i.Metadata}
	}
	for _, key := range c.state {
		if value := i.FilterState(key); value != nil {
			entry.FilterStateObjects[key], _ = anypb.New(wrapperspb.String(telemetry.Text(value.String()))) // valid text always has an encoding
		}
	}
	for _, tag := range c.tags.Apply(nil, i) {
		entry.CustomTags[tag.Key] = tag.Value
	}
	return entry
}

func reached(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

func reason(err error) string {
	if err == nil {
		return ""
	}
	return telemetry.Text(err.Error())
}

func address(a netip.AddrPort) *corev3.Address { return listen.Address{IP: a}.Proto() }

func socket(a net.Addr) *corev3.Address {
	if ip, err := netip.ParseAddrPort(a.String()); err == nil {
		return address(ip)
	}
	return listen.Address{Path: telemetry.Text(a.String())}.Proto()
}

func describeTLS(p *stream.Peer) *datav3.TLSProperties {
	if p.TLS == nil {
		return nil
	}
	return &datav3.TLSProperties{
		TlsVersion: tlsVersions[p.TLS.Version], TlsCipherSuite: wrapperspb.UInt32(uint32(p.TLS.CipherSuite)), TlsSniHostname: telemetry.Text(p.ServerName),
		LocalCertificateProperties: describeCertificate(p.Certificate), PeerCertificateProperties: describeCertificate(p.ClientCertificate()),
	}
}

func describeCertificate(c *x509.Certificate) *datav3.TLSProperties_CertificateProperties {
	if c == nil {
		return nil
	}
	type name = datav3.TLSProperties_CertificateProperties_SubjectAltName
	described := &datav3.TLSProperties_CertificateProperties{Subject: telemetry.Text(identity.Subject(c)), Issuer: telemetry.Text(identity.Issuer(c))}
	for _, uri := range identity.URIs(c) {
		described.SubjectAltName = append(described.SubjectAltName, &name{San: &datav3.TLSProperties_CertificateProperties_SubjectAltName_Uri{Uri: telemetry.Text(uri)}})
	}
	for _, dns := range identity.DNSNames(c) {
		described.SubjectAltName = append(described.SubjectAltName, &name{San: &datav3.TLSProperties_CertificateProperties_SubjectAltName_Dns{Dns: telemetry.Text(dns)}})
	}
	return described
}

func describeFlags(i *stream.Info) *datav3.ResponseFlags {
	if len(i.Flags) == 0 {
		return nil
	}
	has := i.HasFlag
	flags := &datav3.ResponseFlags{
		FailedLocalHealthcheck: has(stream.FailedHealthCheck), NoHealthyUpstream: has(stream.NoHealthyUpstream),
		UpstreamRequestTimeout: has(stream.UpstreamTimeout), LocalReset: has(stream.LocalReset), UpstreamRemoteReset: has(stream.UpstreamReset),
		UpstreamConnectionFailure: has(stream.ConnectFailure), UpstreamConnectionTermination: has(stream.UpstreamTerminated),
		UpstreamOverflow: has(stream.Overflow), NoRouteFound: has(stream.NoRoute), DelayInjected: has(stream.DelayInjected),
		FaultInjected: has(stream.FaultInjected), RateLimited: has(stream.RateLimited), RateLimitServiceError: has(stream.RateLimitServiceError),
		DownstreamConnectionTermination: has(stream.DownstreamTerminated), UpstreamRetryLimitExceeded: has(stream.RetriesExceeded),
		StreamIdleTimeout: has(stream.IdleTimeout), DownstreamProtocolError: has(stream.DownstreamProtocol),
		NoFilterConfigFound: has(stream.NoFilterConfig), DurationTimeout: has(stream.DurationTimeout),
		UpstreamProtocolError: has(stream.UpstreamProtocolError), NoClusterFound: has(stream.NoCluster),
		OverloadManager: has(stream.OverloadManager), DownstreamRemoteReset: has(stream.DownstreamReset),
		UpstreamMaxStreamDurationReached: has(stream.UpstreamMaxDuration),
	}
	if has(stream.Unauthorized) {
		flags.UnauthorizedDetails = &datav3.ResponseFlags_Unauthorized{Reason: datav3.ResponseFlags_Unauthorized_EXTERNAL_SERVICE}
	}
	return flags
}

// headers are those that the configuration adds to a request's entry.
type headers struct{ request, response, trailer names }

// names has each header under the name that it is logged by.
type names map[string]match.Name

func newHeaders(cfg *grpcv3.HttpGrpcAccessLogConfig) headers {
	compile := func(list []string) names {
		compiled := names{}
		for _, name := range list {
			compiled[match.Lower(name)] = match.NewName(name)
		}
		return compiled
	}
	return headers{compile(cfg.GetAdditionalRequestHeadersToLog()), compile(cfg.GetAdditionalResponseHeadersToLog()), compile(cfg.GetAdditionalResponseTrailersToLog())}
}

func (n names) of(head *match.Head) map[string]string {
	found := make(map[string]string, len(n))
	for key, name := range n {
		if value, ok := head.Get(name); ok {
			found[key] = telemetry.Text(value)
		}
	}
	return found
}

func header(head *match.Head, name match.Name) string {
	value, _ := head.Get(name)
	return telemetry.Text(value)
}

func (h headers) describeRequest(i *stream.Info) *datav3.HTTPRequestProperties {
	head := i.Head()
	return &datav3.HTTPRequestProperties{
		RequestMethod: corev3.RequestMethod(corev3.RequestMethod_value[head.Method]),
		Scheme:        head.Scheme, Authority: telemetry.Text(head.Host), Path: telemetry.Text(head.Path),
		UserAgent: header(head, "User-Agent"), Referer: header(head, "Referer"), ForwardedFor: header(head, "X-Forwarded-For"),
		RequestId: header(head, "X-Request-Id"), OriginalPath: header(head, "X-Envoy-Original-Path"),
		RequestHeadersBytes: uint64(i.RequestHeadSize()), RequestBodyBytes: uint64(i.Received), RequestHeaders: h.request.of(head),
	}
}

func (h headers) describeResponse(i *stream.Info) *datav3.HTTPResponseProperties {
	described := &datav3.HTTPResponseProperties{
		ResponseHeadersBytes: uint64(i.ResponseHeadSize()), ResponseBodyBytes: uint64(i.Sent), ResponseCodeDetails: telemetry.Text(i.Details),
		ResponseHeaders: h.response.of(&match.Head{Header: i.Response}), ResponseTrailers: h.trailer.of(&match.Head{Header: i.Trailer}),
	}
	if i.Status != 0 {
		described.ResponseCode = wrapperspb.UInt32(uint32(i.Status))
	}
	return described
}
