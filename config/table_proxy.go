package config

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	tcpProxyType     = "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy"
	managerPackage   = "envoy.extensions.filters.network.http_connection_manager.v3."
	httpFilterPrefix = "envoy.extensions.filters.http."
	routePackage     = "envoy.config.route.v3."
	accessLogPackage = "envoy.config.accesslog.v3."

	// routeLevelFields are those that route tables, virtual hosts, routes and weighted clusters all have.
	routeLevelFields = " request_headers_to_add request_headers_to_remove response_headers_to_add response_headers_to_remove typed_per_filter_config"
	corsOnlySkipped  = "rejected where the CORS filter would act on it"
)

// proxyRules covers tcp_proxy, the HTTP connection manager, routes and access logs.
var proxyRules = slices.Concat(tcpProxyRules, connectionManagerRules, routeRules, accessLogRules)

var tcpProxyRules = []rule{
	{message: tcpProxyType,
		works: `stat_prefix cluster weighted_clusters metadata_match idle_timeout access_log max_connect_attempts backoff_options
			hash_policy max_downstream_connection_duration`,
		ignored: `downstream_idle_timeout upstream_idle_timeout max_downstream_connection_duration_jitter_percentage
			access_log_flush_interval flush_access_log_on_connected access_log_options max_early_data_bytes check_drain_close`},
	{message: tcpProxyType + ".WeightedCluster", works: "clusters"},
	{message: tcpProxyType + ".WeightedCluster.ClusterWeight", works: "name weight metadata_match"},
	{message: "envoy.type.v3.HashPolicy", works: "source_ip"},
	{message: "envoy.type.v3.HashPolicy.SourceIp"},
}

var connectionManagerRules = []rule{
	{message: managerPackage + "HttpConnectionManager",
		works: `stat_prefix rds route_config http_filters common_http_protocol_options http1_safe_max_connection_duration
			http_protocol_options http2_protocol_options server_name server_header_transformation scheme_header_transformation
			max_request_headers_kb stream_idle_timeout request_timeout request_headers_timeout delayed_close_timeout access_log
			use_remote_address xff_num_trusted_hops internal_address_config skip_xff_append via generate_request_id
			preserve_external_request_id always_set_request_id_in_response forward_client_cert_details
			set_current_client_cert_details upgrade_configs normalize_path merge_slashes path_with_escaped_slashes_action
			strip_matching_host_port strip_any_host_port strip_trailing_host_dot append_x_forwarded_port drain_timeout`,
		ignored: `tracing add_user_agent http3_protocol_options stream_flush_timeout drain_timeout_jitter
			access_log_flush_interval flush_access_log_on_new_request access_log_options proxy_100_continue
			stream_error_on_invalid_http_message proxy_status_config append_local_overload add_proxy_protocol_connection_state
			record_route_resolution_stats`,
		offOnly: "local_reply_config path_normalization_options",
		partly:  map[protoreflect.Name]string{"codec_type": "not HTTP3", "request_id_extension": "UUIDs only"}},
	{message: managerPackage + "HttpConnectionManager.InternalAddressConfig", works: "unix_sockets cidr_ranges"},
	{message: managerPackage + "HttpConnectionManager.SetCurrentClientCertDetails", works: "subject cert chain dns uri"},
	{message: managerPackage + "HttpConnectionManager.UpgradeConfig", works: "enabled",
		partly: map[protoreflect.Name]string{"upgrade_type": "HTTP/1.1 upgrades; not CONNECT"}},
	{message: managerPackage + "Rds", works: "config_source route_config_name"},
	{message: managerPackage + "HttpFilter", works: "name typed_config is_optional disabled"},
	{message: managerPackage + "RequestIDExtension", works: "typed_config"},
	{message: "envoy.config.core.v3.SchemeHeaderTransformation", works: "match_upstream"},
	{message: "envoy.extensions.request_id.uuid.v3.UuidRequestIdConfig", ignored: "pack_trace_reason use_request_id_for_trace_sampling"},
	{message: httpFilterPrefix + "router.v3.Router", works: "suppress_envoy_headers respect_expected_rq_timeout",
		ignored: `dynamic_stats start_child_span upstream_log upstream_log_options suppress_grpc_request_failure_code_stats
			reject_connect_request_early_data`},
	{message: httpFilterPrefix + "health_check.v3.HealthCheck", works: "pass_through_mode headers", ignored: "cache_time"},
}

