package descriptor

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

const (
	limitMessage = "envoy.config.route.v3.RateLimit"
	entryFields  = "descriptor_key descriptor_value default_value"
)

// Fields judges rate_limits, in a filter and in a route table.
var Fields = &config.Fields{Include: []*config.Fields{match.Fields}, RuntimeKeys: []string{formatsKey}, Rules: []config.Rule{
	{Message: "envoy.config.route.v3.VirtualHost", Works: "rate_limits"},
	{Message: "envoy.config.route.v3.RouteAction", Works: "rate_limits include_vh_rate_limits"},
	{Message: limitMessage, Works: "stage disable_key actions limit hits_addend apply_on_stream_done x_ratelimit_option"},
	{Message: limitMessage + ".Action",
		Works: `source_cluster destination_cluster request_headers query_parameters remote_address generic_key header_value_match
		dynamic_metadata metadata masked_remote_address query_parameter_value_match remote_address_match`},
	{Message: limitMessage + ".Action.SourceCluster"},
	{Message: limitMessage + ".Action.DestinationCluster"},
	{Message: limitMessage + ".Action.RemoteAddress"},
	{Message: limitMessage + ".Action.RequestHeaders", Works: "header_name descriptor_key skip_if_absent"},
	{Message: limitMessage + ".Action.QueryParameters", Works: "query_parameter_name descriptor_key skip_if_absent"},
	{Message: limitMessage + ".Action.MaskedRemoteAddress", Works: "v4_prefix_mask_len v6_prefix_mask_len"},
	{Message: limitMessage + ".Action.GenericKey", Works: entryFields},
	{Message: limitMessage + ".Action.HeaderValueMatch", Works: entryFields + " expect_match headers"},
	{Message: limitMessage + ".Action.QueryParameterValueMatch", Works: entryFields + " expect_match query_parameters"},
	{Message: limitMessage + ".Action.RemoteAddressMatch", Works: entryFields + " address_matcher"},
	{Message: limitMessage + ".Action.DynamicMetaData", Works: "descriptor_key metadata_key default_value"},
	{Message: limitMessage + ".Action.MetaData", Works: "descriptor_key metadata_key default_value skip_if_absent",
		Partly: map[string]string{"source": "DYNAMIC and ROUTE_ENTRY"}},
	{Message: limitMessage + ".Override", Works: "dynamic_metadata rate_limit"},
	{Message: limitMessage + ".Override.DynamicMetadata", Works: "metadata_key"},
	{Message: limitMessage + ".Override.RateLimitOverride", Works: "requests_per_unit unit"},
	{Message: limitMessage + ".HitsAddend", Works: "number format is_negative_hits"},
	{Message: "envoy.type.metadata.v3.MetadataKey", Works: "key path"},
	{Message: "envoy.type.metadata.v3.MetadataKey.PathSegment", Works: "key"},
	{Message: "envoy.type.v3.HttpStatus", Works: "code"},
}}
