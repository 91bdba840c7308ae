package pool

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
)

// Fields judges a cluster's HTTP protocol options.
var Fields = &config.Fields{
	Include: []*config.Fields{httpio.Fields, http1.Fields, http2.Fields},
	Rules: []config.Rule{
		{Message: optionsType,
			Works: `common_http_protocol_options upstream_http_protocol_options explicit_http_config
			use_downstream_protocol_config auto_config hash_policy`,
			Partly: map[string]string{"http_filters": "the upstream codec, and filters that may be skipped"}},
		{Message: optionsType + ".ExplicitHttpConfig", Works: "http_protocol_options http2_protocol_options"},
		{Message: optionsType + ".UseDownstreamHttpConfig", Works: "http_protocol_options http2_protocol_options"},
		{Message: optionsType + ".AutoHttpConfig", Works: "http_protocol_options http2_protocol_options"},
		{Message: "envoy.config.core.v3.UpstreamHttpProtocolOptions", Works: "auto_sni auto_san_validation override_auto_sni_header"},
	},
}
