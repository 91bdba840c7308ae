package stream

import "github.com/hearth/hearth/config"

const mutation = "envoy.config.common.mutation_rules.v3.HeaderMutation"

// Fields judges templates and header mutations.
var Fields = &config.Fields{Rules: []config.Rule{
	{Message: "envoy.config.core.v3.SubstitutionFormatString", Works: "text_format json_format text_format_source omit_empty_values content_type",
		Ignored: "formatters json_format_options"}, // an operator that needs a formatter is judged where it stands
	{Message: mutation, Works: "remove append remove_on_match"},
	{Message: mutation + ".RemoveOnMatch", Works: "key_matcher"},
}}
