package config

import "google.golang.org/protobuf/reflect/protoreflect"

const (
	tlsPackage          = "envoy.extensions.transport_sockets.tls.v3."
	upstreamHTTPOptions = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
)

// transportRules covers transport sockets, secrets, HTTP protocol options and health checks.
var transportRules = []rule{
	{message: "envoy.config.core.v3.TransportSocket", works: "name",
		partly: map[protoreflect.Name]string{"typed_config": "TLS, raw_buffer and, towards upstreams, the PROXY protocol"}},
	{message: "envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport",
		works: "config transport_socket", ignored: "allow_unspecified_address tlv_as_pool_key"},
	{message: "envoy.config.core.v3.ProxyProtocolConfig", works: "version added_tlvs"},
	{message: "envoy.config.core.v3.TlvEntry", works: "type value"},

	{message: tlsPackage + "UpstreamTlsContext", works: "common_tls_context sni auto_host_sni auto_sni_san_validation",
		ignored: "max_session_keys", offOnly: "allow_renegotiation enforce_rsa_key_usage"},
	{message: tlsPackage + "DownstreamTlsContext",
		works: `common_tls_context require_client_certificate disable_stateless_session_resumption
			disable_stateful_session_resumption`,
		ignored: `session_ticket_keys session_ticket_keys_sds_secret_config session_timeout prefer_client_ciphers
			full_scan_certs_on_sni_mismatch`,
		offOnly: "require_sni ocsp_staple_policy"},
	{message: tlsPackage + "CommonTlsContext",
		works: `tls_params tls_certificates tls_certificate_sds_secret_configs validation_context
			validation_context_sds_secret_config combined_validation_context`,
		ignored: "key_log",
		partly:  map[protoreflect.Name]string{"alpn_protocols": "istio-peer-exchange is left out"}},
	{message: tlsPackage + "CommonTlsContext.CombinedCertificateValidationContext",
		works: "default_validation_context validation_context_sds_secret_config"},
	{message: tlsPackage + "TlsParameters", works: "tls_minimum_protocol_version tls_maximum_protocol_version",
		partly: map[protoreflect.Name]string{
			"cipher_suites": "suites by name; no aliases or operators, and the order has no effect",
			"ecdh_curves":   "X25519, X25519MLKEM768, P-256, P-384 and P-521",
		}},
	{message: tlsPackage + "SdsSecretConfig", works: "name sds_config"},
	{message: tlsPackage + "Secret", works: "name tls_certificate validation_context", ignored: "session_ticket_keys generic_secret"},
	{message: tlsPackage + "TlsCertificate", works: "certificate_chain private_key watched_directory", offOnly: "password"},
	{message: tlsPackage + "CertificateValidationContext",
		works: `trusted_ca watched_directory verify_certificate_spki verify_certificate_hash match_typed_subject_alt_names
			match_subject_alt_names crl only_verify_leaf_cert_crl allow_expired_certificate max_verify_depth
			suppress_client_ca_list`,
		offOnly: "trust_chain_verification require_signed_certificate_timestamp",
		partly:  map[protoreflect.Name]string{"custom_validator_config": "the SPIFFE validator"}},
	{message: tlsPackage + "SubjectAltNameMatcher", works: "matcher",
		partly: map[protoreflect.Name]string{"san_type": "all but OTHER_NAME"}},
	{message: tlsPackage + "SPIFFECertValidatorConfig", works: "trust_domains trust_bundles"},
	{message: tlsPackage + "SPIFFECertValidatorConfig.TrustDomain", works: "name trust_bundle"},

	{message: upstreamHTTPOptions,
		works: `common_http_protocol_options upstream_http_protocol_options explicit_http_config
			use_downstream_protocol_config auto_config hash_policy`,
		partly: map[protoreflect.Name]string{"http_filters": "the upstream codec, and filters that may be skipped"}},
	{message: upstreamHTTPOptions + ".ExplicitHttpConfig", works: "http_protocol_options http2_protocol_options"},
	{message: upstreamHTTPOptions + ".UseDownstreamHttpConfig", works: "http_protocol_options http2_protocol_options"},
	{message: upstreamHTTPOptions + ".AutoHttpConfig", works: "http_protocol_options http2_protocol_options"},
	{message: "envoy.config.core.v3.UpstreamHttpProtocolOptions", works: "auto_sni auto_san_validation override_auto_sni_header"},
	{message: "envoy.config.core.v3.HttpProtocolOptions",
		works: `idle_timeout max_connection_duration max_headers_count max_response_headers_kb max_stream_duration
			headers_with_underscores_action max_requests_per_connection`,
		ignored: "max_connection_duration_jitter"},
	{message: "envoy.config.core.v3.Http1ProtocolOptions",
		works:   "enable_trailers allow_absolute_url accept_http_10 default_host_for_http_10 ignore_http_11_upgrade",
		ignored: "header_key_format use_balsa_parser override_stream_error_on_invalid_http_message allow_custom_methods",
		offOnly: "allow_chunked_length send_fully_qualified_url"},
	{message: "envoy.config.core.v3.Http2ProtocolOptions",
		works: "hpack_table_size max_concurrent_streams initial_stream_window_size initial_connection_window_size connection_keepalive",
		ignored: `allow_connect allow_metadata max_outbound_frames max_outbound_control_frames
			max_consecutive_inbound_frames_with_empty_payload max_inbound_priority_frames_per_stream
			max_inbound_window_update_frames_per_data_frame_sent stream_error_on_invalid_http_messaging
			override_stream_error_on_invalid_http_message custom_settings_parameters use_oghttp2_codec max_metadata_size
			enable_huffman_encoding max_header_field_size_kb stream_reset_burst stream_reset_rate`},
	{message: "envoy.config.core.v3.KeepaliveSettings", works: "interval timeout", ignored: "interval_jitter connection_idle_interval"},

	{message: "envoy.config.core.v3.HealthCheck",
		works: `timeout interval initial_jitter interval_jitter interval_jitter_percent unhealthy_threshold healthy_threshold
			reuse_connection no_traffic_interval no_traffic_healthy_interval unhealthy_interval unhealthy_edge_interval
			healthy_edge_interval http_health_check tcp_health_check grpc_health_check tls_options
			transport_socket_match_criteria`,
		ignored: "name event_log_path event_logger event_service always_log_health_check_failures always_log_health_check_success"},
	{message: "envoy.config.core.v3.HealthCheck.Payload", works: "text binary"},
	{message: "envoy.config.core.v3.HealthCheck.TlsOptions", works: "alpn_protocols"},
	{message: "envoy.config.core.v3.HealthCheck.TcpHealthCheck", works: "send receive"},
	{message: "envoy.config.core.v3.HealthCheck.GrpcHealthCheck", works: "service_name authority initial_metadata"},
	{message: "envoy.config.core.v3.HealthCheck.HttpHealthCheck",
		works: `host path method send receive response_buffer_size request_headers_to_remove expected_statuses
			retriable_statuses service_name_matcher use_alpn_protocol`,
		partly: map[protoreflect.Name]string{
			"codec_client_type":      "HTTP1 and HTTP2",
			"request_headers_to_add": "plain values, without % operators",
		}},
}
