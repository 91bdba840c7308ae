package httpio

import (
	"github.com/hearth/hearth/config"
)

// Fields judges the protocol options that both versions of HTTP share, for a listener and for a cluster.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.HttpProtocolOptions",
			Works: `idle_timeout max_connection_duration max_headers_count max_response_headers_kb max_stream_duration
			headers_with_underscores_action max_requests_per_connection max_connection_duration_jitter`},
	},
}
