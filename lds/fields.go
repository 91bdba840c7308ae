package lds

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/lds/internal/overload"
)

// Fields judges listeners and filter chains.
var Fields = &config.Fields{
	Include:     []*config.Fields{tlsconf.Fields, overload.Fields, match.TreeFields},
	RuntimeKeys: []string{globalLimitKey, listenerLimitPrefix + "*" + listenerLimitSuffix},
	Rules: []config.Rule{
		{Message: "envoy.config.listener.v3.Listener",
			Works: `name address additional_addresses stat_prefix filter_chains default_filter_chain use_original_dst metadata
			filter_chain_matcher deprecated_v1 drain_type listener_filters listener_filters_timeout continue_on_listener_filters_timeout
			socket_options traffic_direction bind_to_port tcp_keepalive ignore_global_conn_limit bypass_overload_manager`,
			Partly: map[string]string{
				"api_listener": "a connection manager, for package proxyless",
				"transparent":  "Linux only", "freebind": "Linux only",
				"enable_reuse_port": "off unless set, so that a clash with another process is noticed", "reuse_port": "as enable_reuse_port",
				"per_connection_buffer_limit_bytes": "it limits the request bodies that are kept for filters and retries",
			},
			Ignored: `stats_matcher tcp_fast_open_queue_length connection_balance_config access_log tcp_backlog_size
			max_connections_to_accept_per_socket_event enable_mptcp`,
			OffOnly: "per_connection_buffer_high_watermark_timeout"},
		{Message: "envoy.config.listener.v3.ApiListener", Works: "api_listener"},
		{Message: "envoy.config.listener.v3.Listener.DeprecatedV1", Works: "bind_to_port"},
		{Message: "envoy.config.listener.v3.AdditionalAddress", Works: "address socket_options tcp_keepalive"},
		{Message: "envoy.config.listener.v3.FilterChain",
			Works:   "name filter_chain_match filters metadata transport_socket transport_socket_connect_timeout",
			OffOnly: "use_proxy_proto"},
		{Message: "envoy.config.listener.v3.FilterChainMatch",
			Works: `destination_port prefix_ranges server_names transport_protocol application_protocols
			direct_source_prefix_ranges source_type source_prefix_ranges source_ports`},
		{Message: "envoy.config.listener.v3.Filter", Works: "name typed_config config_discovery"},
		{Message: "envoy.config.core.v3.ExtensionConfigSource", Works: "config_source default_config apply_default_config_without_warming type_urls"},
		{Message: "envoy.config.route.v3.RouteConfiguration", Partly: map[string]string{"vhds": "in a table from RDS"}},
		{Message: "envoy.config.route.v3.Vhds", Works: "config_source"},
		{Message: "envoy.config.route.v3.ScopedRouteConfiguration", Works: "name key on_demand route_configuration_name"},
		{Message: "envoy.config.route.v3.ScopedRouteConfiguration.Key", Works: "fragments"},
		{Message: "envoy.config.route.v3.ScopedRouteConfiguration.Key.Fragment", Works: "string_key"},
		{Message: "envoy.config.listener.v3.ListenerFilter", Works: "name typed_config config_discovery filter_disabled"},
		{Message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate",
			Works: "or_match and_match not_match any_match destination_port_range"},
		{Message: "envoy.config.listener.v3.ListenerFilterChainMatchPredicate.MatchSet", Works: "rules"},
		{Message: "envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector",
			Works:   "max_client_hello_size close_connection_on_client_hello_parsing_errors",
			Ignored: "enable_ja3_fingerprinting enable_ja4_fingerprinting initial_read_buffer_size"},
	},
	Skippable: []config.Skippable{
		{Message: "envoy.tcp.metadataexchange.config.MetadataExchange", Why: "Istio's metadata exchange only feeds telemetry"},
		{
			Message: "envoy.extensions.filters.network.mongo_proxy.v3.MongoProxy", Why: "it only counts and logs, unless it has a delay",
			Inert: withoutDelay, Numbers: map[string]protowire.Number{"delay": mongoDelay},
		},
		{Message: "stats.PluginConfig", Why: "Istio's statistics are telemetry"},
	},
}

// mongoDelay is the number of the field by which mongo_proxy injects faults.
const mongoDelay = 3

func withoutDelay(wire []byte) bool { return !xdswire.Has(wire, mongoDelay) }
