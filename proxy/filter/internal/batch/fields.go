package batch

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/telemetry"
)

// The defaults of buffer_size_bytes, for an access log and for a tracer.
const (
	LogSize  = 16 << 10
	SpanSize = 128 << 10
)

// LogFields judges what the access logs that go to a collector have in common.
var LogFields = &config.Fields{Include: []*config.Fields{callout.Fields, telemetry.Fields}, Rules: []config.Rule{{
	Message: "envoy.extensions.access_loggers.grpc.v3.CommonGrpcAccessLogConfig",
	Works:   "log_name grpc_service transport_api_version buffer_flush_interval buffer_size_bytes filter_state_objects_to_log custom_tags",
	Ignored: "grpc_stream_retry_policy",
}}}
