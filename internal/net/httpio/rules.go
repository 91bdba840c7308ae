package httpio

import (
	"github.com/hearth/hearth/config"
)

// Fields judges the HTTP protocol options that clusters and listeners share.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.HttpProtocolOptions",
			Works: `idle_timeout max_connection_duration max_headers_count max_response_headers_kb max_stream_duration
			headers_with_underscores_action max_requests_per_connection`,
			Ignored: "max_connection_duration_jitter"},
		{Message: "envoy.config.core.v3.Http1ProtocolOptions",
			Works:   "enable_trailers allow_absolute_url accept_http_10 default_host_for_http_10 ignore_http_11_upgrade",
			Ignored: "header_key_format use_balsa_parser override_stream_error_on_invalid_http_message allow_custom_methods",
			OffOnly: "allow_chunked_length send_fully_qualified_url"},
		{Message: "envoy.config.core.v3.Http2ProtocolOptions",
			Works: "hpack_table_size max_concurrent_streams initial_stream_window_size initial_connection_window_size connection_keepalive",
			Ignored: `allow_connect allow_metadata max_outbound_frames max_outbound_control_frames
			max_consecutive_inbound_frames_with_empty_payload max_inbound_priority_frames_per_stream
			max_inbound_window_update_frames_per_data_frame_sent stream_error_on_invalid_http_messaging
			override_stream_error_on_invalid_http_message custom_settings_parameters use_oghttp2_codec max_metadata_size
			enable_huffman_encoding max_header_field_size_kb stream_reset_burst stream_reset_rate`},
		{Message: "envoy.config.core.v3.KeepaliveSettings", Works: "interval timeout", Ignored: "interval_jitter connection_idle_interval"},
	},
}
