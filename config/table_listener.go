package config

import "google.golang.org/protobuf/reflect/protoreflect"

// listenerRules covers listeners and filter chains.
var listenerRules = []rule{
	{message: "envoy.config.listener.v3.Listener",
		works: `name address additional_addresses stat_prefix filter_chains default_filter_chain use_original_dst metadata
			deprecated_v1 drain_type listener_filters listener_filters_timeout continue_on_listener_filters_timeout
			socket_options traffic_direction bind_to_port tcp_keepalive`,
		partly: map[protoreflect.Name]string{"transparent": "Linux only", "freebind": "Linux only"},
		ignored: `stats_matcher per_connection_buffer_limit_bytes per_connection_buffer_high_watermark_timeout
			tcp_fast_open_queue_length connection_balance_config reuse_port enable_reuse_port access_log tcp_backlog_size
			max_connections_to_accept_per_socket_event enable_mptcp ignore_global_conn_limit bypass_overload_manager`},
	{message: "envoy.config.listener.v3.Listener.DeprecatedV1", works: "bind_to_port"},
	{message: "envoy.config.listener.v3.AdditionalAddress", works: "address socket_options tcp_keepalive"},
	{message: "envoy.config.core.v3.SocketOptionsOverride", works: "socket_options"},
	{message: "envoy.config.core.v3.SocketOption", works: "description level name int_value buf_value state type ip_version"},
	{message: "envoy.config.core.v3.SocketOption.SocketType", works: "stream datagram"},
	{message: "envoy.config.listener.v3.FilterChain",
		works:   "name filter_chain_match filters metadata transport_socket transport_socket_connect_timeout",
		offOnly: "use_proxy_proto"},
	{message: "envoy.config.listener.v3.FilterChainMatch",
		works: `destination_port prefix_ranges server_names transport_protocol application_protocols
			direct_source_prefix_ranges source_type source_prefix_ranges source_ports`},
	{message: "envoy.config.listener.v3.Filter", works: "name typed_config"},
	{message: "envoy.config.listener.v3.ListenerFilter", works: "name typed_config filter_disabled"},
	{message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate",
		works: "or_match and_match not_match any_match destination_port_range"},
	{message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate.MatchSet", works: "rules"},
	{message: "envoy.type.v3.Int32Range", works: "start end"},
	{message: "envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector",
		works:   "max_client_hello_size close_connection_on_client_hello_parsing_errors",
		ignored: "enable_ja3_fingerprinting enable_ja4_fingerprinting initial_read_buffer_size"},
}

// listenerExtensions lists the listener and network filters that may be left out.
var listenerExtensions = []extension{
	{message: "envoy.tcp.metadataexchange.config.MetadataExchange", why: "Istio's metadata exchange only feeds telemetry"},
	{message: "stats.PluginConfig", why: "Istio's statistics are telemetry"},
}
