package grpcxds

import (
	"cmp"
	"math"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func (d *Dialect) cluster(c *clusterv3.Cluster) {
	if c.GetClusterType().GetTypedConfig().MessageIs(new(aggregatev3.ClusterConfig)) {
		c.LbPolicy, c.LbConfig, c.LoadBalancingPolicy = clusterv3.Cluster_CLUSTER_PROVIDED, nil, nil
	} else {
		balancing(c)
	}
	source(c.GetEdsClusterConfig().GetEdsConfig())
	protocol(c)
	breakers(c)
	if o := c.GetOutlierDetection(); o != nil && o.GetConsecutive_5Xx() == nil { // gRPC goes by rates alone
		o.EnforcingConsecutive_5Xx = cmp.Or(o.GetEnforcingConsecutive_5Xx(), wrapperspb.UInt32(0))
	}
	secure := func(context *tlsv3.UpstreamTlsContext) {
		context.CommonTlsContext = cmp.Or(context.GetCommonTlsContext(), new(tlsv3.CommonTlsContext))
		common := context.GetCommonTlsContext()
		demandTrust(common)
		d.certificates(common, c.GetName())
		common.AlpnProtocols = nil // a request's version of HTTP decides
	}
	edit(c.GetTransportSocket().GetTypedConfig(), secure)
	for _, match := range c.GetTransportSocketMatches() {
		edit(match.GetTransportSocket().GetTypedConfig(), secure)
	}
}

// balancing always weighs localities, and never panics.
func balancing(c *clusterv3.Cluster) {
	if c.GetType() != clusterv3.Cluster_EDS {
		return
	}
	c.CommonLbConfig = cmp.Or(c.GetCommonLbConfig(), new(clusterv3.Cluster_CommonLbConfig))
	common := c.GetCommonLbConfig()
	common.HealthyPanicThreshold = new(typev3.Percent)
	if policy := c.GetLbPolicy(); c.GetLoadBalancingPolicy() == nil && (policy == clusterv3.Cluster_ROUND_ROBIN || policy == clusterv3.Cluster_LEAST_REQUEST) {
		common.LocalityConfigSpecifier = &clusterv3.Cluster_CommonLbConfig_LocalityWeightedLbConfig_{
			LocalityWeightedLbConfig: new(clusterv3.Cluster_CommonLbConfig_LocalityWeightedLbConfig),
		}
	}
}

// protocol has a call go out in HTTP/2, and a program's other requests in HTTP/1.1, unless the cluster names a version.
func protocol(c *clusterv3.Cluster) {
	options := &httpv3.HttpProtocolOptions{UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_UseDownstreamProtocolConfig{
		UseDownstreamProtocolConfig: &httpv3.HttpProtocolOptions_UseDownstreamHttpConfig{
			HttpProtocolOptions: new(corev3.Http1ProtocolOptions), Http2ProtocolOptions: new(corev3.Http2ProtocolOptions),
		},
	}}
	key := string(proto.MessageName(options))
	if c.GetHttp2ProtocolOptions() != nil || c.GetTypedExtensionProtocolOptions()[key] != nil {
		return
	}
	if c.TypedExtensionProtocolOptions == nil {
		c.TypedExtensionProtocolOptions = map[string]*anypb.Any{}
	}
	c.TypedExtensionProtocolOptions[key] = pack(options)
}

// breakers lifts the defaults that gRPC does not have. Its only one is that of max_requests.
func breakers(c *clusterv3.Cluster) {
	c.CircuitBreakers = cmp.Or(c.GetCircuitBreakers(), new(clusterv3.CircuitBreakers))
	all := c.GetCircuitBreakers()
	i := slices.IndexFunc(all.GetThresholds(), func(t *clusterv3.CircuitBreakers_Thresholds) bool {
		return t.GetPriority() == corev3.RoutingPriority_DEFAULT
	})
	if i < 0 {
		i, all.Thresholds = len(all.GetThresholds()), append(all.GetThresholds(), new(clusterv3.CircuitBreakers_Thresholds))
	}
	t, none := all.GetThresholds()[i], wrapperspb.UInt32(math.MaxInt32)
	t.MaxRetries, t.MaxPendingRequests = cmp.Or(t.GetMaxRetries(), none), cmp.Or(t.GetMaxPendingRequests(), none)
}

// assignment leaves out the hosts that gRPC does not use. The first priority that has any then gets all calls, as in gRPC.
func assignment(a *endpointv3.ClusterLoadAssignment) {
	for _, locality := range a.GetEndpoints() {
		weightless := locality.GetLoadBalancingWeight().GetValue() == 0
		if weightless {
			locality.LoadBalancingWeight = wrapperspb.UInt32(1)
		}
		locality.LbEndpoints = slices.DeleteFunc(locality.GetLbEndpoints(), func(e *endpointv3.LbEndpoint) bool {
			return weightless || e.GetHealthStatus() != corev3.HealthStatus_UNKNOWN && e.GetHealthStatus() != corev3.HealthStatus_HEALTHY
		})
	}
}
