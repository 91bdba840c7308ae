package route

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/internal/tracing"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const (
	routePackage     = "envoy.config.route.v3."
	routeLevelFields = " request_headers_to_add request_headers_to_remove response_headers_to_add response_headers_to_remove typed_per_filter_config"
)

// Fields judges route tables. Only filters read cors and rate_limits, and their rules outrank these where they are configured.
var Fields = &config.Fields{
	Include: []*config.Fields{match.Fields, stream.Fields, tracing.Fields, upstream.Fields}, // the last for hash policies
	Rules: []config.Rule{
		{Message: routePackage + "RouteConfiguration",
			Works: `name virtual_hosts internal_only_headers most_specific_header_mutations_wins max_direct_response_body_size_bytes
			request_mirror_policies ignore_port_in_host_matching vhost_header ignore_path_parameters_in_path_matching
			validate_clusters` + routeLevelFields,
			Ignored: "metadata"},
		{Message: routePackage + "VirtualHost",
			Works: `name domains routes require_tls include_request_attempt_count include_attempt_count_in_response retry_policy
			include_is_timeout_retry_header per_request_buffer_limit_bytes request_body_buffer_limit request_mirror_policies metadata
			hedge_policy` + routeLevelFields,
			Ignored: "virtual_clusters rate_limits cors"},
		{Message: routePackage + "Route",
			Works:   "name metadata decorator tracing match route redirect direct_response per_request_buffer_limit_bytes request_body_buffer_limit" + routeLevelFields,
			Ignored: "stat_prefix"},
		{Message: routePackage + "FilterConfig", Works: "config is_optional disabled"},

		{Message: routePackage + "RouteMatch",
			Works: `prefix path safe_regex path_separated_prefix connect_matcher case_sensitive runtime_fraction headers query_parameters
			cookies grpc tls_context dynamic_metadata filter_state`},
		{Message: routePackage + "RouteMatch.ConnectMatcher"},
		{Message: routePackage + "RouteMatch.TlsContextMatchOptions", Works: "presented validated"},
		{Message: routePackage + "RouteMatch.GrpcRouteMatchOptions"},
		{Message: routePackage + "CookieMatcher", Works: "name string_match invert_match"},

		{Message: routePackage + "RedirectAction",
			Works: "https_redirect scheme_redirect host_redirect port_redirect path_redirect path_rewrite prefix_rewrite regex_rewrite response_code strip_query"},
		{Message: routePackage + "DirectResponseAction", Works: "status body body_format"},
		{Message: routePackage + "RouteAction",
			Works: `cluster cluster_header weighted_clusters cluster_not_found_response_code metadata_match prefix_rewrite regex_rewrite
			path_rewrite host_rewrite_literal auto_host_rewrite host_rewrite_header host_rewrite_path_regex host_rewrite
			append_x_forwarded_host timeout idle_timeout retry_policy request_mirror_policies priority hash_policy max_grpc_timeout
			grpc_timeout_offset upgrade_configs max_stream_duration hedge_policy internal_redirect_policy internal_redirect_action
			max_internal_redirects`,
			Ignored: "early_data_policy cors rate_limits include_vh_rate_limits"},
		{Message: routePackage + "HedgePolicy", Works: "hedge_on_per_try_timeout", Ignored: "initial_requests additional_request_chance"}, // as in Envoy
		{Message: routePackage + "InternalRedirectPolicy", Works: "max_internal_redirects redirect_response_codes allow_cross_scheme_redirect response_headers_to_copy",
			Partly: map[string]string{"predicates": "allow_listed_routes, filter_state, previous_routes and safe_cross_scheme"}},
		{Message: "envoy.extensions.internal_redirect.allow_listed_routes.v3.AllowListedRoutesConfig", Works: "allowed_route_names"},
		{Message: "envoy.extensions.internal_redirect.filter_state.v3.FilterStateConfig", Works: "redirect_enabled_key redirect_if_absent"},
		{Message: routePackage + "WeightedCluster", Works: "clusters header_name use_hash_policy runtime_key_prefix", Ignored: "total_weight"},
		{Message: routePackage + "WeightedCluster.ClusterWeight", Works: "name cluster_header weight metadata_match host_rewrite_literal" + routeLevelFields},
		{Message: routePackage + "RouteAction.RequestMirrorPolicy",
			Works: "cluster cluster_header runtime_fraction disable_shadow_host_suffix_append host_rewrite_literal request_headers_mutations", Ignored: "trace_sampled"},
		{Message: routePackage + "RouteAction.UpgradeConfig", Works: "enabled",
			Partly: map[string]string{"upgrade_type": "not connect-udp", "connect_config": "for CONNECT only"}},
		{Message: routePackage + "RouteAction.UpgradeConfig.ConnectConfig"},
		{Message: routePackage + "RouteAction.HashPolicy", Works: "filter_state"},
		{Message: routePackage + "RouteAction.HashPolicy.FilterState", Works: "key"},
		{Message: routePackage + "RouteAction.MaxStreamDuration", Works: "max_stream_duration grpc_timeout_header_max grpc_timeout_header_offset"},

		{Message: routePackage + "RetryPolicy",
			Works: `retry_on num_retries per_try_timeout per_try_idle_timeout host_selection_retry_max_attempts retriable_status_codes
			retry_back_off rate_limited_retry_back_off retriable_headers retriable_request_headers`,
			Partly: map[string]string{
				"retry_host_predicate": "previous_hosts, omit_canary_hosts and omit_host_metadata",
				"retry_priority":       "previous_priorities only",
			}},
		{Message: routePackage + "RetryPolicy.RetryHostPredicate", Works: "name typed_config"},
		{Message: routePackage + "RetryPolicy.RetryPriority", Works: "name typed_config"},
		{Message: routePackage + "RetryPolicy.RetryBackOff", Works: "base_interval max_interval"},
		{Message: routePackage + "RetryPolicy.RateLimitedRetryBackOff", Works: "reset_headers max_interval"},
		{Message: routePackage + "RetryPolicy.ResetHeader", Works: "name format"},
		{Message: "envoy.extensions.retry.host.omit_host_metadata.v3.OmitHostMetadataConfig", Works: "metadata_match"},
		{Message: "envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig", Works: "update_frequency"},
	},
}
