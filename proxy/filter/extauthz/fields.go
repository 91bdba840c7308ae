package extauthz

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
)

const (
	apiPackage      = "envoy.extensions.filters.http.ext_authz.v3."
	noTypedMetadata = "no filter sets typed dynamic metadata"
)

var fields = &config.Fields{Include: []*config.Fields{callout.Fields, match.Fields}, Rules: []config.Rule{
	{Message: apiPackage + "ExtAuthz",
		Works: `grpc_service http_service transport_api_version failure_mode_allow failure_mode_allow_header_add with_request_body
		clear_route_cache clear_route_cache_headers status_on_error metadata_context_namespaces route_metadata_context_namespaces
		route_typed_metadata_context_namespaces filter_enabled filter_enabled_metadata deny_at_disable include_peer_certificate
		stat_prefix bootstrap_metadata_labels_key allowed_headers disallowed_headers include_tls_session encode_raw_headers
		decoder_header_mutation_rules enable_dynamic_metadata_ingestion max_denied_response_body_bytes`,
		Partly:  map[string]string{"validate_mutations": "always on", "typed_metadata_context_namespaces": noTypedMetadata},
		Ignored: "charge_cluster_response_stats filter_metadata emit_filter_state_stats emit_client_span"},
	{Message: apiPackage + "BufferSettings", Works: "max_request_bytes allow_partial_message pack_as_bytes"},
	{Message: apiPackage + "HttpService", Works: "server_uri path_prefix path_override authorization_request authorization_response retry_policy"},
	{Message: apiPackage + "AuthorizationRequest", Works: "allowed_headers headers_to_add"},
	{Message: apiPackage + "AuthorizationResponse",
		Works: `allowed_upstream_headers allowed_upstream_headers_to_append allowed_client_headers allowed_client_headers_on_success
		dynamic_metadata_from_headers`},
	{Message: apiPackage + "ExtAuthzPerRoute", Works: "disabled check_settings"},
	{Message: apiPackage + "CheckSettings",
		Works: "context_extensions disable_request_body_buffering with_request_body grpc_service http_service", Ignored: "emit_client_span"},
	{Message: "envoy.config.common.mutation_rules.v3.HeaderMutationRules",
		Works: "allow_all_routing allow_envoy disallow_system disallow_all allow_expression disallow_expression disallow_is_error"},
	{Message: "envoy.type.matcher.v3.ListStringMatcher", Works: "patterns"},
	{Message: "envoy.type.v3.HttpStatus", Works: "code"},
}}

var networkFields = &config.Fields{Include: []*config.Fields{callout.Fields, match.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.network.ext_authz.v3.ExtAuthz",
		Works: `stat_prefix grpc_service failure_mode_allow include_peer_certificate transport_api_version filter_enabled_metadata
		bootstrap_metadata_labels_key include_tls_session metadata_context_namespaces`,
		Partly: map[string]string{"typed_metadata_context_namespaces": noTypedMetadata}},
}}
