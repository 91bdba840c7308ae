package config

import "google.golang.org/protobuf/reflect/protoreflect"

// clusterRules covers clusters, their limits and outlier detection.
var clusterRules = []rule{
	{message: "envoy.config.cluster.v3.Cluster",
		works: `name alt_stat_name type eds_cluster_config load_assignment connect_timeout cleanup_interval
			lb_policy load_balancing_policy common_lb_config lb_subset_config ring_hash_lb_config maglev_lb_config
			least_request_lb_config round_robin_lb_config original_dst_lb_config
			health_checks outlier_detection circuit_breakers close_connections_on_host_health_failure ignore_health_on_host_removal
			transport_socket transport_socket_matches upstream_bind_config upstream_connection_options
			typed_extension_protocol_options http_protocol_options http2_protocol_options common_http_protocol_options
			upstream_http_protocol_options protocol_selection max_requests_per_connection
			dns_refresh_rate dns_failure_refresh_rate dns_jitter respect_dns_ttl dns_lookup_family wait_for_warm_on_init
			dns_resolvers use_tcp_for_dns_lookups dns_resolution_config typed_dns_resolver_config`,
		ignored: `metadata stats_matcher track_timeout_budgets track_cluster_stats lrs_server lrs_report_endpoint_metrics
			per_connection_buffer_limit_bytes per_connection_buffer_high_watermark_timeout preconnect_policy`,
		offOnly: "connection_pool_per_downstream_connection",
		partly: map[protoreflect.Name]string{
			"cluster_type": "DNS, aggregate and dynamic forward proxy clusters",
			"filters":      "only those that may be skipped",
		}},
	{message: "envoy.config.cluster.v3.Cluster.EdsClusterConfig", works: "eds_config service_name"},
	{message: "envoy.config.cluster.v3.Cluster.CustomClusterType", works: "name typed_config"},
	{message: "envoy.config.cluster.v3.Cluster.TransportSocketMatch", works: "name match transport_socket"},
	{message: "envoy.config.cluster.v3.Cluster.RefreshRate", works: "base_interval max_interval"},
	{message: "envoy.config.cluster.v3.Cluster.OriginalDstLbConfig", works: "use_http_header http_header_name upstream_port_override"},
	{message: "envoy.config.cluster.v3.Filter", works: "name typed_config"},
	{message: "envoy.config.cluster.v3.UpstreamConnectionOptions", works: "tcp_keepalive",
		ignored: "set_local_interface_name_on_upstream_connections happy_eyeballs_config"},
	{message: "envoy.config.core.v3.BindConfig", works: "source_address extra_source_addresses additional_source_addresses",
		offOnly: "freebind"},
	{message: "envoy.config.core.v3.ExtraSourceAddress", works: "address"},

	{message: "envoy.config.cluster.v3.CircuitBreakers", works: "thresholds",
		partly: map[protoreflect.Name]string{"per_host_thresholds": "max_connections only, as in Envoy"}},
	{message: "envoy.config.cluster.v3.CircuitBreakers.Thresholds",
		works:   "priority max_connections max_pending_requests max_requests max_retries retry_budget track_remaining",
		ignored: "max_connection_pools"},
	{message: "envoy.config.cluster.v3.CircuitBreakers.Thresholds.RetryBudget", works: "budget_percent min_retry_concurrency",
		ignored: "budget_interval"},
	{message: "envoy.config.cluster.v3.OutlierDetection",
		works: `interval base_ejection_time max_ejection_time max_ejection_time_jitter max_ejection_percent always_eject_one_host
			successful_active_health_check_uneject_host split_external_local_origin_errors
			consecutive_5xx consecutive_gateway_failure consecutive_local_origin_failure
			enforcing_consecutive_5xx enforcing_consecutive_gateway_failure enforcing_consecutive_local_origin_failure
			success_rate_minimum_hosts success_rate_request_volume success_rate_stdev_factor
			enforcing_success_rate enforcing_local_origin_success_rate
			failure_percentage_threshold failure_percentage_minimum_hosts failure_percentage_request_volume
			enforcing_failure_percentage enforcing_failure_percentage_local_origin`,
		offOnly: "detect_degraded_hosts"},

	{message: "envoy.extensions.clusters.aggregate.v3.ClusterConfig", works: "clusters"},
	{message: "envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig", works: "dns_cache_config allow_insecure_cluster_options",
		ignored: "allow_coalesced_connections"},
	{message: "envoy.extensions.common.dynamic_forward_proxy.v3.DnsCacheConfig",
		works:   "dns_lookup_family dns_refresh_rate dns_min_refresh_rate host_ttl max_hosts typed_dns_resolver_config dns_query_timeout",
		ignored: "dns_failure_refresh_rate disable_dns_refresh_on_failure preresolve_hostnames key_value_config dns_cache_circuit_breaker",
		partly:  map[protoreflect.Name]string{"name": "each cluster has a cache of its own"}},
	{message: "envoy.extensions.clusters.dns.v3.DnsCluster",
		works: `dns_refresh_rate dns_failure_refresh_rate dns_min_refresh_rate dns_jitter respect_dns_ttl dns_lookup_family
			typed_dns_resolver_config all_addresses_in_single_endpoint`},
	{message: "envoy.extensions.clusters.dns.v3.DnsCluster.RefreshRate", works: "base_interval max_interval"},
}

// clusterExtensions lists the upstream filters that may be left out.
var clusterExtensions = []extension{
	{message: "envoy.tcp.metadataexchange.config.MetadataExchange", why: "Istio's metadata exchange only feeds telemetry"},
}