// Rate limits are ignored because only a rate limit filter reads them, and that is judged where it stands.
var routeRules = []rule{
	{message: routePackage + "RouteConfiguration",
		works: `name virtual_hosts internal_only_headers most_specific_header_mutations_wins max_direct_response_body_size_bytes
			request_mirror_policies ignore_port_in_host_matching vhost_header ignore_path_parameters_in_path_matching` + routeLevelFields,
		ignored: "validate_clusters metadata"},
	{message: routePackage + "VirtualHost",
		works: `name domains routes require_tls include_request_attempt_count include_attempt_count_in_response retry_policy
			include_is_timeout_retry_header per_request_buffer_limit_bytes request_body_buffer_limit request_mirror_policies` + routeLevelFields,
		ignored: "virtual_clusters rate_limits metadata", offOnly: "hedge_policy",
		partly: map[protoreflect.Name]string{"cors": corsOnlySkipped}},
	{message: routePackage + "Route",
		works:   "name match route redirect direct_response per_request_buffer_limit_bytes request_body_buffer_limit" + routeLevelFields,
		ignored: "metadata decorator tracing stat_prefix"},
	{message: routePackage + "FilterConfig", works: "config is_optional disabled"},
	{message: routePackage + "CorsPolicy",
		ignored: `allow_origin_string_match allow_methods allow_headers expose_headers max_age allow_credentials filter_enabled
			shadow_enabled allow_private_network_access forward_not_matching_preflights`},

	{message: routePackage + "RouteMatch",
		works: "prefix path safe_regex path_separated_prefix case_sensitive runtime_fraction headers query_parameters cookies grpc"},
	{message: routePackage + "RouteMatch.GrpcRouteMatchOptions"},
	{message: routePackage + "HeaderMatcher",
		works: `name exact_match safe_regex_match range_match present_match prefix_match suffix_match contains_match string_match
			invert_match treat_missing_header_as_empty`},
	{message: routePackage + "QueryParameterMatcher", works: "name string_match present_match"},
	{message: routePackage + "CookieMatcher", works: "name string_match invert_match"},

	{message: routePackage + "RedirectAction",
		works: "https_redirect scheme_redirect host_redirect port_redirect path_redirect prefix_rewrite regex_rewrite response_code strip_query"},
	{message: routePackage + "DirectResponseAction", works: "status body"},
	{message: routePackage + "RouteAction",
		works: `cluster cluster_header weighted_clusters cluster_not_found_response_code metadata_match prefix_rewrite regex_rewrite
			path_rewrite host_rewrite_literal auto_host_rewrite host_rewrite_header host_rewrite_path_regex host_rewrite
			append_x_forwarded_host timeout idle_timeout retry_policy request_mirror_policies priority hash_policy max_grpc_timeout
			grpc_timeout_offset upgrade_configs max_stream_duration`,
		ignored: "flush_timeout early_data_policy rate_limits include_vh_rate_limits max_internal_redirects", offOnly: "hedge_policy",
		partly: map[protoreflect.Name]string{"cors": corsOnlySkipped}},
	{message: routePackage + "WeightedCluster", works: "clusters header_name use_hash_policy", ignored: "total_weight runtime_key_prefix"},
	{message: routePackage + "WeightedCluster.ClusterWeight", works: "name cluster_header weight metadata_match host_rewrite_literal" + routeLevelFields},
	{message: routePackage + "RouteAction.RequestMirrorPolicy",
		works: "cluster cluster_header runtime_fraction disable_shadow_host_suffix_append host_rewrite_literal", ignored: "trace_sampled"},
	{message: routePackage + "RouteAction.UpgradeConfig", works: "enabled",
		partly: map[protoreflect.Name]string{"upgrade_type": "HTTP/1.1 upgrades; not CONNECT"}},
	{message: routePackage + "RouteAction.MaxStreamDuration", works: "max_stream_duration grpc_timeout_header_max grpc_timeout_header_offset"},
	{message: routePackage + "RouteAction.HashPolicy", works: "header cookie connection_properties query_parameter terminal"},
	{message: routePackage + "RouteAction.HashPolicy.Header", works: "header_name regex_rewrite"},
	{message: routePackage + "RouteAction.HashPolicy.Cookie", works: "name ttl path attributes"},
	{message: routePackage + "RouteAction.HashPolicy.CookieAttribute", works: "name value"},
	{message: routePackage + "RouteAction.HashPolicy.ConnectionProperties", works: "source_ip"},
	{message: routePackage + "RouteAction.HashPolicy.QueryParameter", works: "name"},

	{message: routePackage + "RetryPolicy",
		works: `retry_on num_retries per_try_timeout per_try_idle_timeout host_selection_retry_max_attempts retriable_status_codes
			retry_back_off rate_limited_retry_back_off retriable_headers retriable_request_headers`,
		partly: map[protoreflect.Name]string{
			"retry_host_predicate": "previous_hosts, omit_canary_hosts and omit_host_metadata",
			"retry_priority":       "previous_priorities only",
		}},
	{message: routePackage + "RetryPolicy.RetryHostPredicate", works: "name typed_config"},
	{message: routePackage + "RetryPolicy.RetryPriority", works: "name typed_config"},
	{message: routePackage + "RetryPolicy.RetryBackOff", works: "base_interval max_interval"},
	{message: routePackage + "RetryPolicy.RateLimitedRetryBackOff", works: "reset_headers max_interval"},
	{message: routePackage + "RetryPolicy.ResetHeader", works: "name format"},
	{message: "envoy.extensions.retry.host.omit_host_metadata.v3.OmitHostMetadataConfig", works: "metadata_match"},
	{message: "envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig", works: "update_frequency"},
}

