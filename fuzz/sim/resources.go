package sim

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/testcert"
)

// Odd lengths keep unrelated timers from firing at one instant, where their order would be the scheduler's choice.
const (
	checkTimeout = 2*time.Second + 70*time.Microsecond
	slowCheck    = 700*time.Millisecond + 30*time.Microsecond
	dnsRefresh   = 20*time.Second + 110*time.Microsecond
)

// checkDelay is how long each host takes over a health check. Host 1 passes, 2 refuses, 3 passes slowly and 4 hangs.
var checkDelay = map[rune]time.Duration{'3': slowCheck, '4': checkTimeout}

func passes(host rune) bool { return host == '1' || host == '3' }

const (
	planeAddress = "127.0.1.1:18000"
	api          = "type.googleapis.com/envoy."
	probeType    = "type.googleapis.com/google.protobuf.StringValue"
)

var typeURLs = map[string]string{
	cds: resource.ClusterType, eds: resource.EndpointType, lds: resource.ListenerType, rds: resource.RouteType, sds: resource.SecretType,
}

// badField is the field that the NACK of a bad resource must name.
var badField = map[string]string{cds: "connect_timeout", eds: "port_value", lds: "listener_filters_timeout", rds: "domains", sds: "tls_certificate"}

// faultyField is the field that the answer to a resource must name, if any.
func faultyField(k key, s spec) string {
	switch {
	case k.name == validation && s.refused():
		return "validation_context"
	case s.bad:
		return badField[k.typ]
	case s.lack:
		return map[string]string{cds: "transport_socket", lds: "filters[0]", rds: "domains"}[k.typ]
	}
	return ""
}

// lacksAsAWhole is false of the route tables in which the probe can contain the lack.
func lacksAsAWhole(typ string, s spec) bool { return s.lack && (typ != rds || s.rev == "") }

func parse[M proto.Message](m M, format string, args ...any) M {
	return must(m, protoyaml.Unmarshal("sim", fmt.Appendf(nil, "{"+format+"}", args...), m))
}

func source(timeout string) *corev3.ConfigSource {
	s := &corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)}}
	if timeout != "" {
		s.InitialFetchTimeout = durationpb.New(must(time.ParseDuration(timeout)))
	}
	return s
}

func assignment(name, hosts string) *endpointv3.ClusterLoadAssignment {
	var list string
	for _, host := range hosts {
		list += fmt.Sprintf("{endpoint: {address: {socket_address: {address: 127.0.0.%c, port_value: 1}}}},", host)
	}
	return parse(new(endpointv3.ClusterLoadAssignment), "cluster_name: %q, endpoints: [{lb_endpoints: [%s]}]", name, list)
}

func firstAddress(a *endpointv3.ClusterLoadAssignment) *corev3.SocketAddress {
	return a.Endpoints[0].LbEndpoints[0].GetEndpoint().Address.GetSocketAddress()
}

// cluster carries its spec in the name of the cookie that its hash policy makes up.
func cluster(name string, s spec) *clusterv3.Cluster {
	c := parse(new(clusterv3.Cluster), `name: %q, ignore_health_on_host_removal: true, typed_extension_protocol_options: {
		envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {"@type": %sextensions.upstreams.http.v3.HttpProtocolOptions,
			explicit_http_config: {http_protocol_options: {}}, hash_policy: [{cookie: {name: "is%x", ttl: 0s}}]}}`, name, api, s.String())
	switch {
	case s.eds != "":
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		c.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{ServiceName: s.eds, EdsConfig: source(s.timeout)}
	case s.dns != "":
		c.ClusterDiscoveryType, c.LoadAssignment = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}, assignment(name, "1")
		firstAddress(c.LoadAssignment).Address = s.dns
		c.DnsRefreshRate = durationpb.New(dnsRefresh)
	default:
		c.LoadAssignment = assignment(name, s.hosts)
	}
	if s.sds != "" { // no host matches, so the secret is awaited but health checks need no handshake
		match := parse(new(clusterv3.Cluster_TransportSocketMatch), "name: secure, match: {secure: true}")
		match.TransportSocket = testcert.Socket(&tlsv3.UpstreamTlsContext{CommonTlsContext: usingSecret(s)})
		c.TransportSocketMatches = append(c.TransportSocketMatches, match)
	}
	if s.checked {
		c.HealthChecks = append(c.HealthChecks, parse(new(corev3.HealthCheck), `timeout: %fs, interval: 86400s, no_traffic_interval: 86400s,
			healthy_threshold: 1, unhealthy_threshold: 1, tcp_health_check: {}`, checkTimeout.Seconds()))
	}
	if s.lack {
		c.TransportSocket = parse(new(corev3.TransportSocket), `name: unheard-of, typed_config: {"@type": %s, value: ""}`, probeType)
	}
	if s.bad {
		c.ConnectTimeout = durationpb.New(-time.Second)
	}
	return c
}

func usingSecret(s spec) *tlsv3.CommonTlsContext {
	secret := &tlsv3.SdsSecretConfig{Name: s.sds, SdsConfig: source(s.timeout)}
	if s.sds == validation {
		return &tlsv3.CommonTlsContext{ValidationContextType: &tlsv3.CommonTlsContext_ValidationContextSdsSecretConfig{ValidationContextSdsSecretConfig: secret}}
	}
	return &tlsv3.CommonTlsContext{TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secret}}
}

