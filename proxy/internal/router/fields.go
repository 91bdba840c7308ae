package router

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/route"
)

const (
	managerPackage   = "envoy.extensions.filters.network.http_connection_manager.v3."
	detectionPrefix  = "envoy.extensions.http.original_ip_detection."
	httpFilterPrefix = "envoy.extensions.filters.http."
)

// Fields judges the HTTP connection manager.
var Fields = &config.Fields{
	Include:     []*config.Fields{accesslog.Fields, route.Fields, httpio.Fields, http1.Fields, http2.Fields},
	RuntimeKeys: []string{rejectFragment},
	Rules: []config.Rule{
		{Message: managerPackage + "HttpConnectionManager",
			Works: `stat_prefix rds scoped_routes route_config http_filters add_user_agent local_reply_config add_proxy_protocol_connection_state
			append_local_overload common_http_protocol_options http1_safe_max_connection_duration
			http_protocol_options http2_protocol_options server_name server_header_transformation scheme_header_transformation
			max_request_headers_kb stream_idle_timeout request_timeout request_headers_timeout delayed_close_timeout access_log
			use_remote_address xff_num_trusted_hops internal_address_config skip_xff_append via generate_request_id
			preserve_external_request_id always_set_request_id_in_response forward_client_cert_details
			set_current_client_cert_details upgrade_configs normalize_path merge_slashes path_with_escaped_slashes_action
			strip_matching_host_port strip_any_host_port strip_trailing_host_dot append_x_forwarded_port drain_timeout
			drain_timeout_jitter stream_flush_timeout proxy_100_continue stream_error_on_invalid_http_message tracing`,
			Ignored: `http3_protocol_options access_log_flush_interval flush_access_log_on_new_request access_log_options
			record_route_resolution_stats`,
			OffOnly: "path_normalization_options",
			Partly: map[string]string{
				"codec_type": "not HTTP3", "request_id_extension": "UUIDs only",
				"original_ip_detection_extensions": "xff and custom_header", "early_header_mutation_extensions": "header_mutation only",
			}},
		{Message: managerPackage + "LocalReplyConfig", Works: "mappers body_format"},
		{Message: managerPackage + "ResponseMapper", Works: "status_code body body_format_override headers_to_add",
			Partly: map[string]string{"filter": "the kinds that work for access logs"}},
		{Message: "envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation", Works: "mutations"},
		{Message: detectionPrefix + "xff.v3.XffConfig", Works: "xff_num_trusted_hops xff_trusted_cidrs skip_xff_append"},
		{Message: detectionPrefix + "xff.v3.XffTrustedCidrs", Works: "cidrs"},
		{Message: detectionPrefix + "custom_header.v3.CustomHeaderConfig", Works: "header_name allow_extension_to_set_address_as_trusted reject_with_status"},
		{Message: "envoy.type.v3.HttpStatus", Works: "code"},
		{Message: managerPackage + "HttpConnectionManager.InternalAddressConfig", Works: "unix_sockets cidr_ranges"},
		{Message: managerPackage + "HttpConnectionManager.SetCurrentClientCertDetails", Works: "subject issuer cert chain dns uri"},
		{Message: managerPackage + "HttpConnectionManager.UpgradeConfig", Works: "enabled",
			Partly: map[string]string{"upgrade_type": "not connect-udp"}},
		{Message: managerPackage + "Rds", Works: "config_source route_config_name"},
		{Message: managerPackage + "HttpFilter", Works: "name typed_config config_discovery is_optional disabled"},
		{Message: managerPackage + "ScopedRoutes", Works: "name scope_key_builder rds_config_source scoped_route_configurations_list scoped_rds"},
		{Message: managerPackage + "ScopedRoutes.ScopeKeyBuilder", Works: "fragments"},
		{Message: managerPackage + "ScopedRoutes.ScopeKeyBuilder.FragmentBuilder", Works: "header_value_extractor"},
		{Message: managerPackage + "ScopedRoutes.ScopeKeyBuilder.FragmentBuilder.HeaderValueExtractor", Works: "name element_separator index element"},
		{Message: managerPackage + "ScopedRoutes.ScopeKeyBuilder.FragmentBuilder.HeaderValueExtractor.KvElement", Works: "separator key"},
		{Message: managerPackage + "ScopedRouteConfigurationsList", Works: "scoped_route_configurations"},
		{Message: managerPackage + "ScopedRds", Works: "scoped_rds_config_source", Partly: map[string]string{"srds_resources_locator": "xdstp globs"}},
		{Message: "envoy.config.route.v3.ScopedRouteConfiguration", Partly: map[string]string{"route_configuration": "in an inline list, as in Envoy"}},
		{Message: managerPackage + "RequestIDExtension", Works: "typed_config"},
		{Message: "envoy.config.core.v3.SchemeHeaderTransformation", Works: "match_upstream scheme_to_overwrite"},
		{Message: "envoy.extensions.request_id.uuid.v3.UuidRequestIdConfig", Works: "pack_trace_reason use_request_id_for_trace_sampling"},
		{Message: httpFilterPrefix + "router.v3.Router", Works: "suppress_envoy_headers respect_expected_rq_timeout start_child_span",
			Ignored: "dynamic_stats upstream_log upstream_log_options suppress_grpc_request_failure_code_stats",
			OffOnly: "reject_connect_request_early_data"},
	},
	Skippable: []config.Skippable{
		{Message: "io.istio.http.peer_metadata.Config", Why: "Istio's peer metadata only feeds telemetry"},
		{Message: httpFilterPrefix + "grpc_stats.v3.FilterConfig", Why: "gRPC statistics are telemetry"},
		{Message: httpFilterPrefix + "compressor.v3.Compressor", Why: "a client that accepts a coding also accepts the plain body",
			Inert: sparesRequests, Numbers: map[string]protowire.Number{"request_direction_config": requestDirection}},
		{Message: httpFilterPrefix + "compressor.v3.CompressorPerRoute", Why: "a client that accepts a coding also accepts the plain body"},
		{Message: httpFilterPrefix + "cors.v3.Cors", Why: "it does nothing until a route has a CORS policy"},
		{Message: httpFilterPrefix + "fault.v3.HTTPFault", Why: "it injects no fault", Inert: injectsNoFault,
			Numbers: map[string]protowire.Number{
				"delay": 1, "delay.percentage": 4, "delay.percentage.numerator": 1,
				"abort": 2, "abort.percentage": 3, "abort.percentage.numerator": 1,
				"response_rate_limit": 7, "response_rate_limit.percentage": 2, "response_rate_limit.percentage.numerator": 1,
			}},
	},
}

// requestDirection is the number of a Compressor's request_direction_config.
const requestDirection = 7

// sparesRequests reports whether a Compressor leaves requests' bodies alone. A host is not asked, and may need the coding.
func sparesRequests(wire []byte) bool { return !xdswire.Has(wire, requestDirection) }

// injectsNoFault reports whether an HTTPFault's delay, abort and response_rate_limit all have a percentage of 0.
func injectsNoFault(wire []byte) bool {
	const numerator = 1
	return !xdswire.Has(wire, 1, 4, numerator) && !xdswire.Has(wire, 2, 3, numerator) && !xdswire.Has(wire, 7, 2, numerator)
}
