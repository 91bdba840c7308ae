package match

import "github.com/hearth/hearth/config"

const (
	matcherPackage = "envoy.type.matcher.v3."
	routePackage   = "envoy.config.route.v3."
)

// Fields judges the matchers of this package. Those of strings are in [config.Core].
var Fields = &config.Fields{Rules: []config.Rule{
	{Message: routePackage + "HeaderMatcher",
		Works: `name exact_match safe_regex_match range_match present_match prefix_match suffix_match contains_match string_match
			invert_match treat_missing_header_as_empty`},
	{Message: routePackage + "QueryParameterMatcher", Works: "name string_match present_match"},
	{Message: matcherPackage + "MetadataMatcher", Works: "filter path value invert"},
	{Message: matcherPackage + "MetadataMatcher.PathSegment", Works: "key"},
	{Message: matcherPackage + "ValueMatcher", Works: "null_match double_match string_match bool_match present_match list_match or_match"},
	{Message: matcherPackage + "ValueMatcher.NullMatch"},
	{Message: matcherPackage + "DoubleMatcher", Works: "range exact"},
	{Message: "envoy.type.v3.DoubleRange", Works: "start end"},
	{Message: matcherPackage + "ListMatcher", Works: "one_of"},
	{Message: matcherPackage + "OrMatcher", Works: "value_matchers"},
	{Message: matcherPackage + "FilterStateMatcher", Works: "key string_match address_match"},
	{Message: matcherPackage + "AddressMatcher", Works: "ranges invert_match"},
	{Message: "xds.core.v3.CidrRange", Works: "address_prefix prefix_len"},
}}
