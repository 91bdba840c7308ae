package tcpproxy

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/accesslog"
)

const (
	tcpProxyType = "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy"
)

// Fields judges tcp_proxy.
var Fields = &config.Fields{
	Include: []*config.Fields{accesslog.Fields},
	Rules: []config.Rule{
		{Message: tcpProxyType,
			Works: `stat_prefix cluster on_demand weighted_clusters metadata_match idle_timeout access_log max_connect_attempts backoff_options
			hash_policy max_downstream_connection_duration max_downstream_connection_duration_jitter_percentage tunneling_config`,
			Ignored: `downstream_idle_timeout upstream_idle_timeout
			access_log_flush_interval flush_access_log_on_connected access_log_options max_early_data_bytes`,
			OffOnly: "check_drain_close"},
		{Message: tcpProxyType + ".OnDemand", Works: "odcds_config timeout"},
		{Message: tcpProxyType + ".WeightedCluster", Works: "clusters"},
		{Message: tcpProxyType + ".WeightedCluster.ClusterWeight", Works: "name weight metadata_match"},
		{Message: tcpProxyType + ".TunnelingConfig", Works: "hostname headers_to_add", Ignored: "propagate_response_headers propagate_response_trailers formatters"},
		{Message: "envoy.type.v3.HashPolicy", Works: "source_ip filter_state"},
		{Message: "envoy.type.v3.HashPolicy.FilterState", Works: "key"},
		{Message: "envoy.type.v3.HashPolicy.SourceIp"},
	},
}
