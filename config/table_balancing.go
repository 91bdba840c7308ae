package config

import "google.golang.org/protobuf/reflect/protoreflect"

const (
	endpointPackage = "envoy.config.endpoint.v3."
	policyPackage   = "envoy.extensions.load_balancing_policies."
	resolverPackage = "envoy.extensions.network.dns_resolver."
)

// balancingRules covers assignments, balancing policies and DNS.
var balancingRules = []rule{
	{message: endpointPackage + "ClusterLoadAssignment", works: "cluster_name endpoints policy"},
	{message: endpointPackage + "ClusterLoadAssignment.Policy", works: "overprovisioning_factor endpoint_stale_after weighted_priority_health",
		partly: map[protoreflect.Name]string{"drop_overloads": "one category, as in Envoy"}},
	{message: endpointPackage + "ClusterLoadAssignment.Policy.DropOverload", works: "category drop_percentage"},
	{message: endpointPackage + "LocalityLbEndpoints", works: "locality metadata lb_endpoints load_balancing_weight priority", ignored: "proximity"},
	{message: endpointPackage + "LbEndpoint", works: "endpoint health_status metadata load_balancing_weight"},
	// An additional address is another way to the same host, so the first one alone sends traffic to the right place.
	{message: endpointPackage + "Endpoint", works: "health_check_config hostname", ignored: "additional_addresses observability_name",
		partly: map[protoreflect.Name]string{"address": "IP addresses and unix sockets; host names only in DNS clusters"}},
	{message: endpointPackage + "Endpoint.HealthCheckConfig", works: "port_value hostname address disable_active_health_check"},

	// override_host_status is read only by filters that Hearth rejects.
	{message: "envoy.config.cluster.v3.Cluster.CommonLbConfig", ignored: "update_merge_window override_host_status",
		works: `healthy_panic_threshold zone_aware_lb_config locality_weighted_lb_config ignore_new_hosts_until_first_hc
			close_connections_on_host_set_change consistent_hashing_lb_config`},
	{message: "envoy.config.cluster.v3.Cluster.CommonLbConfig.ZoneAwareLbConfig", works: "routing_enabled min_cluster_size fail_traffic_on_panic"},
	{message: "envoy.config.cluster.v3.Cluster.CommonLbConfig.LocalityWeightedLbConfig"},
	{message: "envoy.config.cluster.v3.Cluster.CommonLbConfig.ConsistentHashingLbConfig", works: "use_hostname_for_hashing hash_balance_factor"},
	{message: "envoy.config.cluster.v3.Cluster.SlowStartConfig", works: "slow_start_window aggression min_weight_percent"},
	{message: "envoy.config.cluster.v3.Cluster.RoundRobinLbConfig", works: "slow_start_config"},
	{message: "envoy.config.cluster.v3.Cluster.LeastRequestLbConfig", works: "choice_count active_request_bias slow_start_config"},
	{message: "envoy.config.cluster.v3.Cluster.RingHashLbConfig", works: "minimum_ring_size maximum_ring_size hash_function"},
	{message: "envoy.config.cluster.v3.Cluster.MaglevLbConfig", works: "table_size"},
	{message: "envoy.config.cluster.v3.Cluster.LbSubsetConfig", works: subsetFields},
	{message: "envoy.config.cluster.v3.Cluster.LbSubsetConfig.LbSubsetSelector", works: selectorFields},

	{message: "envoy.config.cluster.v3.LoadBalancingPolicy", works: "policies"},
	{message: "envoy.config.cluster.v3.LoadBalancingPolicy.Policy", partly: map[protoreflect.Name]string{
		"typed_extension_config": "round_robin, least_request, random, ring_hash, maglev, wrr_locality, subset, override_host and cluster_provided"}},
	{message: policyPackage + "common.v3.LocalityLbConfig", works: "zone_aware_lb_config locality_weighted_lb_config"},
	{message: policyPackage + "common.v3.LocalityLbConfig.LocalityWeightedLbConfig"},
	{message: policyPackage + "common.v3.LocalityLbConfig.ZoneAwareLbConfig",
		works: "routing_enabled min_cluster_size fail_traffic_on_panic force_locality_direct_routing force_local_zone locality_basis"},
	{message: policyPackage + "common.v3.LocalityLbConfig.ZoneAwareLbConfig.ForceLocalZone", works: "min_size"},
	{message: policyPackage + "common.v3.SlowStartConfig", works: "slow_start_window aggression min_weight_percent"},
	{message: policyPackage + "common.v3.ConsistentHashingLbConfig", works: "use_hostname_for_hashing hash_balance_factor hash_policy"},
	{message: policyPackage + "round_robin.v3.RoundRobin", works: "slow_start_config locality_lb_config"},
	{message: policyPackage + "least_request.v3.LeastRequest", ignored: "enable_full_scan",
		works: "choice_count active_request_bias slow_start_config locality_lb_config selection_method"},
	{message: policyPackage + "random.v3.Random", works: "locality_lb_config"},
	{message: policyPackage + "ring_hash.v3.RingHash", works: `hash_function minimum_ring_size maximum_ring_size
		use_hostname_for_hashing hash_balance_factor consistent_hashing_lb_config locality_weighted_lb_config`},
	{message: policyPackage + "maglev.v3.Maglev", works: "table_size consistent_hashing_lb_config locality_weighted_lb_config"},
	{message: policyPackage + "wrr_locality.v3.WrrLocality", works: "endpoint_picking_policy"},
	{message: policyPackage + "subset.v3.Subset", works: subsetFields + " allow_redundant_keys subset_lb_policy"},
	{message: policyPackage + "subset.v3.Subset.LbSubsetSelector", works: selectorFields},
	{message: policyPackage + "override_host.v3.OverrideHost", works: "override_host_sources fallback_policy"},
	{message: policyPackage + "override_host.v3.OverrideHost.OverrideHostSource", works: "header"},
	{message: policyPackage + "cluster_provided.v3.ClusterProvided"},

	{message: "envoy.config.core.v3.DnsResolutionConfig", works: "resolvers dns_resolver_options"},
	{message: "envoy.config.core.v3.DnsResolverOptions", works: "use_tcp_for_dns_lookups no_default_search_domain"},
	{message: resolverPackage + "cares.v3.CaresDnsResolverConfig",
		works: `resolvers use_resolvers_as_fallback filter_unroutable_families dns_resolver_options query_timeout_seconds query_tries
			rotate_nameservers edns0_max_payload_size`,
		ignored: "udp_max_queries max_udp_channel_duration reinit_channel_on_timeout qcache_max_ttl"},
	{message: resolverPackage + "getaddrinfo.v3.GetAddrInfoDnsResolverConfig", ignored: "num_retries num_resolver_threads"},
	{message: resolverPackage + "apple.v3.AppleDnsResolverConfig", works: "include_unroutable_families"},
}

// The fields that the legacy and the typed configuration of subsets share.
const (
	subsetFields = `fallback_policy default_subset subset_selectors locality_weight_aware scale_locality_weight panic_mode_any
		list_as_any metadata_fallback_policy`
	selectorFields = "keys single_host_per_subset fallback_policy fallback_keys_subset"
)
