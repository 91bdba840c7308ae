package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdstype"
	listeners "github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
)

const (
	fetched     = "fetched"
	zoneGlobs   = "xdstp://cp/envoy.config.endpoint.v3.LbEndpoint/"
	meshGlob    = "xdstp://cp/envoy.config.cluster.v3.Cluster/mesh/"
	restAddress = "127.0.1.2:80"
	toPlane     = `[{google_grpc: {target_uri: "` + planeAddress + `", stat_prefix: xds}, retry_policy: {retry_back_off: {base_interval: 0.001s}}}]`
	fromADS     = "{ads: {}, initial_fetch_timeout: 2s}"
	hcmType     = "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"
	hcmFields   = `"@type": ` + hcmType + `, stat_prefix: http,
		http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]`

	serviceTimeout = 2 * time.Second
	// serviceStartLimit is the timeouts in a row: RTDS; EDS and LEDS; CDS; SRDS, RDS and VHDS.
	serviceStartLimit = 7 * serviceTimeout

	// lacking is added to a revision that needs something which Hearth lacks.
	lacking = 1000
	// checkedPorts is added to a revision of the health check, to give a port at which nothing listens.
	checkedPorts = 3000

	serviceBootstrap = `node: {id: sim, cluster: sim},
	dynamic_resources: {ads_config: {api_type: DELTA_GRPC, grpc_services: ` + toPlane + `}, cds_resources_locator: "` + meshGlob + `*"},
	config_sources: [{authorities: [{name: cp}], ads: {}, initial_fetch_timeout: 2s}],
	hds_config: {api_type: GRPC, grpc_services: ` + toPlane + `},
	layered_runtime: {layers: [{name: layer, rtds_layer: {name: layer, rtds_config: ` + fromADS + `}}]},
	static_resources: {
		clusters: [
			{name: zoned, type: EDS, eds_cluster_config: {eds_config: ` + fromADS + `}},
			{name: polled, type: EDS, eds_cluster_config: {eds_config: {initial_fetch_timeout: 2s,
				api_config_source: {api_type: REST, cluster_names: [rest], refresh_delay: 1s}}}},
			{name: rest, load_assignment: {cluster_name: rest,
				endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.1.2, port_value: 80}}}}]}]}}],
		listeners: [
			{name: discovered, address: {socket_address: {address: 127.0.0.1, port_value: 80}},
				filter_chains: [{filters: [{name: filter, config_discovery: {config_source: ` + fromADS + `, type_urls: [` + hcmType + `]}}]}]},
			{name: scoped, address: {socket_address: {address: 127.0.0.1, port_value: 81}}, filter_chains: [{filters: [{name: http, typed_config: {` + hcmFields + `,
				scoped_routes: {name: scopes, scope_key_builder: {fragments: [{header_value_extractor: {name: tenant, index: 0}}]},
					rds_config_source: ` + fromADS + `, scoped_rds: {scoped_rds_config_source: ` + fromADS + `}}}}]}]}]}`
)

// service is one resource. A revision's parity chooses what it names in its turn, and a negative one is invalid.
type service struct {
	typ     *xdstype.Type // nil if it does not come over ADS
	name    string
	message proto.Message
	needed  bool // something waits for it, or it goes on serving when removed
	fields  func(text string, n int) string
	fault   string // fields that make it invalid
}

func (s *service) text(revision int) string { return fmt.Sprint(s.name, " ", revision) }

func (s *service) build(revision int) proto.Message {
	text := s.fields(s.text(revision), max(revision, -revision))
	if revision < 0 {
		text = s.fault
	}
	return fromYAML(s.message.ProtoReflect().New().Interface(), text)
}

func fromYAML[M proto.Message](m M, fields string) M {
	return must(m, protoyaml.Unmarshal("sim", []byte("{"+fields+"}"), m))
}

func hostAnswering(domain, text string, n int) string {
	if n > lacking {
		return fmt.Sprintf("name: host, domains: [%q], routes: [{match: {prefix: /}, non_forwarding_action: {}}]", domain)
	}
	return fmt.Sprintf("name: host, domains: [%q], routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: %q}}}]", domain, text)
}

func endpointNamed(text string, port int) string {
	return fmt.Sprintf("endpoint: {hostname: %q, address: {socket_address: {address: 127.0.0.1, port_value: %d}}}", text, port)
}

func when(set bool, text string) string {
	if set {
		return text
	}
	return ""
}

func hasVHDS(tableRevision int) bool { return tableRevision%3 < 2 }

func hasGuard(filterRevision int) bool { return filterRevision%4 > 1 }

// isStuck says that a revision of the filter names a table which never comes.
func isStuck(filterRevision int) bool { return filterRevision%4 == 3 }

func clusterService(name string) *service {
	return &service{xdstype.Cluster, name, new(clusterv3.Cluster), false, func(text string, n int) string {
		return fmt.Sprintf("name: %q, load_assignment: {cluster_name: any, endpoints: [{lb_endpoints: [{%s}]}]}", name, endpointNamed(text, n))
	}, fmt.Sprintf("name: %q, connect_timeout: -1s", name)}
}

// checking asks for checks of the control plane, which is up, and of a port that is not.
func checking(port int, timeout string) string {
	return fmt.Sprintf(`interval: 1s, cluster_health_checks: [{cluster_name: check,
		health_checks: [{timeout: %s, interval: 60s, healthy_threshold: 1, unhealthy_threshold: 1, tcp_health_check: {}}],
		locality_endpoints: [{endpoints: [{address: {socket_address: {address: 127.0.1.1, port_value: 18000}}},
			{address: {socket_address: {address: 127.0.0.1, port_value: %d}}}]}]}]`, timeout, port)
}

