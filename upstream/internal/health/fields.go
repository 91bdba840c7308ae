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
			Partly:  map[string]string{"custom_health_check": "those that the program adds"},
			Ignored: "name event_log_path event_logger event_service always_log_health_check_failures always_log_health_check_success"},
		{Message: "envoy.config.core.v3.HealthCheck.TlsOptions", Works: "alpn_protocols"},
		{Message: "envoy.config.core.v3.HealthCheck.CustomHealthCheck", Works: "name typed_config"},
	},
}
