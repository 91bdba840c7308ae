// Package mesh generates the clusters and endpoints that an Istio sidecar would be sent, for a mesh of any size.
package mesh

import (
	"fmt"
	"math"
	"net/netip"
	"time"

	udpa "github.com/cncf/xds/go/udpa/type/v1"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	rawv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// SecretCluster is the static cluster from which the generated clusters fetch their secrets.
const SecretCluster = "sds-grpc"

// MaxHosts is how many hosts of one mesh can have an address of their own.
const MaxHosts = 1<<24 - 1<<17

// Mesh describes a set of services. No two have the same name, identity or metadata, and no two hosts the same address
// or metadata.
type Mesh struct {
	Clusters, Hosts int // Hosts is for each cluster
	Policy          clusterv3.Cluster_LbPolicy
	Weighted        bool // hosts have the weights of [Weight], in place of 1
	Plaintext       bool // no transport_socket_matches, which grpc-go rejects
	StockEnvoy      bool // no metadata exchange, a filter that only Istio's build of Envoy has
}

// Weight is the weight of a host in a weighted mesh.
func Weight(host int) uint32 { return uint32(1 + host%5) }

func service(i int) string   { return fmt.Sprintf("service-%d", i) }
func namespace(i int) string { return fmt.Sprintf("team-%d", i/20) }
func hostname(i int) string  { return service(i) + "." + namespace(i) + ".svc.cluster.local" }

// Name is the name of cluster i, and of its assignment.
func Name(i int) string { return "outbound|8080||" + hostname(i) }

// Cluster returns cluster i. Every fourth speaks HTTP/2.
func (m Mesh) Cluster(i int) *clusterv3.Cluster {
	unlimited := wrapperspb.UInt32(math.MaxUint32)
	origin := texts("config", "/apis/networking.istio.io/v1/namespaces/"+namespace(i)+"/destination-rule/"+service(i))
	origin.Fields["services"] = structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{
		structpb.NewStructValue(texts("host", hostname(i), "name", service(i), "namespace", namespace(i))),
	}})
	exchange := texts("protocol", "istio-peer-exchange")
	exchange.Fields["enable_discovery"] = structpb.NewBoolValue(true)

	c := &clusterv3.Cluster{
		Name: Name(i), AltStatName: Name(i) + ";", LbPolicy: m.Policy, ConnectTimeout: durationpb.New(10 * time.Second),
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig: &clusterv3.Cluster_EdsClusterConfig{ServiceName: Name(i), EdsConfig: &corev3.ConfigSource{
			ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)},
			InitialFetchTimeout:   durationpb.New(0), ResourceApiVersion: corev3.ApiVersion_V3,
		}},
		CircuitBreakers: &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{
			{MaxConnections: unlimited, MaxPendingRequests: unlimited, MaxRequests: unlimited, MaxRetries: unlimited},
		}},
		CommonLbConfig: &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: new(typev3.Percent)},
		Metadata:       &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{"istio": origin}},
		Filters: []*clusterv3.Filter{{Name: "istio.metadata_exchange", TypedConfig: Pack(&udpa.TypedStruct{
			TypeUrl: "type.googleapis.com/envoy.tcp.metadataexchange.config.MetadataExchange", Value: exchange,
		})}},
	}
	if m.StockEnvoy {
		c.Filters = nil
	}
	if i%4 == 3 {
		c.TypedExtensionProtocolOptions = map[string]*anypb.Any{"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": http2()}
	}
	if !m.Plaintext {
		c.TransportSocketMatches = []*clusterv3.Cluster_TransportSocketMatch{
			{Name: "tlsMode-istio", Match: texts("tlsMode", "istio"), TransportSocket: socket("tls", mutualTLS(i))},
			{Name: "tlsMode-disabled", Match: texts(), TransportSocket: socket("raw_buffer", Pack(new(rawv3.RawBuffer)))},
		}
	}
	return c
}

func http2() *anypb.Any {
	return Pack(&httpv3.HttpProtocolOptions{UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{
		ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
			ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: new(corev3.Http2ProtocolOptions)},
		},
	}})
}

