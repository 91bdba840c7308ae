package lb

import (
	"github.com/hearth/hearth/config"
)

const (
	policyPackage = "envoy.extensions.load_balancing_policies."
	subsetFields  = `fallback_policy default_subset subset_selectors locality_weight_aware scale_locality_weight panic_mode_any
		list_as_any metadata_fallback_policy`
	selectorFields = "keys single_host_per_subset fallback_policy fallback_keys_subset"
)

// Fields judges balancing policies.
var Fields = &config.Fields{
	RuntimeKeys: []string{panicThresholdKey, zonePercentKey, zoneSizeKey},
	Rules: []config.Rule{
		{Message: "envoy.config.cluster.v3.Cluster.CommonLbConfig", Ignored: "update_merge_window",
			Works: `healthy_panic_threshold zone_aware_lb_config locality_weighted_lb_config ignore_new_hosts_until_first_hc
			close_connections_on_host_set_change consistent_hashing_lb_config override_host_status`},
		{Message: "envoy.config.core.v3.HealthStatusSet", Works: "statuses"},
		{Message: "envoy.config.cluster.v3.Cluster.CommonLbConfig.ZoneAwareLbConfig", Works: "routing_enabled min_cluster_size fail_traffic_on_panic"},
		{Message: "envoy.config.cluster.v3.Cluster.CommonLbConfig.LocalityWeightedLbConfig"},
		{Message: "envoy.config.cluster.v3.Cluster.CommonLbConfig.ConsistentHashingLbConfig", Works: "use_hostname_for_hashing hash_balance_factor"},
		{Message: "envoy.config.cluster.v3.Cluster.LbSubsetConfig", Works: subsetFields},
		{Message: "envoy.config.cluster.v3.Cluster.LbSubsetConfig.LbSubsetSelector", Works: selectorFields},

		{Message: "envoy.config.cluster.v3.LoadBalancingPolicy", Works: "policies"},
		{Message: "envoy.config.cluster.v3.LoadBalancingPolicy.Policy", Partly: map[string]string{
			"typed_extension_config": "round_robin, least_request, random, ring_hash, maglev, client_side_weighted_round_robin, pick_first, " +
				"peak_ewma, wrr_locality, subset, random_subsetting, override_host, cluster_provided, and those that the program adds"}},
		{Message: policyPackage + "common.v3.LocalityLbConfig", Works: "zone_aware_lb_config locality_weighted_lb_config"},
		{Message: policyPackage + "common.v3.LocalityLbConfig.LocalityWeightedLbConfig"},
		{Message: policyPackage + "common.v3.LocalityLbConfig.ZoneAwareLbConfig",
			Works: "routing_enabled min_cluster_size fail_traffic_on_panic force_locality_direct_routing force_local_zone locality_basis"},
		{Message: policyPackage + "common.v3.LocalityLbConfig.ZoneAwareLbConfig.ForceLocalZone", Works: "min_size"},
		{Message: policyPackage + "wrr_locality.v3.WrrLocality", Works: "endpoint_picking_policy"},
		{Message: policyPackage + "random_subsetting.v3.RandomSubsetting", Works: "subset_size child_policy"},
		{Message: policyPackage + "subset.v3.Subset", Works: subsetFields + " allow_redundant_keys subset_lb_policy"},
		{Message: policyPackage + "subset.v3.Subset.LbSubsetSelector", Works: selectorFields},
		{Message: policyPackage + "override_host.v3.OverrideHost", Works: "override_host_sources fallback_policy"},
		{Message: policyPackage + "override_host.v3.OverrideHost.OverrideHostSource", Works: "header"},
		{Message: policyPackage + "cluster_provided.v3.ClusterProvided"},
	},
}
