package sim

import (
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	caresv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/cares/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/testcert"
)

// peerResources makes the resources of a script from Envoy's own extensions. A cluster has its tag in its metadata, and a listener
// in its server_name. A route table answers with the name of its revision.
type peerResources struct {
	outside
	nameserver int // its port
}

func (p peerResources) message(k key, s spec) proto.Message {
	switch k.typ {
	case cds:
		return p.cluster(k.name, s)
	case lds:
		return p.listener(k.name, s)
	case rds:
		return answeringTable(k.name, s)
	}
	return message(k, s)
}

func (p peerResources) encode(k key, s spec) []byte {
	if k.typ == eds || k.typ == sds { // a secret must keep its bytes
		return encode(k, s)
	}
	return must(proto.Marshal(p.message(k, s)))
}

func (p peerResources) cluster(name string, s spec) *clusterv3.Cluster {
	c := cluster(name, s)
	c.TypedExtensionProtocolOptions, c.Metadata = nil, parse(new(corev3.Metadata), "filter_metadata: {sim: {tag: %q}}", tag(s))
	if s.dns != "" {
		firstAddress(c.LoadAssignment).Address += zone
		c.DnsLookupFamily = clusterv3.Cluster_V4_ONLY
		c.TypedDnsResolverConfig = &corev3.TypedExtensionConfig{Name: "envoy.network.dns_resolver.cares", TypedConfig: must(anypb.New(parse(
			new(caresv3.CaresDnsResolverConfig), `resolvers: [{socket_address: {address: 127.0.0.1, port_value: %d}}],
			dns_resolver_options: {no_default_search_domain: true}, query_tries: 1, query_timeout_seconds: %.0f`, p.nameserver, lookupLimit.Seconds())))}
	}
	return c
}

func (p peerResources) address(socket string) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: p.path(socket)}}}
}

func (p peerResources) listener(name string, s spec) *listenerv3.Listener {
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix: name, ServerName: tag(s),
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: new(routev3.RouteConfiguration)},
		HttpFilters: []*hcmv3.HttpFilter{{
			Name: "envoy.filters.http.router", ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: must(anypb.New(new(routerv3.Router)))},
		}},
	}
	if s.rds != "" {
		manager.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: s.rds, ConfigSource: source(s.timeout)}}
	}
	l := listener(name, s)
	l.Address = p.address(s.port)
	chain := l.FilterChains[0]
	chain.Filters[len(chain.Filters)-1] = &listenerv3.Filter{
		Name: "envoy.filters.network.http_connection_manager", ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: must(anypb.New(manager))},
	}
	if s.sds != "" {
		chain.TransportSocket = testcert.Socket(&tlsv3.DownstreamTlsContext{CommonTlsContext: usingSecret(s)})
	}
	return l
}

func answeringTable(name string, s spec) *routev3.RouteConfiguration {
	domains := `"*"`
	switch {
	case s.bad && s.rev == "":
		domains = "" // fails validation, where the other fails in the filter
	case s.bad:
		domains = "twice, twice"
	}
	return parse(new(routev3.RouteConfiguration), `name: %q, virtual_hosts: [{name: all, domains: [%s],
		routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: %q}}}]}]`, name, domains, revision(name, s))
}

func (p peerResources) bootstrap(b setup, planePort int) *bootstrapv3.Bootstrap {
	config := b.bootstrap(p.cluster, p.listener)
	config.Admin = &bootstrapv3.Admin{Address: p.address(adminSocket)}
	xds, options := config.StaticResources.Clusters[0], parse(new(httpv3.HttpProtocolOptions), "explicit_http_config: {http2_protocol_options: {}}")
	xds.TypedExtensionProtocolOptions = map[string]*anypb.Any{string(proto.MessageName(options)): must(anypb.New(options))}
	address := firstAddress(xds.LoadAssignment)
	address.Address, address.PortSpecifier = "127.0.0.1", &corev3.SocketAddress_PortValue{PortValue: uint32(planePort)}
	return config
}
