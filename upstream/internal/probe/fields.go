package probe

import "github.com/hearth/hearth/config"

// Fields judges the built-in checks.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.HealthCheck.Payload", Works: "text binary"},
		{Message: "envoy.config.core.v3.HealthCheck.TcpHealthCheck", Works: "send receive"},
		{Message: "envoy.config.core.v3.HealthCheck.GrpcHealthCheck", Works: "service_name authority initial_metadata"},
		{Message: "envoy.config.core.v3.HealthCheck.HttpHealthCheck",
			Works: `host path method send receive response_buffer_size request_headers_to_remove expected_statuses
			retriable_statuses service_name_matcher use_alpn_protocol`,
			Partly: map[string]string{
				"codec_client_type":      "HTTP1 and HTTP2",
				"request_headers_to_add": "plain values, without % operators",
			}},
	},
}