func socket(kind string, config *anypb.Any) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "envoy.transport_sockets." + kind, ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: config}}
}

func mutualTLS(i int) *anypb.Any {
	identity := &matcherv3.StringMatcher{
		MatchPattern: &matcherv3.StringMatcher_Exact{Exact: "spiffe://cluster.local/ns/" + namespace(i) + "/sa/" + service(i)},
	}
	return Pack(&tlsv3.UpstreamTlsContext{Sni: "outbound_.8080_._." + hostname(i), CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams: &tlsv3.TlsParameters{
			TlsMinimumProtocolVersion: tlsv3.TlsParameters_TLSv1_2, TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3,
		},
		AlpnProtocols:                  []string{"istio-peer-exchange", "istio"},
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secret("default")},
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				DefaultValidationContext:         &tlsv3.CertificateValidationContext{MatchSubjectAltNames: []*matcherv3.StringMatcher{identity}},
				ValidationContextSdsSecretConfig: secret("ROOTCA"),
			},
		},
	}})
}

func secret(name string) *tlsv3.SdsSecretConfig {
	agent := &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: SecretCluster}}
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: &corev3.ConfigSource{
		InitialFetchTimeout: durationpb.New(0), ResourceApiVersion: corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_ApiConfigSource{ApiConfigSource: &corev3.ApiConfigSource{
			ApiType: corev3.ApiConfigSource_GRPC, TransportApiVersion: corev3.ApiVersion_V3, SetNodeOnFirstMessageOnly: true,
			GrpcServices: []*corev3.GrpcService{{TargetSpecifier: agent}},
		}},
	}}
}

// Address is that of a host of cluster i. It is in 127.0.0.0/8, and nothing dials it.
func (m Mesh) Address(i, host int) netip.AddrPort {
	n := 1<<16 + i*m.Hosts + host
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, byte(n >> 16), byte(n >> 8), byte(n)}), 8080)
}

// Assignment returns the endpoints of cluster i, in the order of their numbers, across three zones.
func (m Mesh) Assignment(i int) *endpointv3.ClusterLoadAssignment {
	return m.Moved(i, -1, netip.AddrPort{})
}

// Moved is [Mesh.Assignment] with one host at another address.
func (m Mesh) Moved(i, moved int, to netip.AddrPort) *endpointv3.ClusterLoadAssignment {
	a := &endpointv3.ClusterLoadAssignment{ClusterName: Name(i)}
	zones := min(3, m.Hosts)
	for z := range zones {
		a.Endpoints = append(a.Endpoints, &endpointv3.LocalityLbEndpoints{
			Locality: &corev3.Locality{Region: "west-1", Zone: "west-1" + "abc"[z:z+1]}, LoadBalancingWeight: wrapperspb.UInt32(0),
		})
	}
	for host := range m.Hosts {
		address, weight := m.Address(i, host), uint32(1)
		if host == moved {
			address = to
		}
		if m.Weighted {
			weight = Weight(host)
		}
		zone := a.GetEndpoints()[host*zones/m.Hosts]
		zone.LoadBalancingWeight.Value += weight
		zone.LbEndpoints = append(zone.LbEndpoints, &endpointv3.LbEndpoint{
			HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: &corev3.Address{
				Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
					Address: address.Addr().String(), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(address.Port())},
				}},
			}}},
			HealthStatus: corev3.HealthStatus_HEALTHY, LoadBalancingWeight: wrapperspb.UInt32(weight),
			Metadata: &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{
				"istio":                        texts("workload", fmt.Sprintf("%[1]s-%[2]d;%[3]s;%[1]s;v1;Kubernetes", service(i), host, namespace(i))),
				"envoy.transport_socket_match": texts("tlsMode", "istio"),
			}},
		})
	}
	return a
}

// texts makes a struct of alternating keys and values.
func texts(pairs ...string) *structpb.Struct {
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i := 0; i < len(pairs); i += 2 {
		s.Fields[pairs[i]] = structpb.NewStringValue(pairs[i+1])
	}
	return s
}
