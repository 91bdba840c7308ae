package expr

import (
	"slices"

	celpb "cel.dev/expr"
	exprpb "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// Fields judges expressions, and the matchers that may hold them.
var Fields = &config.Fields{
	Include: []*config.Fields{match.TreeFields},
	Rules: slices.Concat(
		[]config.Rule{
			{Message: "xds.type.v3.CelExpression", Works: "parsed_expr checked_expr cel_expr_parsed cel_expr_checked cel_expr_string"},
			{Message: "envoy.config.core.v3.CelExpressionConfig", Partly: map[string]string{
				"enable_string_conversion": "always on", "enable_string_concat": "always on", "enable_string_functions": "always on",
			}},
		},
		allOf(exprpb.File_google_api_expr_v1alpha1_syntax_proto.Messages()), allOf(exprpb.File_google_api_expr_v1alpha1_checked_proto.Messages()),
		allOf(celpb.File_cel_expr_syntax_proto.Messages()), allOf(celpb.File_cel_expr_checked_proto.Messages()),
	),
}

// allOf accepts every field of CEL's own messages, which the compiler judges.
func allOf(messages protoreflect.MessageDescriptors) (rules []config.Rule) {
	for i := range messages.Len() {
		m := messages.Get(i)
		if m.IsMapEntry() {
			continue
		}
		rule := config.Rule{Message: m.FullName()}
		for j := range m.Fields().Len() {
			rule.Works += string(m.Fields().Get(j).Name()) + " "
		}
		rules = append(append(rules, rule), allOf(m.Messages())...)
	}
	return rules
}
