package source

import (
	"math"
	"os"
	"regexp"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// apiSource is a checked ApiConfigSource.
type apiSource struct {
	delta, aggregated, nodeOnce bool
	rate                        float64
	burst                       int
	services                    []service // the primary, and perhaps the failover
	polling                     *polling  // set for REST, in place of services
}

// service is a checked GrpcService.
type service struct {
	name      string // the cluster or target
	authority string
	metadata  []string // keys and values in turn
	keepalive keepalive.ClientParameters
	receipts  bool // its connections count what has been delivered
	probe     bool // its connections need TCP keepalive turned on

	maxResponse             int // 0 if unset, like the next two
	backoffBase, backoffMax time.Duration

	// These are set for google_grpc.
	network, address string
	tls              *channelTLS
	tokens           []token
}

// backing is what matters of a static cluster that carries a stream.
type backing struct {
	primary   bool
	unwatched bool // it configures neither pings nor TCP keepalive
	keepalive keepalive.ClientParameters
}

func backings(clusters []*clusterv3.Cluster) map[string]backing {
	all := make(map[string]backing, len(clusters))
	quiet := config.NewReport() // faults are reported when the cluster is built
	for _, c := range clusters {
		eds, pings := c.GetEdsClusterConfig().GetEdsConfig(), http2Options(c).GetConnectionKeepalive()
		all[c.GetName()] = backing{
			primary:   c.GetType() != clusterv3.Cluster_EDS || eds.GetPathConfigSource() != nil || eds.GetPath() != "",
			unwatched: pings.GetInterval() == nil && c.GetUpstreamConnectionOptions().GetTcpKeepalive() == nil,
			keepalive: keepalive.ClientParameters{
				Time: quiet.Duration("interval", pings.GetInterval(), 0), Timeout: quiet.Duration("timeout", pings.GetTimeout(), 0),
			},
		}
	}
	return all
}

// http2Options finds a cluster's HTTP/2 options. What is wrong with them is reported when the cluster is built.
func http2Options(c *clusterv3.Cluster) *corev3.Http2ProtocolOptions {
	var o httpv3.HttpProtocolOptions
	if wire, ok := config.NewReport().Encoding(c.GetTypedExtensionProtocolOptions()[string(proto.MessageName(&o))], &o); ok && proto.Unmarshal(wire, &o) == nil {
		for _, h2 := range []*corev3.Http2ProtocolOptions{
			o.GetExplicitHttpConfig().GetHttp2ProtocolOptions(),
			o.GetAutoConfig().GetHttp2ProtocolOptions(),
			o.GetUseDownstreamProtocolConfig().GetHttp2ProtocolOptions(),
		} {
			if h2 != nil {
				return h2
			}
		}
	}
	return c.GetHttp2ProtocolOptions()
}

// checkAPI is parseAPI, and also tries the certificates, which may be in files.
func (s *Set) checkAPI(cfg *corev3.ApiConfigSource, r config.Report) (api apiSource, ok bool) {
	api, ok = s.parseAPI(cfg, r)
	for i, svc := range api.services {
		if svc.tls != nil {
			_, err := svc.tls.config()
			r.Index("grpc_services", i).Fail(sslField, err)
			ok = ok && err == nil
		}
	}
	return api, ok
}

// parseAPI reads no file, and reports whether the source is usable.
func (s *Set) parseAPI(cfg *corev3.ApiConfigSource, outer config.Report) (api apiSource, ok bool) {
	r := outer.Fork() // outer may have been failed by something else
	defer func() {
		outer.Merge(r)
		ok = r.Err() == nil
	}()
	switch cfg.GetApiType() {
	case corev3.ApiConfigSource_GRPC:
	case corev3.ApiConfigSource_DELTA_GRPC:
		api.delta = true
	case corev3.ApiConfigSource_AGGREGATED_GRPC:
		api.aggregated = true
	case corev3.ApiConfigSource_AGGREGATED_DELTA_GRPC:
		api.aggregated, api.delta = true, true
	case corev3.ApiConfigSource_REST:
		checkVersion(cfg.GetTransportApiVersion(), "transport_api_version", r)
		api.polling = s.parsePolling(cfg, r)
		return api, true
	default:
		r.Invalid("api_type", "must be GRPC, DELTA_GRPC or REST")
		return api, false
	}
	checkVersion(cfg.GetTransportApiVersion(), "transport_api_version", r)
	if len(cfg.GetClusterNames()) > 0 {
		r.Invalid("cluster_names", "a gRPC source takes grpc_services instead")
	}
	if cfg.GetRefreshDelay() != nil {
		r.Ignore("refresh_delay", "a gRPC source is not polled")
	}
	if cfg.GetRequestTimeout() != nil {
		r.Ignore("request_timeout", "a gRPC stream has no timeout")
	}
	api.nodeOnce = cfg.GetSetNodeOnFirstMessageOnly()
	if limit := cfg.GetRateLimitSettings(); limit != nil {
		api.rate, api.burst = 10, 100
		if limit.GetFillRate() != nil {
			api.rate = limit.GetFillRate().GetValue()
		}
		if limit.GetMaxTokens() != nil {
			api.burst = max(1, int(min(limit.GetMaxTokens().GetValue(), math.MaxInt32)))
		}
		if !(api.rate > 0) || math.IsInf(api.rate, 1) {
			r.Invalid("rate_limit_settings.fill_rate", "must be a positive number")
		}
	}
	if n := len(cfg.GetGrpcServices()); n < 1 || n > 2 {
		r.Invalid("grpc_services", "has %d entries, and needs one, or two for failover", n)
		return api, false
	}
	for i, g := range cfg.GetGrpcServices() {
		api.services = append(api.services, s.parseService(g, r.Index("grpc_services", i)))
	}
	return api, true
}

// backing checks the cluster that leads to a control plane.
func (s *Set) backing(name string, r config.Report) backing {
	cluster, ok := s.clusters[name]
	if !ok {
		r.Invalid("", "%q is not a static cluster", name)
	} else if !cluster.primary {
		r.Invalid("", "%q gets its own hosts from a control plane, so it cannot lead to one", name)
	}
	return cluster
}

// checkStreaming is checkAPI for a source that cannot be polled.
func (s *Set) checkStreaming(cfg *corev3.ApiConfigSource, r config.Report) (api apiSource, ok bool) {
	if cfg.GetApiType() == corev3.ApiConfigSource_REST {
		r.Invalid("api_type", "must be a type of gRPC, since this service is a stream")
		return api, false
	}
	return s.checkAPI(cfg, r)
}

func (s *Set) parseService(g *corev3.GrpcService, r config.Report) service {
	var svc service
	svc.retry(g.GetRetryPolicy(), r.At("retry_policy"))
	switch envoy := g.GetEnvoyGrpc(); {
	case envoy != nil:
		svc.name, svc.authority = envoy.GetClusterName(), envoy.GetAuthority()
		cluster := s.backing(svc.name, r.At("envoy_grpc.cluster_name"))
		svc.keepalive, svc.probe = cluster.keepalive, cluster.unwatched && s.ownDialer
		svc.maxResponse = int(min(envoy.GetMaxReceiveMessageLength().GetValue(), math.MaxInt32))
		svc.retry(envoy.GetRetryPolicy(), r.At("envoy_grpc.retry_policy"))
	case g.GetGoogleGrpc() != nil:
		svc.google(g.GetGoogleGrpc(), r.At("google_grpc"))
	default:
		r.Invalid("", "needs envoy_grpc or google_grpc")
	}
	if !httpguts.ValidHeaderFieldValue(svc.authority) {
		r.Invalid("", "%q is not a valid authority", svc.authority)
	}
	for i, h := range g.GetInitialMetadata() {
		key, value := strings.ToLower(h.GetKey()), expand(h.GetValue(), r.Index("initial_metadata", i))+string(h.GetRawValue())
		if !validKey(key) {
			r.Index("initial_metadata", i).Invalid("key", "%q is not a valid key of gRPC metadata", h.GetKey())
		}
		if !validValue(key, value) {
			r.Index("initial_metadata", i).Invalid("value", "must be printable ASCII")
		}
		svc.metadata = append(svc.metadata, key, value)
	}
	return svc
}

var formatCommand = regexp.MustCompile(`%%|%([A-Z_]{3,})(?:\(([^)]*)\))?(:\d+)?%`)

// expand carries out the format commands in the value of a header, at which r stands. A stream of xDS has no request for
// most of them to read.
func expand(value string, r config.Report) string {
	return formatCommand.ReplaceAllStringFunc(value, func(text string) string {
		parts := formatCommand.FindStringSubmatch(text)
		switch command, argument, whole := parts[1], parts[2], parts[3] == ""; {
		case text == "%%":
			return "%"
		case command == "ENVIRONMENT" && whole:
			return os.Getenv(argument)
		case command == "HOSTNAME" && whole:
			name, err := os.Hostname()
			r.Fail("value", err)
			return name
		}
		r.Unsupported("value", "a format command other than %ENVIRONMENT(name)% and %HOSTNAME%")
		return ""
	})
}

func (svc *service) retry(policy *corev3.RetryPolicy, r config.Report) {
	b := policy.GetRetryBackOff()
	if b == nil {
		return
	}
	svc.backoffBase = r.Duration("retry_back_off.base_interval", b.GetBaseInterval(), 0)
	svc.backoffMax = r.Duration("retry_back_off.max_interval", b.GetMaxInterval(), max(svc.backoffBase, 10*min(svc.backoffBase, 24*time.Hour)))
	if svc.backoffBase < time.Millisecond || svc.backoffMax < svc.backoffBase {
		r.Invalid("retry_back_off", "base_interval must be at least 1 ms, and max_interval no less than that")
	}
}

func validKey(key string) bool {
	return key != "" && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

func validValue(key, value string) bool {
	return strings.HasSuffix(key, "-bin") || !strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' })
}
