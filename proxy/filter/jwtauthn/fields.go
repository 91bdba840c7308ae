package jwtauthn

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/route"
)

const apiPackage = "envoy.extensions.filters.http.jwt_authn.v3."

var fields = &config.Fields{Include: []*config.Fields{callout.Fields, route.Fields}, Rules: []config.Rule{
	{Message: apiPackage + "JwtAuthentication",
		Works: "providers rules filter_state_rules bypass_cors_preflight requirement_map strip_failure_response stat_prefix"},
	{Message: apiPackage + "JwtProvider",
		Works: `issuer audiences subjects require_expiration max_lifetime remote_jwks local_jwks forward from_headers from_params
		from_cookies forward_payload_header pad_forward_payload_header payload_in_metadata normalize_payload_in_metadata
		header_in_metadata failed_status_in_metadata clock_skew_seconds jwt_cache_config claim_to_headers clear_route_cache`},
	{Message: apiPackage + "JwtProvider.NormalizePayload", Works: "space_delimited_claims"},
	{Message: apiPackage + "JwtCacheConfig", Works: "jwt_cache_size jwt_max_token_size"},
	{Message: apiPackage + "RemoteJwks", Works: "http_uri cache_duration async_fetch retry_policy"},
	{Message: apiPackage + "JwksAsyncFetch", Works: "fast_listener failed_refetch_duration"},
	{Message: apiPackage + "JwtHeader", Works: "name value_prefix"},
	{Message: apiPackage + "JwtClaimToHeader", Works: "header_name claim_name claim_path"},
	{Message: apiPackage + "JwtClaimToHeader.PathSegment", Works: "key"},
	{Message: apiPackage + "JwtRequirement",
		Works: `provider_name provider_and_audiences requires_any requires_all allow_missing_or_failed allow_missing
		extract_only_without_validation`},
	{Message: apiPackage + "ExtractOnlyWithoutValidation", Works: "verification_status_header"},
	{Message: apiPackage + "ProviderWithAudiences", Works: "provider_name audiences"},
	{Message: apiPackage + "JwtRequirementOrList", Works: "requirements"},
	{Message: apiPackage + "JwtRequirementAndList", Works: "requirements"},
	{Message: apiPackage + "RequirementRule", Works: "match requires requirement_name"},
	{Message: apiPackage + "FilterStateRule", Works: "name requires"},
	{Message: apiPackage + "PerRouteConfig", Works: "disabled requirement_name"},
}}