var accessLogRules = []rule{
	{message: accessLogPackage + "AccessLog", works: "name filter",
		partly: map[protoreflect.Name]string{"typed_config": "files, stdout and stderr; other logs are reported and left out"}},
	{message: accessLogPackage + "AccessLogFilter",
		works:   "status_code_filter duration_filter not_health_check_filter runtime_filter and_filter or_filter header_filter response_flag_filter",
		ignored: "traceable_filter grpc_status_filter extension_filter metadata_filter log_type_filter"},
	{message: accessLogPackage + "ComparisonFilter", works: "op value"},
	{message: accessLogPackage + "StatusCodeFilter", works: "comparison"},
	{message: accessLogPackage + "DurationFilter", works: "comparison"},
	{message: accessLogPackage + "NotHealthCheckFilter"},
	{message: accessLogPackage + "RuntimeFilter", works: "percent_sampled", ignored: "runtime_key use_independent_randomness"},
	{message: accessLogPackage + "AndFilter", works: "filters"},
	{message: accessLogPackage + "OrFilter", works: "filters"},
	{message: accessLogPackage + "HeaderFilter", works: "header"},
	{message: accessLogPackage + "ResponseFlagFilter", works: "flags"},
	{message: "envoy.extensions.access_loggers.file.v3.FileAccessLog", works: "path format json_format typed_json_format log_format"},
	{message: "envoy.extensions.access_loggers.stream.v3.StdoutAccessLog", works: "log_format"},
	{message: "envoy.extensions.access_loggers.stream.v3.StderrAccessLog", works: "log_format"},
	{message: "envoy.config.core.v3.SubstitutionFormatString", works: "text_format json_format text_format_source omit_empty_values",
		ignored: "content_type formatters json_format_options"},
}

// proxyExtensions lists the HTTP filters that may be left out. The per-route configuration of such a filter is judged
// by its own type, so a CORS policy, which is not listed, rejects its route table.
var proxyExtensions = []extension{
	{message: "io.istio.http.peer_metadata.Config", why: "Istio's peer metadata only feeds telemetry"},
	{message: "istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig", why: "Istio's ALPN override is tuning: the cluster's own protocols are offered"},
	{message: httpFilterPrefix + "grpc_stats.v3.FilterConfig", why: "gRPC statistics are telemetry"},
	{message: httpFilterPrefix + "compressor.v3.Compressor", why: "compression is tuning"},
	{message: httpFilterPrefix + "compressor.v3.CompressorPerRoute", why: "compression is tuning"},
	{message: httpFilterPrefix + "cors.v3.Cors", why: "it does nothing until a route has a CORS policy"},
	{message: httpFilterPrefix + "fault.v3.HTTPFault", why: "it injects no fault", inert: injectsNoFault,
		numbers: map[string]protowire.Number{
			"delay": 1, "delay.percentage": 4, "delay.percentage.numerator": 1,
			"abort": 2, "abort.percentage": 3, "abort.percentage.numerator": 1,
			"response_rate_limit": 7, "response_rate_limit.percentage": 2, "response_rate_limit.percentage.numerator": 1,
		}},
}

// injectsNoFault reports whether an HTTPFault's delay, abort and response_rate_limit all have a percentage of 0.
func injectsNoFault(wire []byte) bool {
	const numerator = 1
	return !hasNested(wire, 1, 4, numerator) && !hasNested(wire, 2, 3, numerator) && !hasNested(wire, 7, 2, numerator)
}

// hasNested reports whether a message has the field that a path of field numbers leads to, or cannot be read.
func hasNested(wire []byte, path ...protowire.Number) bool {
	for len(wire) > 0 {
		number, _, size := protowire.ConsumeField(wire)
		if size < 0 {
			return true
		}
		if number == path[0] {
			_, _, tag := protowire.ConsumeTag(wire)
			if inner, _ := protowire.ConsumeBytes(wire[tag:]); len(path) == 1 || hasNested(inner, path[1:]...) {
				return true
			}
		}
		wire = wire[size:]
	}
	return false
}