// label is what a listener's filter knows of its spec. It lacks the port, so a change of port keeps the filter chain.
func label(s spec) string {
	s.port = ""
	return s.String()
}

func listener(name string, s spec) *listenerv3.Listener {
	l := parse(new(listenerv3.Listener), `name: %q, address: {socket_address: {address: 127.0.0.1, port_value: %s}},
		filter_chains: [{filters: [{name: probe, typed_config: {"@type": %s, value: %q}}]}]`, name, s.port, probeType, label(s))
	if s.redirect {
		l.UseOriginalDst = wrapperspb.Bool(true)
	}
	if s.lack {
		chain := l.FilterChains[0]
		chain.Filters = append([]*listenerv3.Filter{{Name: "unheard-of"}}, chain.Filters...)
	}
	if s.bad {
		l.ListenerFiltersTimeout = durationpb.New(-time.Second)
	}
	return l
}

// nothing stands for the greeting of a closed listener.
const nothing = "nothing, and closes the connection"

func greeting(label, table, secret string) string {
	return label + "; routes " + table + "; secret " + secret
}

func revision(name string, s spec) string { return name + s.rev }

func message(k key, s spec) proto.Message {
	switch k.typ {
	case cds:
		return cluster(k.name, s)
	case lds:
		return listener(k.name, s)
	case eds:
		if !s.bad {
			return assignment(k.name, s.hosts)
		}
		a := assignment(k.name, "1")
		firstAddress(a).PortSpecifier = &corev3.SocketAddress_PortValue{PortValue: 70000}
		return a
	case rds:
		domains := []string{"*"}
		switch {
		case s.bad && s.rev == "":
			domains = nil // fails validation, where the other fails in the filter
		case s.bad:
			domains = []string{"refused"}
		case lacksAsAWhole(rds, s):
			domains = []string{"lacking"}
		case s.lack:
			domains = []string{"contained"}
		}
		return &routev3.RouteConfiguration{Name: k.name, VirtualHosts: []*routev3.VirtualHost{{Name: revision(k.name, s), Domains: domains}}}
	}
	if k.name == validation {
		return validationContext(s)
	}
	ca := testcert.NewCA()
	if s.bad && s.rev != "" {
		return ca.Secret(k.name) // sound, but of the wrong kind for its users
	}
	secret := ca.Issue(revision(k.name, s)).Secret(k.name)
	if s.bad {
		secret.GetTlsCertificate().PrivateKey = testcert.Inline("no key")
	}
	return secret
}

// validationContext pins the one certificate whose bytes are the name of its revision.
func validationContext(s spec) *tlsv3.Secret {
	if s.bad && s.rev != "" {
		return testcert.NewCA().Issue(validation).Secret(validation) // sound, but of the wrong kind for its users
	}
	pin := fmt.Sprintf("%x", sha256.Sum256([]byte(revision(validation, s))))
	if s.bad {
		pin = "too short"
	}
	return parse(new(tlsv3.Secret), "name: %s, validation_context: {verify_certificate_hash: [%q], require_signed_certificate_timestamp: %t}", validation, pin, s.lack)
}

// encodings is shared by all histories, since there are few specs and making them would cost more than the server does.
var encodings sync.Map

func encode(k key, s spec) []byte {
	id := step{key: k, spec: s}
	wire, ok := encodings.Load(id)
	if !ok {
		wire, _ = encodings.LoadOrStore(id, must(proto.Marshal(message(k, s))))
	}
	return wire.([]byte)
}

var baseBootstrap = sync.OnceValue(func() *bootstrapv3.Bootstrap {
	return parse(new(bootstrapv3.Bootstrap), `node: {id: sim, cluster: sim},
		dynamic_resources: {ads_config: {api_type: GRPC, set_node_on_first_message_only: true, grpc_services: [{envoy_grpc: {cluster_name: xds,
			retry_policy: {retry_back_off: {base_interval: 0.001s, max_interval: 0.001s}}}}]}},
		static_resources: {clusters: [{name: xds, load_assignment: {cluster_name: xds,
			endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.1.1, port_value: 18000}}}}]}]}}]}`)
})

// setup is the part of a script that makes the bootstrap.
type setup struct {
	delta      bool
	cap, fetch time.Duration
	static     map[key]spec
}

func (s script) setup() setup {
	b := setup{static: map[key]spec{}}
	for _, step := range s {
		switch step.op {
		case "delta":
			b.delta = true
		case "cap":
			b.cap = step.span
		case "fetch":
			b.fetch = step.span
		case "static":
			b.static[step.key] = step.spec
		}
	}
	return b
}

func (b setup) bootstrap(cluster func(string, spec) *clusterv3.Cluster, listener func(string, spec) *listenerv3.Listener) *bootstrapv3.Bootstrap {
	config := proto.CloneOf(baseBootstrap())
	dynamic, static := config.DynamicResources, config.StaticResources
	dynamic.CdsConfig, dynamic.LdsConfig = source(b.fetch.String()), source(b.fetch.String())
	if b.delta {
		dynamic.AdsConfig.ApiType = corev3.ApiConfigSource_DELTA_GRPC
	}
	for k, s := range b.static {
		if k.typ == cds {
			static.Clusters = append(static.Clusters, cluster(k.name, s))
		} else {
			static.Listeners = append(static.Listeners, listener(k.name, s))
		}
	}
	return config
}