func tableService(name string) *service {
	return &service{xdstype.RouteTable, name, new(routev3.RouteConfiguration), true, func(text string, n int) string {
		return fmt.Sprintf("name: %s, virtual_hosts: [{%s}], %s", name, hostAnswering("*", text, n), when(hasVHDS(n), "vhds: {config_source: "+fromADS+"}"))
	}, "name: " + name + ", virtual_hosts: [{}]"}
}

func scopeService(name string) *service {
	return &service{xdstype.Scope, name, new(routev3.ScopedRouteConfiguration), false, func(_ string, n int) string {
		return fmt.Sprintf("name: %s, key: {fragments: [{string_key: %[1]s}]}, route_configuration_name: t%d", name, n%2)
	}, "name: " + name}
}

func hostService(table, domain string) *service {
	return &service{xdstype.VirtualHost, table + "/" + domain, new(routev3.VirtualHost), false,
		func(text string, n int) string { return hostAnswering(domain, text, n) }, `name: host, domains: ["*"]`}
}

func memberService(name string, port int) *service {
	return &service{xdstype.Endpoint, zoneGlobs + name, new(endpointv3.LbEndpoint), port%1000 == 0,
		func(text string, n int) string { return endpointNamed(text, port+n) }, endpointNamed("invalid", 70000)}
}

var (
	filterService = &service{xdstype.Extension, "filter", new(corev3.TypedExtensionConfig), false, func(_ string, n int) string {
		return fmt.Sprintf("name: filter, typed_config: {%s, rds: {route_config_name: %s, config_source: %s}, server_name: %s%s}",
			hcmFields, cmp.Or(when(isStuck(n), "absent"), fmt.Sprint("t", n%2)), fromADS, cmp.Or(when(hasGuard(n), guarded), "open"), when(n > lacking, ", proxy_status_config: {}"))
	}, `name: filter, typed_config: {"@type": ` + hcmType + "}"}
	polledService = &service{nil, "polled", new(endpointv3.ClusterLoadAssignment), true, func(text string, n int) string {
		return "cluster_name: polled, endpoints: [{lb_endpoints: [{" + endpointNamed(text, n) + "}]}]"
	}, "cluster_name: polled, endpoints: [{priority: 200}]"}
	healthService = &service{nil, "check", new(hdsv3.HealthCheckSpecifier), false,
		func(_ string, n int) string { return checking(checkedPorts+n, "1s") }, checking(checkedPorts, "-1s")}
	hostServices = []*service{hostService("t0", "v1"), hostService("t0", "v2"), hostService("t1", "v1")}
)

var services = []*service{
	{xdstype.Runtime, "layer", new(runtimev3.Runtime), false, func(text string, _ int) string { return "name: layer, layer: {key: " + text + "}" }, "name: layer, layer: {key: [1]}"},
	filterService, polledService, healthService, clusterService(fetched), clusterService(meshGlob + "1"), clusterService(meshGlob + "2"),
	{xdstype.Assignment, "zoned", new(endpointv3.ClusterLoadAssignment), true, func(_ string, n int) string {
		return fmt.Sprintf("cluster_name: zoned, endpoints: [{leds_cluster_locality_config: {leds_config: %s, leds_collection_name: '%sz%d/*'}}]", fromADS, zoneGlobs, n%2)
	}, "cluster_name: zoned, endpoints: [{priority: 200}]"},
	tableService("t0"), tableService("t1"), scopeService("a"), scopeService("b"), hostServices[0], hostServices[1], hostServices[2],
	memberService("z0/1", 1000), memberService("z0/2", 1500), memberService("z1/1", 2000),
}

// inForce is what [serviceRun.observe] must give for valid resources, among which are all that are needed.
func inForce(truth map[*service]int) (texts []string) {
	find := func(name string) (revision int, exists bool) {
		s := services[slices.IndexFunc(services, func(s *service) bool { return s.name == name })]
		revision, exists = truth[s]
		return revision, exists
	}
	add := func(name string) bool {
		revision, exists := find(name)
		if exists {
			texts = append(texts, fmt.Sprint(name, " ", revision))
		}
		return exists
	}
	for _, name := range []string{"layer", "polled", "check", fetched, meshGlob + "1", meshGlob + "2"} {
		add(name)
	}
	for _, user := range []string{"filter", "a", "b"} {
		n, exists := find(user)
		table := fmt.Sprint("t", n%2)
		if !exists {
			continue
		}
		add(table)
		if revision, _ := find(table); user == "a" && hasVHDS(revision) {
			add(table + "/v1")
			if table == "t0" {
				add("t0/v2")
			}
		}
	}
	n, _ := find("zoned")
	for _, member := range [][]string{{"z0/1", "z0/2"}, {"z1/1"}}[n%2] {
		add(zoneGlobs + member)
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// guarded is the server_name of a connection manager that stands for one with a filter that can deny.
const guarded = "guarded"

func serviceFilters() map[string]listeners.Factory {
	filters := proxy.Filters(proxy.Options{})
	manager := filters[hcmType]
	filters[hcmType] = func(fc *listeners.FilterContext, config *anypb.Any) (listeners.Filter, error) {
		if bytes.Contains(config.GetValue(), []byte(guarded)) {
			fc.Guard(guarded)
		}
		return manager(fc, config)
	}
	return filters
}

func adminPage(srv *server.Server, path string) string {
	page := httptest.NewRecorder()
	srv.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://127.0.0.1"+path, nil))
	return page.Body.String()
}
