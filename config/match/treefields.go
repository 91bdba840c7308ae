package match

import (
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
)

const (
	xdsPackage      = "xds.type.matcher.v3."
	matchersPackage = "envoy.extensions.matching.input_matchers."
	networkPackage  = "envoy.extensions.matching.common_inputs.network.v3."
	httpPackage     = "envoy.type.matcher.v3."
)

// TreeFields judges the matchers of package tree and their inputs, but not their actions or CEL expressions. It stands apart from
// that package so that listeners can be judged in a program that does not link it.
var TreeFields = &config.Fields{
	Include: []*config.Fields{Fields},
	Rules: slices.Concat(matcherRules(xdsPackage+"Matcher"), matcherRules("envoy.config.common.matcher.v3.Matcher"), []config.Rule{
		{Message: "xds.core.v3.TypedExtensionConfig", Works: "name typed_config"},
		{Message: xdsPackage + "StringMatcher", Works: "exact prefix suffix safe_regex contains ignore_case"},
		{Message: xdsPackage + "RegexMatcher", Works: "regex google_re2"},
		{Message: xdsPackage + "IPMatcher", Works: "range_matchers"},
		{Message: xdsPackage + "IPMatcher.IPRangeMatcher", Works: "ranges on_match exclusive"},
		{Message: xdsPackage + "ServerNameMatcher", Works: "domain_matchers"},
		{Message: xdsPackage + "ServerNameMatcher.DomainMatcher", Works: "domains on_match"},
		{Message: xdsPackage + "CelMatcher", Works: "expr_match description"},
		{Message: matchersPackage + "ip.v3.Ip", Works: "cidr_ranges", Ignored: "stat_prefix"},
		{Message: matchersPackage + "metadata.v3.Metadata", Works: "value invert"},
		{Message: networkPackage + "FilterStateInput", Works: "key"},
		{Message: networkPackage + "DynamicMetadataInput", Works: "filter path"},
		{Message: networkPackage + "DynamicMetadataInput.PathSegment", Works: "key"},
		{Message: httpPackage + "HttpRequestHeaderMatchInput", Works: "header_name"},
		{Message: httpPackage + "HttpResponseHeaderMatchInput", Works: "header_name"},
		{Message: httpPackage + "HttpRequestQueryParamMatchInput", Works: "query_param"},
	}),
}

func matcherRules(matcher protoreflect.FullName) []config.Rule {
	return []config.Rule{
		{Message: matcher, Works: "matcher_list matcher_tree on_no_match"},
		{Message: matcher + ".OnMatch", Works: "matcher action"},
		{Message: matcher + ".MatcherList", Works: "matchers"},
		{Message: matcher + ".MatcherList.FieldMatcher", Works: "predicate on_match"},
		{Message: matcher + ".MatcherList.Predicate", Works: "single_predicate or_matcher and_matcher not_matcher"},
		{Message: matcher + ".MatcherList.Predicate.SinglePredicate", Works: "input value_match custom_match"},
		{Message: matcher + ".MatcherList.Predicate.PredicateList", Works: "predicate"},
		{Message: matcher + ".MatcherTree", Works: "input exact_match_map prefix_match_map custom_match"},
		{Message: matcher + ".MatcherTree.MatchMap", Works: "map"},
	}
}
