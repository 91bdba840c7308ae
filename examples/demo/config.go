package main

import (
	"fmt"
	"strings"
)

const (
	// Without a fetch timeout, only the endpoints themselves can end a wait: no timer can hide a stuck start.
	ads = "{ads: {}, initial_fetch_timeout: 0s}"
	api = "type.googleapis.com/envoy."
)

func address(port string) string {
	return "{socket_address: {address: 127.0.0.1, port_value: " + port + "}}"
}

func endpoints(ports ...string) string {
	var hosts []string
	for _, port := range ports {
		hosts = append(hosts, "{endpoint: {address: "+address(port)+"}}")
	}
	return "[{lb_endpoints: [" + strings.Join(hosts, ", ") + "]}]"
}

func bootstrap(xdsPort string) string {
	return fmt.Sprintf(`
node: {id: demo, cluster: demo}
admin: {address: %s}
dynamic_resources:
  ads_config: {api_type: DELTA_GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}
  cds_config: %s
  lds_config: %[2]s
static_resources:
  clusters: [{name: xds, load_assignment: {cluster_name: xds, endpoints: %s}}]
`, address("0"), ads, endpoints(xdsPort))
}

func cluster(name, connectTimeout string) string {
	return fmt.Sprintf(`resources:
- {"@type": %sconfig.cluster.v3.Cluster, name: %s, type: EDS, connect_timeout: %s, eds_cluster_config: {eds_config: %s}}
`, api, name, connectTimeout, ads)
}

func assignment(name string, ports ...string) string {
	return fmt.Sprintf(`resources:
- {"@type": %sconfig.endpoint.v3.ClusterLoadAssignment, cluster_name: %s, endpoints: %s}
`, api, name, endpoints(ports...))
}

func listener() string {
	return fmt.Sprintf(`resources:
- "@type": %sconfig.listener.v3.Listener
  name: front
  address: %s
  filter_chains:
  - filters:
    - name: http
      typed_config:
        "@type": %[1]sextensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: front
        normalize_path: true
        merge_slashes: true
        rds: {route_config_name: front, config_source: %[3]s}
        http_filters:
        - name: rbac
          typed_config:
            "@type": %[1]sextensions.filters.http.rbac.v3.RBAC
            rules:
              action: DENY
              policies: {no-admin: {permissions: [{url_path: {path: {prefix: /api/admin}}}], principals: [{any: true}]}}
        - {name: router, typed_config: {"@type": %[1]sextensions.filters.http.router.v3.Router}}
- "@type": %[1]sconfig.route.v3.RouteConfiguration
  name: front
  virtual_hosts:
  - name: all
    domains: ["*"]
    routes:
    - {match: {prefix: /api}, route: {cluster: api}}
    - {match: {prefix: /}, route: {cluster: web}}
`, api, address("0"), ads)
}
