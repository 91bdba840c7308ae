package expr

import (
	"crypto/x509"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/proxy/stream"
)

// attribute returns nil if it has no value.
type attribute func(*activation) ref.Val

// variables are the attributes whose names have no dot.
var variables = map[string]attribute{
	"metadata":     func(a *activation) ref.Val { return a.message(&corev3.Metadata{FilterMetadata: a.Metadata}) },
	"filter_state": filterState,
}

// groups are the other attributes, by the two parts of their names.
var groups = map[string]map[string]attribute{
	"request": {
		"headers": func(a *activation) ref.Val { return headers(a.Head()) },
		"path":    requestHeader(":path"), "host": requestHeader(":authority"), "scheme": requestHeader(":scheme"),
		"method": requestHeader(":method"), "referer": requestHeader("Referer"), "useragent": requestHeader("User-Agent"),
		"id":            requestHeader("X-Request-Id"),
		"url_path":      func(a *activation) ref.Val { return when(a.Request != nil, types.String(a.RoutedPath())) },
		"query":         query,
		"protocol":      func(a *activation) ref.Val { return text(a.Protocol) },
		"time":          func(a *activation) ref.Val { return types.Timestamp{Time: a.Start.UTC()} },
		"duration":      func(a *activation) ref.Val { return when(a.Duration > 0, types.Duration{Duration: a.Duration}) },
		"size":          requestSize,
		"headers_bytes": func(a *activation) ref.Val { return types.Int(a.RequestHeadSize()) },
		"total_size":    func(a *activation) ref.Val { return types.Int(a.RequestHeadSize() + a.Received) },
	},
	"response": {
		"code":          func(a *activation) ref.Val { return when(a.Status != 0, types.Int(a.Status)) },
		"code_details":  func(a *activation) ref.Val { return text(a.Details) },
		"headers":       func(a *activation) ref.Val { return headers(&match.Head{Header: a.Response}) },
		"trailers":      func(a *activation) ref.Val { return headers(&match.Head{Header: a.Trailer}) },
		"flags":         flags,
		"grpc_status":   grpcStatus,
		"size":          func(a *activation) ref.Val { return types.Int(a.Sent) },
		"headers_bytes": func(a *activation) ref.Val { return types.Int(a.ResponseHeadSize()) },
		"total_size": func(a *activation) ref.Val {
			return types.Int(a.ResponseHeadSize() + a.Sent + a.TrailerSize())
		},
	},
	"source":      endpoint(func(a *activation) netip.AddrPort { return a.Client }),
	"destination": endpoint(func(a *activation) netip.AddrPort { return a.Peer.Local }),
	"connection": {
		"mtls":                           func(a *activation) ref.Val { return types.Bool(a.Peer.ClientCertificate() != nil) },
		"requested_server_name":          func(a *activation) ref.Val { return types.String(a.Peer.ServerName) },
		"termination_details":            func(a *activation) ref.Val { return text(a.Termination) },
		"tls_version":                    tlsVersion,
		"subject_peer_certificate":       func(a *activation) ref.Val { return when(a.Peer.TLS != nil, types.String(a.Peer.Names().Subject)) },
		"uri_san_peer_certificate":       func(a *activation) ref.Val { return first(a.Peer.Names().URIs) },
		"dns_san_peer_certificate":       func(a *activation) ref.Val { return first(a.Peer.Names().DNS) },
		"sha256_peer_certificate_digest": ofClient(stream.Fingerprint),
		"peer_certificate":               ofClient(func(c *x509.Certificate) string { return identity.EscapedPEM(c) }),
		"subject_local_certificate": func(a *activation) ref.Val {
			return when(a.Peer.TLS != nil, types.String(identity.Subject(a.Peer.Certificate)))
		},
		"uri_san_local_certificate": func(a *activation) ref.Val { return first(identity.URIs(a.Peer.Certificate)) },
		"dns_san_local_certificate": func(a *activation) ref.Val { return first(identity.DNSNames(a.Peer.Certificate)) },
	},
	"upstream": {
		"address":                  upstreamAddress,
		"port":                     upstreamPort,
		"transport_failure_reason": upstreamFailure,
		"request_attempt_count":    func(a *activation) ref.Val { return types.Uint(a.Attempts) },
	},
	"xds": {
		"node":                  func(a *activation) ref.Val { return a.message(a.program.env.Node) },
		"cluster_name":          ofCluster(func(a *activation) ref.Val { return types.String(a.Cluster.Name()) }),
		"cluster_metadata":      ofCluster(func(a *activation) ref.Val { return a.message(a.Cluster.Metadata()) }),
		"route_name":            ofRoute(func(a *activation) ref.Val { return types.String(a.Route.Name) }),
		"route_metadata":        ofRoute(func(a *activation) ref.Val { return a.message(a.Route.Metadata) }),
		"virtual_host_name":     ofRoute(func(a *activation) ref.Val { return types.String(a.Route.VirtualHost) }),
		"virtual_host_metadata": ofRoute(func(a *activation) ref.Val { return a.message(a.Route.HostMetadata) }),
	},
}

