// Package otlp sends access logs and traces to an OpenTelemetry collector, over gRPC or HTTP, through a cluster.
package otlp

import (
	"context"
	"encoding/hex"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	logsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/open_telemetry/v3"
	detectorsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/tracers/opentelemetry/resource_detectors/v3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/batch"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/telemetry"
)

const (
	commonPackage   = "opentelemetry.proto.common.v1."
	detectorPackage = "envoy.extensions.tracers.opentelemetry.resource_detectors.v3."
	samplerPackage  = "envoy.extensions.tracers.opentelemetry.samplers.v3."
)

var fields = &config.Fields{Include: []*config.Fields{batch.LogFields, callout.PostFields}, Rules: []config.Rule{
	{Message: "envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig",
		Works: `common_config http_service grpc_service disable_builtin_labels resource_attributes body attributes stat_prefix log_name
		buffer_flush_interval buffer_size_bytes filter_state_objects_to_log custom_tags`,
		Ignored: "formatters", Partly: map[string]string{"resource_detectors": "environment and static_config"}},
	{Message: "envoy.config.trace.v3.OpenTelemetryConfig",
		Works:  "grpc_service http_service service_name max_cache_size set_telemetry_sdk_resource_attributes set_service_name_resource_attribute set_instrumentation_scope",
		Partly: map[string]string{"resource_detectors": "environment and static_config", "sampler": "always_on, parent_based and trace_id_ratio_based"}},
	{Message: "envoy.config.core.v3.TypedExtensionConfig", Works: "name typed_config"},
	{Message: commonPackage + "AnyValue", Works: "string_value bool_value int_value double_value array_value kvlist_value bytes_value"},
	{Message: commonPackage + "ArrayValue", Works: "values"},
	{Message: commonPackage + "KeyValueList", Works: "values"},
	{Message: commonPackage + "KeyValue", Works: "key value"},
	{Message: detectorPackage + "EnvironmentResourceDetectorConfig"},
	{Message: detectorPackage + "StaticConfigResourceDetectorConfig", Works: "attributes"},
	{Message: samplerPackage + "AlwaysOnSamplerConfig"},
	{Message: samplerPackage + "ParentBasedSamplerConfig", Works: "wrapped_sampler"},
	{Message: samplerPackage + "TraceIdRatioBasedSamplerConfig", Works: "sampling_percentage"},
}}

// Definitions returns the sink for access logs, and the tracer.
func Definitions() []filter.Definition {
	return []filter.Definition{
		{TypeURLs: filter.TypeURLs(new(logsv3.OpenTelemetryAccessLogConfig)), Fields: fields, KeepsNothing: true, LogSink: newLog},
		{TypeURLs: filter.TypeURLs(new(tracev3.OpenTelemetryConfig)), Fields: fields, Tracer: newTracer},
	}
}

// export sends a LogsData or a TracesData, and returns how many items the collector has refused.
//
// Those two have the encodings of the services' requests. The services' own packages are not used, since they link a REST gateway.
type export func(context.Context, proto.Message) (refused int, err error)

func newExport(ctx *filter.TelemetryContext, method string, grpc *corev3.GrpcService, http *corev3.HttpService) export {
	r := ctx.Report
	if grpc != nil && http != nil {
		r.Invalid("", "has both grpc_service and http_service")
	}
	if http != nil {
		poster := callout.NewPoster(http, batch.Timeout, ctx.Cluster, r.At("http_service"))
		return func(ctx context.Context, m proto.Message) (int, error) {
			body, err := proto.Marshal(m)
			if err != nil {
				return 0, err
			}
			receipt, err := poster.Post(ctx, "application/x-protobuf", body)
			response := new(wrapperspb.BytesValue)
			_ = proto.Unmarshal(receipt, response) // the status has said that the batch was taken
			return rejected(response), err
		}
	}
	service := callout.NewGRPC(grpc, batch.Timeout, ctx.Cluster, r.At("grpc_service"))
	return func(ctx context.Context, m proto.Message) (int, error) {
		response := new(wrapperspb.BytesValue)
		err := service.Invoke(ctx, service.Request(method, callout.NoRequest()), m, response)
		return rejected(response), err
	}
}

// rejected reads a response, whose first field is partial_success, whose first field is the count.
func rejected(response *wrapperspb.BytesValue) int {
	count := new(wrapperspb.Int64Value)
	if proto.Unmarshal(response.GetValue(), count) != nil {
		return 0
	}
	return int(count.GetValue())
}

func text(s string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: telemetry.Text(s)}}
}

func appendTags(to []*commonpb.KeyValue, tags []filter.Tag) []*commonpb.KeyValue {
	for _, tag := range tags {
		to = append(to, &commonpb.KeyValue{Key: tag.Key, Value: text(tag.Value)})
	}
	return to
}

// id decodes an ID, and pads it to a size. An empty one stays so.
func id(digits string, size int) []byte {
	if digits == "" {
		return nil
	}
	decoded, _ := hex.AppendDecode(make([]byte, size-len(digits)/2, size), []byte(digits)) // they have been checked
	return decoded
}

// resource is the attributes that describe the proxy.
type resource map[string]*commonpb.AnyValue

func (res resource) detect(detectors []*corev3.TypedExtensionConfig, r config.Report) {
	for i, detector := range detectors {
		typed, at := detector.GetTypedConfig(), r.Index("resource_detectors", i)
		switch name := config.TypeName(typed); name {
		case detectorPackage + "StaticConfigResourceDetectorConfig":
			cfg := new(detectorsv3.StaticConfigResourceDetectorConfig)
			at.At("typed_config").Unpack(typed, cfg)
			for key, value := range cfg.GetAttributes() {
				res[key] = text(value)
			}
		case detectorPackage + "EnvironmentResourceDetectorConfig":
			for pair := range strings.SplitSeq(os.Getenv("OTEL_RESOURCE_ATTRIBUTES"), ",") {
				key, value, ok := strings.Cut(pair, "=")
				if decoded, err := url.PathUnescape(strings.TrimSpace(value)); ok && err == nil {
					res[telemetry.Text(strings.TrimSpace(key))] = text(decoded)
				}
			}
		default:
			at.Ignore("", "the resource detector "+string(name)+" is left out")
		}
	}
}

func (res resource) list() (list []*commonpb.KeyValue) {
	for _, key := range slices.Sorted(maps.Keys(res)) {
		list = append(list, &commonpb.KeyValue{Key: key, Value: res[key]})
	}
	return list
}
