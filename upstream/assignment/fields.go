package assignment

import (
	"github.com/hearth/hearth/config"
)

const (
	endpointPackage = "envoy.config.endpoint.v3."
)

// Fields judges assignments.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: endpointPackage + "ClusterLoadAssignment", Works: "cluster_name endpoints policy"},
		{Message: endpointPackage + "ClusterLoadAssignment.Policy", Works: "overprovisioning_factor endpoint_stale_after weighted_priority_health",
			Partly: map[string]string{"drop_overloads": "one category, as in Envoy"}},
		{Message: endpointPackage + "ClusterLoadAssignment.Policy.DropOverload", Works: "category drop_percentage"},
		{Message: endpointPackage + "LocalityLbEndpoints", Works: "locality metadata lb_endpoints load_balancing_weight priority leds_cluster_locality_config", Ignored: "proximity"},
		{Message: endpointPackage + "LedsClusterLocalityConfig", Works: "leds_config leds_collection_name"},
		{Message: endpointPackage + "LbEndpoint", Works: "endpoint health_status metadata load_balancing_weight"},
		{Message: endpointPackage + "Endpoint.AdditionalAddress", Works: "address"},
		{Message: endpointPackage + "Endpoint", Works: "health_check_config hostname additional_addresses", Ignored: "observability_name",
			Partly: map[string]string{"address": "IP addresses and unix sockets; host names only in DNS clusters"}},
		{Message: endpointPackage + "Endpoint.HealthCheckConfig", Works: "port_value hostname address disable_active_health_check"},
	},
}
