package accesslog

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	accessLogPackage = "envoy.config.accesslog.v3."
)

// Fields judges access logs.
var Fields = &config.Fields{
	Include: []*config.Fields{match.Fields, stream.Fields},
	Rules: []config.Rule{
		{Message: accessLogPackage + "AccessLog", Works: "name filter",
			Partly: map[string]string{"typed_config": "files, stdout, stderr, OpenTelemetry and gRPC; other logs are reported and left out"}},
		{Message: accessLogPackage + "AccessLogFilter",
			Works: `status_code_filter duration_filter not_health_check_filter runtime_filter and_filter or_filter header_filter
			response_flag_filter traceable_filter grpc_status_filter metadata_filter log_type_filter`,
			Partly: map[string]string{"extension_filter": "CEL; with any other, a log has every entry"}},
		{Message: accessLogPackage + "TraceableFilter"},
		{Message: accessLogPackage + "GrpcStatusFilter", Works: "statuses exclude"},
		{Message: accessLogPackage + "MetadataFilter", Works: "matcher match_if_key_not_found"},
		{Message: accessLogPackage + "LogTypeFilter", Works: "types exclude"},
		{Message: accessLogPackage + "ExtensionFilter", Works: "name typed_config"},
		{Message: accessLogPackage + "ComparisonFilter", Works: "op value"},
		{Message: accessLogPackage + "StatusCodeFilter", Works: "comparison"},
		{Message: accessLogPackage + "DurationFilter", Works: "comparison"},
		{Message: accessLogPackage + "NotHealthCheckFilter"},
		{Message: accessLogPackage + "RuntimeFilter", Works: "percent_sampled runtime_key use_independent_randomness"},
		{Message: accessLogPackage + "AndFilter", Works: "filters"},
		{Message: accessLogPackage + "OrFilter", Works: "filters"},
		{Message: accessLogPackage + "HeaderFilter", Works: "header"},
		{Message: accessLogPackage + "ResponseFlagFilter", Works: "flags"},
		{Message: "envoy.extensions.access_loggers.file.v3.FileAccessLog", Works: "path format json_format typed_json_format log_format"},
		{Message: "envoy.extensions.access_loggers.stream.v3.StdoutAccessLog", Works: "log_format"},
		{Message: "envoy.extensions.access_loggers.stream.v3.StderrAccessLog", Works: "log_format"},
	},
}