func when(present bool, value ref.Val) ref.Val {
	if !present {
		return nil
	}
	return value
}

func text(s string) ref.Val { return when(s != "", types.String(s)) }

func first(names []string) ref.Val {
	if len(names) == 0 {
		return nil
	}
	return types.String(names[0])
}

func only(present func(*activation) bool, get attribute) attribute {
	return func(a *activation) ref.Val {
		if !present(a) {
			return nil
		}
		return get(a)
	}
}

func ofRoute(get attribute) attribute {
	return only(func(a *activation) bool { return a.Route != nil }, get)
}

func ofCluster(get attribute) attribute {
	return only(func(a *activation) bool { return a.Cluster != nil }, get)
}

func ofClient(get func(*x509.Certificate) string) attribute {
	return only(func(a *activation) bool { return a.Peer.ClientCertificate() != nil },
		func(a *activation) ref.Val { return types.String(get(a.Peer.ClientCertificate())) })
}

func requestHeader(name match.Name) attribute {
	return func(a *activation) ref.Val { return header(a.Head(), name) }
}

func query(a *activation) ref.Val {
	_, query, _ := strings.Cut(a.Head().Path, "?")
	return when(a.Request != nil, types.String(query))
}

func requestSize(a *activation) ref.Val {
	if a.Request != nil && a.Request.ContentLength >= 0 {
		return types.Int(a.Request.ContentLength)
	}
	return types.Int(a.Received)
}

// flagBits lists the response flags by their bits in Envoy.
var flagBits = strings.Fields("LH UH UT LR UR UF UC UO NR DI FI RL UAEX RLSE DC URX SI IH DPE UMSDR RFCF NFCF DT UPE NC OM DF DO DR")

func flags(a *activation) ref.Val {
	var bits types.Int
	for bit, flag := range flagBits {
		if a.HasFlag(stream.Flag(flag)) {
			bits |= 1 << bit
		}
	}
	return bits
}

func grpcStatus(a *activation) ref.Val {
	code, ok := a.GRPCStatus()
	return when(ok, types.Int(code))
}

func endpoint(get func(*activation) netip.AddrPort) map[string]attribute {
	return map[string]attribute{
		"address": func(a *activation) ref.Val { return when(get(a).IsValid(), types.String(get(a).String())) },
		"port":    func(a *activation) ref.Val { return when(get(a).IsValid(), types.Int(get(a).Port())) },
	}
}

func tlsVersion(a *activation) ref.Val {
	if a.Peer.TLS == nil {
		return nil
	}
	return types.String(tlsconf.VersionName(a.Peer.TLS.Version))
}

func upstreamAddress(a *activation) ref.Val {
	if a.Host == nil {
		return nil
	}
	return types.String(a.Host.Addr().String())
}

func upstreamPort(a *activation) ref.Val {
	address, _ := upstreamAddress(a).(types.String)
	_, port, _ := net.SplitHostPort(string(address)) // empty without a host, or on a unix socket
	n, err := strconv.Atoi(port)
	return when(err == nil, types.Int(n))
}

func upstreamFailure(a *activation) ref.Val {
	if a.UpstreamError != nil {
		return types.String(a.UpstreamError.Error())
	}
	return when(a.Host != nil, types.String(""))
}
