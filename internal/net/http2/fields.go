package http2

import "github.com/hearth/hearth/config"

// Fields judges Http2ProtocolOptions, for a listener and for a cluster.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.Http2ProtocolOptions",
			Works: `hpack_table_size max_concurrent_streams initial_stream_window_size initial_connection_window_size
				allow_connect max_outbound_frames max_outbound_control_frames max_consecutive_inbound_frames_with_empty_payload
				max_inbound_priority_frames_per_stream max_inbound_window_update_frames_per_data_frame_sent
				stream_error_on_invalid_http_messaging override_stream_error_on_invalid_http_message connection_keepalive
				disallow_obs_text stream_reset_burst stream_reset_rate`,
			// The last two have no effect in Envoy either, without METADATA frames and with oghttp2.
			Ignored: "use_oghttp2_codec enable_huffman_encoding max_metadata_size max_header_field_size_kb",
			OffOnly: "allow_metadata",
			Partly: map[string]string{
				"custom_settings_parameters": "all but a frame size over 16 KiB, a window under 64 KiB, and a limit of no streams",
			}},
		{Message: "envoy.config.core.v3.Http2ProtocolOptions.SettingsParameter", Works: "identifier value"},
		{Message: "envoy.config.core.v3.KeepaliveSettings", Works: "interval timeout interval_jitter connection_idle_interval"},
	},
}
