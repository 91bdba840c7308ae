package health

import (
	"github.com/hearth/hearth/config"
)

// Fields judges active health checks.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.HealthCheck",
			Works: `timeout interval initial_jitter interval_jitter interval_jitter_percent unhealthy_threshold healthy_threshold
			reuse_connection no_traffic_interval no_traffic_healthy_interval unhealthy_interval unhealthy_edge_interval
			healthy_edge_interval http_health_check tcp_health_check grpc_health_check tls_options
			transport_socket_match_criteria`,
			Ignored: "name event_log_path event_logger event_service always_log_health_check_failures always_log_health_check_success"},
		{Message: "envoy.config.core.v3.HealthCheck.Payload", Works: "text binary"},
		{Message: "envoy.config.core.v3.HealthCheck.TlsOptions", Works: "alpn_protocols"},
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
