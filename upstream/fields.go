package upstream

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/discovery"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/policy"
	"github.com/hearth/hearth/upstream/internal/pool"
	"github.com/hearth/hearth/upstream/internal/probe"
)

// Fields judges clusters and all that they hold.
var Fields = &config.Fields{
	Include: []*config.Fields{assignment.Fields, match.Fields, discovery.Fields, lb.Fields, policy.Fields, health.Fields, probe.Fields, pool.Fields, tlsconf.Fields},
	Rules: []config.Rule{
		{Message: "envoy.config.cluster.v3.Cluster",
			Works: `name alt_stat_name lrs_report_endpoint_metrics metadata type eds_cluster_config load_assignment connect_timeout cleanup_interval
			lb_policy load_balancing_policy common_lb_config lb_subset_config ring_hash_lb_config maglev_lb_config
			least_request_lb_config round_robin_lb_config original_dst_lb_config
			health_checks outlier_detection circuit_breakers close_connections_on_host_health_failure ignore_health_on_host_removal
			transport_socket transport_socket_matches upstream_bind_config upstream_connection_options
			typed_extension_protocol_options http_protocol_options http2_protocol_options common_http_protocol_options
			upstream_http_protocol_options protocol_selection max_requests_per_connection preconnect_policy
			dns_refresh_rate dns_failure_refresh_rate dns_jitter respect_dns_ttl dns_lookup_family wait_for_warm_on_init
			dns_resolvers use_tcp_for_dns_lookups dns_resolution_config typed_dns_resolver_config`,
			Ignored: `stats_matcher track_timeout_budgets track_cluster_stats lrs_server per_connection_buffer_limit_bytes`,
			OffOnly: "connection_pool_per_downstream_connection per_connection_buffer_high_watermark_timeout",
			Partly: map[string]string{
				"cluster_type": "DNS, SRV, aggregate, composite and dynamic forward proxy clusters, and those that the program adds",
				"filters":      "only those that may be skipped",
			}},
		{Message: "envoy.config.cluster.v3.Cluster.EdsClusterConfig", Works: "eds_config service_name"},
		{Message: "envoy.config.cluster.v3.Cluster.CustomClusterType", Works: "name typed_config"},
		{Message: "envoy.config.cluster.v3.Cluster.TransportSocketMatch", Works: "name match transport_socket"},
		{Message: "envoy.config.cluster.v3.Filter", Works: "name typed_config"},
		{Message: "envoy.config.cluster.v3.UpstreamConnectionOptions", Works: "tcp_keepalive happy_eyeballs_config",
			Ignored: "set_local_interface_name_on_upstream_connections"},
		{Message: "envoy.config.cluster.v3.UpstreamConnectionOptions.HappyEyeballsConfig",
			Works: "first_address_family_version first_address_family_count"},
		{Message: "envoy.config.cluster.v3.Cluster.PreconnectPolicy", Works: "preconnect_enabled_metadata",
			Partly: map[string]string{
				"per_upstream_preconnect_ratio": "HTTP pools only",
				"predictive_preconnect_ratio":   "HTTP pools only; it expects the hosts in their listed order",
			}},
		{Message: "envoy.config.core.v3.BindConfig", Works: "source_address extra_source_addresses additional_source_addresses",
			OffOnly: "freebind"},
		{Message: "envoy.config.core.v3.ExtraSourceAddress", Works: "address"},

		{Message: "envoy.config.cluster.v3.CircuitBreakers", Works: "thresholds",
			Partly: map[string]string{"per_host_thresholds": "max_connections only, as in Envoy"}},
		{Message: "envoy.config.cluster.v3.CircuitBreakers.Thresholds",
			Works:   "priority max_connections max_pending_requests max_requests max_retries retry_budget track_remaining",
			Ignored: "max_connection_pools"},
		{Message: "envoy.config.cluster.v3.CircuitBreakers.Thresholds.RetryBudget", Works: "budget_percent min_retry_concurrency budget_interval"},
		{Message: "envoy.config.cluster.v3.OutlierDetection",
			Works: `interval base_ejection_time max_ejection_time max_ejection_time_jitter max_ejection_percent always_eject_one_host
			successful_active_health_check_uneject_host split_external_local_origin_errors
			consecutive_5xx consecutive_gateway_failure consecutive_local_origin_failure
			enforcing_consecutive_5xx enforcing_consecutive_gateway_failure enforcing_consecutive_local_origin_failure
			success_rate_minimum_hosts success_rate_request_volume success_rate_stdev_factor
			enforcing_success_rate enforcing_local_origin_success_rate
			failure_percentage_threshold failure_percentage_minimum_hosts failure_percentage_request_volume
			enforcing_failure_percentage enforcing_failure_percentage_local_origin`,
			OffOnly: "detect_degraded_hosts"},

		{Message: "envoy.config.route.v3.RouteAction.HashPolicy", Works: "header cookie connection_properties query_parameter terminal"},
		{Message: "envoy.config.route.v3.RouteAction.HashPolicy.Header", Works: "header_name regex_rewrite"},
		{Message: "envoy.config.route.v3.RouteAction.HashPolicy.Cookie", Works: "name ttl path attributes"},
		{Message: "envoy.config.route.v3.RouteAction.HashPolicy.CookieAttribute", Works: "name value"},
		{Message: "envoy.config.route.v3.RouteAction.HashPolicy.ConnectionProperties", Works: "source_ip"},
		{Message: "envoy.config.route.v3.RouteAction.HashPolicy.QueryParameter", Works: "name"},
	},
	Skippable: []config.Skippable{
		{Message: "envoy.tcp.metadataexchange.config.MetadataExchange", Why: "Istio's metadata exchange only feeds telemetry"},
	},
}
