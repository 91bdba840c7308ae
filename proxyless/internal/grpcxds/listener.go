package grpcxds

import (
	"cmp"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	prioritiesv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/priority/previous_priorities/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	// Application is the cluster that stands for non_forwarding_action.
	Application = "non_forwarding_action"
	// FilterType is that of an HTTP filter that the program must supply. It is put before each router, and has no configuration.
	FilterType = "type.googleapis.com/google.protobuf.Empty"
)

func (d *Dialect) listener(l *listenerv3.Listener) {
	if api := l.GetApiListener(); api != nil {
		edit(api.GetApiListener(), func(m *hcmv3.HttpConnectionManager) { manager(m, l.GetName()) })
		return
	}
	l.TrafficDirection, l.AdditionalAddresses = corev3.TrafficDirection_INBOUND, nil // the program has the one socket
	for _, chain := range append(slices.Clip(l.GetFilterChains()), l.GetDefaultFilterChain()) {
		edit(chain.GetTransportSocket().GetTypedConfig(), func(c *tlsv3.DownstreamTlsContext) {
			if common := c.GetCommonTlsContext(); common != nil {
				if c.GetRequireClientCertificate().GetValue() {
					demandTrust(common)
				}
				d.certificates(common, l.GetName())
				common.AlpnProtocols = []string{"h2", "http/1.1"}
			}
		})
		for _, f := range chain.GetFilters() {
			edit(f.GetTypedConfig(), func(m *hcmv3.HttpConnectionManager) {
				manager(m, l.GetName())
				// To gRPC the client is the peer, whatever x-forwarded-for claims.
				m.UseRemoteAddress, m.SkipXffAppend = wrapperspb.Bool(true), true
			})
		}
	}
}

func manager(m *hcmv3.HttpConnectionManager, listener string) {
	m.StatPrefix = cmp.Or(m.GetStatPrefix(), listener)
	m.StreamIdleTimeout = cmp.Or(m.GetStreamIdleTimeout(), durationpb.New(0))
	m.GenerateRequestId = cmp.Or(m.GetGenerateRequestId(), wrapperspb.Bool(false))
	m.ServerHeaderTransformation = hcmv3.HttpConnectionManager_PASS_THROUGH
	source(m.GetRds().GetConfigSource())
	if table := m.GetRouteConfig(); table != nil {
		routes(table)
	}
	if last := len(m.GetHttpFilters()) - 1; last >= 0 {
		edit(m.GetHttpFilters()[last].GetTypedConfig(), func(r *routerv3.Router) { r.SuppressEnvoyHeaders = true })
		own := &hcmv3.HttpFilter{Name: "hearth.grpc", ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: &anypb.Any{TypeUrl: FilterType}}}
		m.HttpFilters = slices.Insert(m.GetHttpFilters(), last, own)
	}
}

func routes(table *routev3.RouteConfiguration) {
	table.ValidateClusters = wrapperspb.Bool(false) // they are asked for when a call needs them
	for _, host := range table.GetVirtualHosts() {
		host.Name = cmp.Or(host.GetName(), "unnamed")
		host.RetryPolicy = retries(host.GetRetryPolicy())
		for _, route := range host.GetRoutes() {
			if route.GetNonForwardingAction() != nil {
				route.Action = &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: Application}}}
			}
			if a := route.GetRoute(); a != nil {
				action(a)
			}
		}
	}
}

func action(a *routev3.RouteAction) {
	a.Timeout = cmp.Or(a.GetTimeout(), durationpb.New(0))
	if limits := a.GetMaxStreamDuration(); limits.GetGrpcTimeoutHeaderMax() != nil { // to gRPC it also bounds a call without a deadline
		limits.MaxStreamDuration = limits.GetGrpcTimeoutHeaderMax()
	}
	if a.GetRetryPolicy() != nil {
		a.RetryPolicy = retries(a.GetRetryPolicy())
	}
}

// retries has a call go on to other hosts and priorities when one takes no connection, since gRPC picks only among those that do.
func retries(p *routev3.RetryPolicy) *routev3.RetryPolicy {
	const condition, triesPerPriority = "connect-failure", 3
	if p.GetRetryOn() == "" {
		p = &routev3.RetryPolicy{
			RetryOn: condition, NumRetries: wrapperspb.UInt32(2*triesPerPriority - 1),
			RetryBackOff: &routev3.RetryPolicy_RetryBackOff{BaseInterval: durationpb.New(time.Millisecond)},
			RetryPriority: &routev3.RetryPolicy_RetryPriority{
				Name: "envoy.retry_priorities.previous_priorities",
				ConfigType: &routev3.RetryPolicy_RetryPriority_TypedConfig{
					TypedConfig: pack(&prioritiesv3.PreviousPrioritiesConfig{UpdateFrequency: triesPerPriority}),
				},
			},
		}
	} else {
		p.RetryOn += "," + condition
	}
	if len(p.GetRetryHostPredicate()) == 0 {
		p.RetryHostPredicate = []*routev3.RetryPolicy_RetryHostPredicate{{Name: "envoy.retry_host_predicates.previous_hosts"}}
		p.HostSelectionRetryMaxAttempts = 5
	}
	return p
}
