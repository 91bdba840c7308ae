package config

// sourceFields judges configuration sources and gRPC services, which any resource may name.
var sourceFields = &Fields{Rules: []Rule{
	{Message: "envoy.config.core.v3.ConfigSource", Works: "path path_config_source api_config_source ads initial_fetch_timeout authorities",
		Partly: map[string]string{"resource_api_version": "V3 or AUTO"}},
	{Message: "envoy.config.core.v3.AggregatedConfigSource"},
	{Message: "xds.core.v3.Authority", Works: "name"},
	{Message: "envoy.config.core.v3.PathConfigSource", Works: "path watched_directory poll_interval"},
	{Message: "envoy.config.core.v3.ApiConfigSource", Works: "api_type cluster_names rate_limit_settings set_node_on_first_message_only",
		Partly: map[string]string{
			"refresh_delay":         "for REST",
			"request_timeout":       "for REST",
			"transport_api_version": "V3 or AUTO",
			"grpc_services":         "one, or two for failover",
		}},
	{Message: "envoy.config.core.v3.RateLimitSettings", Works: "max_tokens fill_rate"},
	{Message: "envoy.config.core.v3.RetryPolicy", Works: "retry_back_off",
		Ignored: "num_retries retry_on retry_priority retry_host_predicate host_selection_retry_max_attempts"},
	{Message: "envoy.config.core.v3.GrpcService", Works: "envoy_grpc google_grpc retry_policy", Ignored: "timeout",
		Partly: map[string]string{"initial_metadata": "for xDS, of the format commands only %ENVIRONMENT(name)% and %HOSTNAME%"}},
	{Message: "envoy.config.core.v3.GrpcService.EnvoyGrpc", Works: "cluster_name authority retry_policy max_receive_message_length",
		Partly: map[string]string{"skip_envoy_headers": "those headers are never sent"}},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc", Works: "channel_credentials call_credentials channel_args",
		Ignored: "stat_prefix per_stream_buffer_limit_bytes", OffOnly: "config",
		Partly: map[string]string{
			"target_uri":               "host:port, dns:///host:port, unix:path and unix-abstract:name",
			"credentials_factory_name": "the default and file_based_metadata",
		}},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc.ChannelCredentials", Works: "ssl_credentials"},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc.SslCredentials", Works: "root_certs private_key cert_chain"},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc.CallCredentials", Works: "access_token from_plugin"},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc.CallCredentials.MetadataCredentialsFromPlugin", Works: "name",
		Partly: map[string]string{"typed_config": "FileBasedMetadataConfig only"}},
	{Message: "envoy.config.grpc_credential.v3.FileBasedMetadataConfig", Works: "secret_data header_key header_prefix"},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc.ChannelArgs",
		Partly: map[string]string{"args": "keepalive times, receive limit, authority and TLS server name; other keepalive and HTTP/2 tuning is reported"}},
	{Message: "envoy.config.core.v3.GrpcService.GoogleGrpc.ChannelArgs.Value", Works: "string_value int_value"},
}}
