package telemetry

import (
	"cmp"
	"os"
	"slices"

	tracingv3 "github.com/envoyproxy/go-control-plane/envoy/type/tracing/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	customTag    = "envoy.type.tracing.v3.CustomTag"
	metadataKind = "envoy.type.metadata.v3.MetadataKind"
)

// Fields judges custom tags.
var Fields = &config.Fields{Rules: []config.Rule{
	{Message: customTag, Works: "tag literal environment request_header metadata value", Ignored: "value_type"},
	{Message: customTag + ".Literal", Works: "value"},
	{Message: customTag + ".Environment", Works: "name default_value"},
	{Message: customTag + ".Header", Works: "name default_value"},
	{Message: customTag + ".Metadata", Works: "kind metadata_key default_value"},
	{Message: metadataKind, Works: "request route cluster host"},
	{Message: metadataKind + ".Request"}, {Message: metadataKind + ".Route"}, {Message: metadataKind + ".Cluster"}, {Message: metadataKind + ".Host"},
	{Message: "envoy.type.metadata.v3.MetadataKey", Works: "key path"},
	{Message: "envoy.type.metadata.v3.MetadataKey.PathSegment", Works: "key"},
}}

// Tags is a compiled list of custom tags.
type Tags []tag

type tag struct {
	key   string
	value func(*stream.Info) string
}

// NewTags compiles the field custom_tags of the message at which the report stands.
func NewTags(configs []*tracingv3.CustomTag, operators stream.Operators, r config.Report) Tags {
	var tags Tags
	for i, cfg := range configs {
		tags = append(tags, tag{cfg.GetTag(), newValue(cfg, operators, r.Index("custom_tags", i))})
	}
	return tags
}

func newValue(cfg *tracingv3.CustomTag, operators stream.Operators, r config.Report) func(*stream.Info) string {
	constant := cfg.GetLiteral().GetValue()
	switch kind := cfg.GetType().(type) {
	case *tracingv3.CustomTag_Environment_:
		constant = cmp.Or(os.Getenv(kind.Environment.GetName()), kind.Environment.GetDefaultValue())
	case *tracingv3.CustomTag_RequestHeader:
		name, unset := match.NewName(kind.RequestHeader.GetName()), kind.RequestHeader.GetDefaultValue()
		return func(i *stream.Info) string { return cmp.Or(i.Head().First(name), unset) }
	case *tracingv3.CustomTag_Metadata_:
		read, unset := stream.MetadataText(kind.Metadata.GetKind(), kind.Metadata.GetMetadataKey()), kind.Metadata.GetDefaultValue()
		return func(i *stream.Info) string { return cmp.Or(read(i), unset) }
	case *tracingv3.CustomTag_Value:
		return stream.NewLogFormat(kind.Value, operators, r.At("value")).String
	}
	return func(*stream.Info) string { return constant }
}

// Apply adds the tags that have a value. Each replaces one with its key.
func (tags Tags) Apply(to []filter.Tag, info *stream.Info) []filter.Tag {
	for _, t := range tags {
		if value := t.value(info); value != "" {
			to = slices.DeleteFunc(to, func(other filter.Tag) bool { return other.Key == t.key })
			to = append(to, filter.Tag{Key: t.key, Value: Text(value)})
		}
	}
	return to
}
