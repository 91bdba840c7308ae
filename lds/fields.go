package lds

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

// Fields judges listeners and filter chains.
var Fields = &config.Fields{
	Include: []*config.Fields{tlsconf.Fields},
	Rules: []config.Rule{
		{Message: "envoy.config.listener.v3.Listener",
			Works: `name address additional_addresses stat_prefix filter_chains default_filter_chain use_original_dst metadata
			deprecated_v1 drain_type listener_filters listener_filters_timeout continue_on_listener_filters_timeout
			socket_options traffic_direction bind_to_port tcp_keepalive`,
			Partly: map[string]string{"transparent": "Linux only", "freebind": "Linux only"},
			Ignored: `stats_matcher per_connection_buffer_limit_bytes per_connection_buffer_high_watermark_timeout
			tcp_fast_open_queue_length connection_balance_config reuse_port enable_reuse_port access_log tcp_backlog_size
			max_connections_to_accept_per_socket_event enable_mptcp ignore_global_conn_limit bypass_overload_manager`},
		{Message: "envoy.config.listener.v3.Listener.DeprecatedV1", Works: "bind_to_port"},
		{Message: "envoy.config.listener.v3.AdditionalAddress", Works: "address socket_options tcp_keepalive"},
		{Message: "envoy.config.listener.v3.FilterChain",
			Works:   "name filter_chain_match filters metadata transport_socket transport_socket_connect_timeout",
			OffOnly: "use_proxy_proto"},
		{Message: "envoy.config.listener.v3.FilterChainMatch",
			Works: `destination_port prefix_ranges server_names transport_protocol application_protocols
			direct_source_prefix_ranges source_type source_prefix_ranges source_ports`},
		{Message: "envoy.config.listener.v3.Filter", Works: "name typed_config"},
		{Message: "envoy.config.listener.v3.ListenerFilter", Works: "name typed_config filter_disabled"},
		{Message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate",
			Works: "or_match and_match not_match any_match destination_port_range"},
		{Message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate.MatchSet", Works: "rules"},
		{Message: "envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector",
			Works:   "max_client_hello_size close_connection_on_client_hello_parsing_errors",
			Ignored: "enable_ja3_fingerprinting enable_ja4_fingerprinting initial_read_buffer_size"},
	},
	Skippable: []config.Skippable{
		{Message: "envoy.tcp.metadataexchange.config.MetadataExchange", Why: "Istio's metadata exchange only feeds telemetry"},
		{Message: "stats.PluginConfig", Why: "Istio's statistics are telemetry"},
	},
}
