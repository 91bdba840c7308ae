package config

import "google.golang.org/protobuf/reflect/protoreflect"

// sourceRules covers configuration sources and gRPC services.
var sourceRules = []rule{
	{message: "envoy.config.core.v3.ConfigSource", works: "path path_config_source api_config_source ads initial_fetch_timeout",
		partly: map[protoreflect.Name]string{"resource_api_version": "V3 or AUTO"}},
	{message: "envoy.config.core.v3.AggregatedConfigSource"},
	{message: "envoy.config.core.v3.PathConfigSource", works: "path watched_directory poll_interval"},
	{message: "envoy.config.core.v3.ApiConfigSource", works: "rate_limit_settings set_node_on_first_message_only",
		ignored: "refresh_delay request_timeout",
		partly: map[protoreflect.Name]string{
			"api_type":              "the gRPC types, not REST",
			"transport_api_version": "V3 or AUTO",
			"grpc_services":         "one, or two for failover",
		}},
	{message: "envoy.config.core.v3.RateLimitSettings", works: "max_tokens fill_rate"},
	{message: "envoy.config.core.v3.RetryPolicy", works: "retry_back_off",
		ignored: "num_retries retry_on retry_priority retry_host_predicate host_selection_retry_max_attempts"},
	{message: "envoy.config.core.v3.GrpcService", works: "envoy_grpc google_grpc initial_metadata retry_policy", ignored: "timeout"},
	{message: "envoy.config.core.v3.GrpcService.EnvoyGrpc", works: "cluster_name authority retry_policy max_receive_message_length",
		ignored: "skip_envoy_headers"},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc", works: "channel_credentials call_credentials channel_args",
		ignored: "stat_prefix per_stream_buffer_limit_bytes", offOnly: "config",
		partly: map[protoreflect.Name]string{
			"target_uri":               "host:port, dns:///host:port, unix:path and unix-abstract:name",
			"credentials_factory_name": "the default and file_based_metadata",
		}},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc.ChannelCredentials", works: "ssl_credentials"},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc.SslCredentials", works: "root_certs private_key cert_chain"},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc.CallCredentials", works: "access_token from_plugin"},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc.CallCredentials.MetadataCredentialsFromPlugin", works: "name",
		partly: map[protoreflect.Name]string{"typed_config": "FileBasedMetadataConfig only"}},
	{message: "envoy.config.grpc_credential.v3.FileBasedMetadataConfig", works: "secret_data header_key header_prefix"},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc.ChannelArgs",
		partly: map[protoreflect.Name]string{"args": "keepalive times, receive limit, authority and TLS server name; other keepalive and HTTP/2 tuning is reported"}},
	{message: "envoy.config.core.v3.GrpcService.GoogleGrpc.ChannelArgs.Value", works: "string_value int_value"},
}
