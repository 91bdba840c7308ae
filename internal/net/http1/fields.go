package http1

import "github.com/hearth/hearth/config"

// Fields judges Http1ProtocolOptions, for a listener and for a cluster.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.Http1ProtocolOptions",
			Works: `enable_trailers allow_absolute_url accept_http_10 default_host_for_http_10 ignore_http_11_upgrade
				header_key_format override_stream_error_on_invalid_http_message allow_custom_methods allow_chunked_length
				send_fully_qualified_url`,
			Ignored: "use_balsa_parser"},
		{Message: "envoy.config.core.v3.Http1ProtocolOptions.HeaderKeyFormat", Works: "proper_case_words",
			Partly: map[string]string{"stateful_formatter": "preserve_case only"}},
		{Message: "envoy.extensions.http.header_formatters.preserve_case.v3.PreserveCaseFormatterConfig",
			Works: "forward_reason_phrase formatter_type_on_envoy_headers"},
	},
}
