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
			transport_socket_match_criteria event_log_path always_log_health_check_failures always_log_health_check_success`,
			Partly:  map[string]string{"custom_health_check": "those that the program adds", "event_logger": "files; any other sink is reported and left out"},
			Ignored: "name event_service"},
		{Message: "envoy.config.core.v3.TypedExtensionConfig", Works: "name typed_config"},
		{Message: "envoy.extensions.health_check.event_sinks.file.v3.HealthCheckEventFileSink", Works: "event_log_path"},
		{Message: "envoy.config.core.v3.HealthCheck.TlsOptions", Works: "alpn_protocols"},
		{Message: "envoy.config.core.v3.HealthCheck.CustomHealthCheck", Works: "name typed_config"},
	},
}
