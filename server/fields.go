package server

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server/internal/layers"
	"github.com/hearth/hearth/server/internal/statsconfig"
	"github.com/hearth/hearth/upstream"
)

// Fields judges the bootstrap and its static resources.
var Fields = &config.Fields{
	Include: []*config.Fields{upstream.Fields, lds.Fields, layers.Fields, statsconfig.Fields},
	Rules: []config.Rule{
		{
			Message: "envoy.config.bootstrap.v3.Bootstrap",
			Works: `node static_resources dynamic_resources cluster_manager admin flags_path stats_config layered_runtime overload_manager
			config_sources default_config_source use_tcp_for_dns_lookups dns_resolution_config typed_dns_resolver_config`,
			Ignored: `stats_sinks deferred_stat_options stats_flush_interval stats_flush_on_admin
			stats_eviction_interval watchdog watchdogs tracing enable_dispatcher_stats
			stats_server_version_override fatal_actions perf_tracing_file_path
			xds_config_tracker_extension application_log_config grpc_async_client_manager_config memory_allocator_manager`,
			OffOnly: "header_prefix default_socket_interface inline_headers",
			Partly: map[string]string{
				"bootstrap_extensions": "only extensions that may be left out",
				"hds_config":           "in a program that links server/hds; else it is ignored",
				"default_regex_engine": "only RE2",
			},
		},
		{Message: "envoy.config.bootstrap.v3.Bootstrap.StaticResources", Works: "listeners clusters secrets"},
		{Message: "envoy.config.bootstrap.v3.Bootstrap.DynamicResources", Works: "lds_config cds_config ads_config",
			Partly: map[string]string{"lds_resources_locator": "xdstp globs", "cds_resources_locator": "xdstp globs"}},
		{
			Message: "envoy.config.bootstrap.v3.ClusterManager",
			Works:   "local_cluster_name upstream_bind_config load_stats_config outlier_detection",
			Ignored: "enable_deferred_cluster_creation",
		},
		{Message: "envoy.config.bootstrap.v3.ClusterManager.OutlierDetection", Works: "event_log_path", Ignored: "event_service"},
		{
			Message: "envoy.config.bootstrap.v3.Admin",
			Works:   "address allow_paths socket_options",
			Ignored: "access_log access_log_path profile_path ignore_global_conn_limit",
		},
		{
			Message: "envoy.config.core.v3.Node",
			Works: `id cluster metadata dynamic_parameters locality user_agent_name user_agent_version user_agent_build_version
			extensions client_features listening_addresses`,
		},
		{Message: "envoy.config.core.v3.BuildVersion", Works: "version metadata"},
		{Message: "envoy.config.core.v3.Extension", Works: "name category type_descriptor version disabled type_urls"},
		{Message: "envoy.type.v3.SemanticVersion", Works: "major_number minor_number patch"},
		{Message: "envoy.config.core.v3.TypedExtensionConfig", Works: "name typed_config"},
		{Message: "xds.core.v3.ContextParams", Works: "params"},
	},
	Skippable: []config.Skippable{
		{
			Message: "envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
			Why:     "it only enables internal listeners, which are rejected one by one",
		},
		{Message: "istio.workload.BootstrapExtension", Why: "it only looks up the peers that Istio's metrics name"},
	},
}
