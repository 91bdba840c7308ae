package main

import (
	"errors"
	"fmt"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// state is all that the control plane needs to make its resources. Names are never used twice, so that anything kept
// for a name shows as growth.
type state struct {
	Version        int
	CA             string
	Server, Client keyPair
	Backends       []ports
	Clusters       []int // the generations that exist, each with a cluster of every kind
	InUse          int   // the generation that gets the traffic
	FirstIdle      int   // numbers the clusters that get none
	Extra          int   // numbers the listener that comes and goes

	ClusterEdits, ChainEdits, ListenerEdits int
}

type (
	keyPair struct{ Certificate, Key string }
	ports   struct{ Plain, TLS int }
)

const (
	idleClusters = 50
	extensions   = "type.googleapis.com/envoy.extensions."
	ads          = "{ads: {}}"
)

// clusterKinds are HTTP/1.1 with health checks, HTTP/2 with mutual TLS, and the one for tcp_proxy.
var clusterKinds = []string{"plain", "secure", "tcp"}

func clusterName(kind string, generation int) string { return fmt.Sprint(kind, "-", generation) }

func (s *state) extraName() string { return fmt.Sprint("extra-", s.Extra) }

func bootstrap(apiType, xdsSocket, adminSocket string) string {
	return fmt.Sprintf(`
node: {id: soak, cluster: soak}
admin: {address: {pipe: {path: %q}}}
dynamic_resources:
  ads_config: {api_type: %s, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters:
  - name: xds
    http2_protocol_options: {}
    load_assignment: {cluster_name: xds, endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: %q}}}}]}]}
`, adminSocket, apiType, xdsSocket)
}

// builder collects resources by type URL.
type builder struct {
	*state
	byType map[string][]types.Resource
	err    error
}

func (s *state) resources() (map[string][]types.Resource, error) {
	b := builder{state: s, byType: map[string][]types.Resource{}}
	b.clusters()
	b.listeners()
	b.add(new(tlsv3.Secret), "name: ca, validation_context: {trusted_ca: {inline_string: %q}}", s.CA)
	for name, pair := range map[string]keyPair{"server": s.Server, "client": s.Client} {
		b.add(new(tlsv3.Secret), "name: %s, tls_certificate: {certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}",
			name, pair.Certificate, pair.Key)
	}
	return b.byType, b.err
}

func (b *builder) add(m proto.Message, format string, args ...any) {
	b.err = errors.Join(b.err, protoyaml.Unmarshal("resource", fmt.Appendf(nil, "{"+format+"}", args...), m))
	typeURL := "type.googleapis.com/" + string(proto.MessageName(m))
	b.byType[typeURL] = append(b.byType[typeURL], m)
}

func (b *builder) clusters() {
	fields := map[string]string{
		"plain": `ignore_health_on_host_removal: true, outlier_detection: {}, health_checks: [{http_health_check: {path: /},
			timeout: 10s, interval: 1s, no_traffic_interval: 1s, healthy_threshold: 1, unhealthy_threshold: 2}]`,
		"secure": `http2_protocol_options: {}, ` + tlsSocket("Upstream", `alpn_protocols: [h2],
			tls_certificate_sds_secret_configs: [{name: client, sds_config: `+ads+`}],
			validation_context_sds_secret_config: {name: ca, sds_config: `+ads+`}`),
	}
	policies := []string{"ROUND_ROBIN", "LEAST_REQUEST", "RING_HASH", "RANDOM"}
	for _, generation := range b.Clusters {
		for _, kind := range clusterKinds {
			b.cluster(clusterName(kind, generation), kind == "secure", fmt.Sprintf("lb_policy: %s, connect_timeout: %ds, %s",
				policies[b.ClusterEdits%len(policies)], 20+b.ClusterEdits/2, fields[kind]))
		}
	}
	for i := range idleClusters {
		b.cluster(clusterName("idle", b.FirstIdle+i), false, "")
	}
}

func (b *builder) cluster(name string, secure bool, fields string) {
	b.add(new(clusterv3.Cluster), "name: %s, type: EDS, eds_cluster_config: {eds_config: %s}, %s", name, ads, fields)
	var hosts []string
	for _, p := range b.Backends {
		port := p.Plain
		if secure {
			port = p.TLS
		}
		hosts = append(hosts, fmt.Sprintf("{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}", port))
	}
	b.add(new(endpointv3.ClusterLoadAssignment), "cluster_name: %s, endpoints: [{lb_endpoints: [%s]}]", name, strings.Join(hosts, ","))
}

func tlsSocket(side, common string) string {
	return fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": %stransport_sockets.tls.v3.%sTlsContext, common_tls_context: {%s}}}`,
		extensions, side, common)
}

func (b *builder) listeners() {
	b.httpListener("http", "")
	b.httpListener(b.extraName(), "")
	b.httpListener("https", tlsSocket("Downstream",
		"alpn_protocols: [h2, http/1.1], tls_certificate_sds_secret_configs: [{name: server, sds_config: "+ads+"}]"))
	b.listener("tcp", fmt.Sprintf(`filters: [{name: tcp, typed_config: {"@type": %sfilters.network.tcp_proxy.v3.TcpProxy,
		stat_prefix: tcp-%d, cluster: %s}}]`, extensions, b.ChainEdits, clusterName("tcp", b.InUse)))
}

func (b *builder) httpListener(name, socket string) {
	b.listener(name, fmt.Sprintf(`filters: [{name: http, typed_config: {
		"@type": %[1]sfilters.network.http_connection_manager.v3.HttpConnectionManager,
		stat_prefix: %[2]s-%[3]d, rds: {route_config_name: %[2]s, config_source: %[4]s},
		http_filters: [{name: router, typed_config: {"@type": %[1]sfilters.http.router.v3.Router}}]}}], %[5]s`,
		extensions, name, b.ChainEdits, ads, socket))
	// A Go backend that leaves sends a single GOAWAY, which refuses the streams that are on their way. The proxy sends
	// those again only if told to, once their bodies are large. No other failure is retried.
	b.add(new(routev3.RouteConfiguration), `name: %s, virtual_hosts: [{name: all, domains: ["*"], routes: [
		{match: {prefix: /plain}, route: {cluster: %s}},
		{match: {prefix: /secure}, route: {cluster: %s, retry_policy: {retry_on: refused-stream, num_retries: 3}}}]}]`,
		name, clusterName("plain", b.InUse), clusterName("secure", b.InUse))
}

// listener leaves the port to the system. A change outside the filter chain replaces the whole listener.
func (b *builder) listener(name, chain string) {
	b.add(new(listenerv3.Listener), `name: %s, address: {socket_address: {address: 127.0.0.1, port_value: 0}},
		listener_filters_timeout: %ds, filter_chains: [{%s}]`, name, 15+b.ListenerEdits, chain)
}
