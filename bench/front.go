package main

import (
	"cmp"
	"fmt"
	"strings"
)

// front is a proxy with one HTTP listener. It keeps Envoy's defaults: a request ID, a route timeout, an idle timeout and
// statistics. Its parts are YAML in flow style.
type front struct {
	clusters []string
	routes   []string
	filters  []string // before the router
	manager  string   // further fields of the connection manager, each with its comma
	node     string
	inbound  bool
}

// frontOf sends every request to one backend.
func frontOf(backend string) front {
	return front{clusters: []string{staticCluster("backend", backend)}, routes: []string{routeTo("prefix: /", "backend")}}
}

func routeTo(match, cluster string) string {
	return fmt.Sprintf("{match: {%s}, route: {cluster: %s}}", match, cluster)
}

func (f front) bootstrap(address string) string { return f.bootstrapOf(f.listener(address)) }

// bootstrapOf has these listeners in place of f's own.
func (f front) bootstrapOf(listeners ...string) string {
	return fmt.Sprintf("{node: %s, static_resources: {clusters: [%s], listeners: [%s]}}",
		cmp.Or(f.node, "{}"), strings.Join(f.clusters, ", "), strings.Join(listeners, ", "))
}

func (f front) listener(address string) string {
	direction := "UNSPECIFIED"
	if f.inbound {
		direction = "INBOUND"
	}
	const router = `{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}`
	return fmt.Sprintf(`{name: %q, address: %s, traffic_direction: %s, filter_chains: [{filters: [{name: http, typed_config: {
  "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: front, %s
  route_config: {validate_clusters: false, virtual_hosts: [{name: all, domains: ["*"], routes: [%s]}]},
  http_filters: [%s]}}]}]}`, address, socketAddress(address), direction, f.manager, strings.Join(f.routes, ", "), strings.Join(append(f.filters, router), ", "))
}
