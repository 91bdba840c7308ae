package config

import "google.golang.org/protobuf/reflect/protoreflect"

// bootstrapRules covers the bootstrap.
var bootstrapRules = []rule{
	{
		message: "envoy.config.bootstrap.v3.Bootstrap",
		works:   "node static_resources dynamic_resources cluster_manager admin",
		ignored: `hds_config flags_path stats_sinks deferred_stat_options stats_config stats_flush_interval stats_flush_on_admin
			stats_eviction_interval watchdog watchdogs tracing layered_runtime overload_manager enable_dispatcher_stats
			stats_server_version_override fatal_actions inline_headers perf_tracing_file_path default_regex_engine
			xds_config_tracker_extension application_log_config grpc_async_client_manager_config memory_allocator_manager`,
		offOnly: "use_tcp_for_dns_lookups dns_resolution_config typed_dns_resolver_config header_prefix default_socket_interface",
		partly: map[protoreflect.Name]string{
			"bootstrap_extensions": "only extensions that may be left out",
		},
	},
	{message: "envoy.config.bootstrap.v3.Bootstrap.StaticResources", works: "listeners clusters secrets"},
	{message: "envoy.config.bootstrap.v3.Bootstrap.DynamicResources", works: "lds_config cds_config ads_config"},
	{
		message: "envoy.config.bootstrap.v3.ClusterManager",
		works:   "local_cluster_name upstream_bind_config load_stats_config",
		ignored: "outlier_detection enable_deferred_cluster_creation",
	},
	{
		message: "envoy.config.bootstrap.v3.Admin",
		works:   "address allow_paths",
		ignored: "access_log access_log_path profile_path socket_options ignore_global_conn_limit",
	},
	{
		message: "envoy.config.core.v3.Node",
		works: `id cluster metadata dynamic_parameters locality user_agent_name user_agent_version user_agent_build_version
			extensions client_features listening_addresses`,
	},
	{message: "envoy.config.core.v3.BuildVersion", works: "version metadata"},
	{message: "envoy.config.core.v3.Extension", works: "name category type_descriptor version disabled type_urls"},
	{message: "envoy.type.v3.SemanticVersion", works: "major_number minor_number patch"},
	{message: "xds.core.v3.ContextParams", works: "params"},
}

// bootstrapExtensions lists the bootstrap extensions that may be left out.
var bootstrapExtensions = []extension{{
	message: "envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
	why:     "it only enables internal listeners, which are rejected one by one",
}}
