package policy

import "github.com/hearth/hearth/config"

const policyPackage = "envoy.extensions.load_balancing_policies."

// Fields judges the built-in policies.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.cluster.v3.Cluster.SlowStartConfig", Works: "slow_start_window aggression min_weight_percent"},
		{Message: "envoy.config.cluster.v3.Cluster.RoundRobinLbConfig", Works: "slow_start_config"},
		{Message: "envoy.config.cluster.v3.Cluster.LeastRequestLbConfig", Works: "choice_count active_request_bias slow_start_config"},
		{Message: "envoy.config.cluster.v3.Cluster.RingHashLbConfig", Works: "minimum_ring_size maximum_ring_size hash_function"},
		{Message: "envoy.config.cluster.v3.Cluster.MaglevLbConfig", Works: "table_size"},
		{Message: policyPackage + "common.v3.SlowStartConfig", Works: "slow_start_window aggression min_weight_percent"},
		{Message: policyPackage + "common.v3.ConsistentHashingLbConfig", Works: "use_hostname_for_hashing hash_balance_factor hash_policy"},
		{Message: policyPackage + "round_robin.v3.RoundRobin", Works: "slow_start_config locality_lb_config"},
		{Message: policyPackage + "least_request.v3.LeastRequest", Ignored: "enable_full_scan",
			Works: "choice_count active_request_bias slow_start_config locality_lb_config selection_method"},
		{Message: policyPackage + "random.v3.Random", Works: "locality_lb_config"},
		{Message: policyPackage + "ring_hash.v3.RingHash", Works: `hash_function minimum_ring_size maximum_ring_size
		use_hostname_for_hashing hash_balance_factor consistent_hashing_lb_config locality_weighted_lb_config`},
		{Message: policyPackage + "maglev.v3.Maglev", Works: "table_size consistent_hashing_lb_config locality_weighted_lb_config"},
		{Message: policyPackage + "client_side_weighted_round_robin.v3.ClientSideWeightedRoundRobin",
			Works: `enable_oob_load_report oob_reporting_period oob_reporting_config blackout_period weight_expiration_period
			weight_update_period error_utilization_penalty metric_names_for_computing_utilization slow_start_config`},
		{Message: policyPackage + "common.v3.OrcaOobReportingConfig", Works: "port_value authority transport_socket_match_criteria"},
		{Message: policyPackage + "pick_first.v3.PickFirst", Works: "shuffle_address_list"},
		{Message: policyPackage + "peak_ewma.v3alpha.PeakEwma", Works: "decay_time default_rtt",
			Ignored: "aggregation_interval max_samples_per_host penalty_value"},
	},
	Skippable: []config.Skippable{
		{Message: "envoy.extensions.filters.http.peak_ewma.v3alpha.PeakEwmaConfig", Why: "the peak EWMA policy measures latency without a filter"},
	},
}
