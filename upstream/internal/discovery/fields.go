package discovery

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/internal/dns"
)

// Fields judges the built-in cluster types.
var Fields = &config.Fields{
	Include: []*config.Fields{dns.Fields},
	Rules: []config.Rule{
		{Message: "envoy.config.cluster.v3.Cluster.RefreshRate", Works: "base_interval max_interval"},
		{Message: "envoy.config.cluster.v3.Cluster.OriginalDstLbConfig", Works: "use_http_header http_header_name upstream_port_override"},
		{Message: "envoy.extensions.clusters.aggregate.v3.ClusterConfig", Works: "clusters"},
		{Message: "envoy.extensions.clusters.composite.v3.ClusterConfig", Works: "clusters"},
		{Message: "envoy.extensions.clusters.composite.v3.ClusterConfig.ClusterEntry", Works: "name"},
		{Message: "envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig", Works: "dns_cache_config allow_insecure_cluster_options",
			Ignored: "allow_coalesced_connections"},
		{Message: "envoy.extensions.common.dynamic_forward_proxy.v3.DnsCacheConfig",
			Works: `dns_lookup_family dns_refresh_rate dns_min_refresh_rate host_ttl max_hosts typed_dns_resolver_config dns_query_timeout
			disable_dns_refresh_on_failure dns_cache_circuit_breaker`,
			Ignored: "dns_failure_refresh_rate preresolve_hostnames key_value_config",
			Partly:  map[string]string{"name": "each cluster has a cache of its own"}},
		{Message: "envoy.extensions.common.dynamic_forward_proxy.v3.DnsCacheCircuitBreakers", Works: "max_pending_requests"},
		{Message: "envoy.extensions.clusters.dns.v3.DnsCluster",
			Works: `dns_refresh_rate dns_failure_refresh_rate dns_min_refresh_rate dns_jitter respect_dns_ttl dns_lookup_family
			typed_dns_resolver_config all_addresses_in_single_endpoint`},
		{Message: "envoy.extensions.clusters.dns.v3.DnsCluster.RefreshRate", Works: "base_interval max_interval"},
	},
}
