package descriptor

import (
	"cmp"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/type/metadata/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter/internal/query"
	"github.com/hearth/hearth/proxy/stream"
)

// formatsKey is the runtime key that makes a descriptor_value a format string.
const formatsKey = "envoy.reloadable_features.enable_formatter_for_ratelimit_action_descriptor_value"

// action makes one entry of a descriptor. If it has no value there is no descriptor, unless it is optional.
type action struct {
	key      string
	value    valueFunc
	optional bool
}

type valueFunc func(*stream.Info) (string, bool)

// newAction compiles cfg, at which the report stands.
func newAction(cfg *routev3.RateLimit_Action, source string, r config.Report) action {
	formats := r.Runtime().Bool(formatsKey, false)
	switch kind := cfg.GetActionSpecifier().(type) {
	case *routev3.RateLimit_Action_SourceCluster_:
		return action{key: "source_cluster", value: func(*stream.Info) (string, bool) { return source, true }}
	case *routev3.RateLimit_Action_DestinationCluster_:
		return action{key: "destination_cluster", value: destination}
	case *routev3.RateLimit_Action_RequestHeaders_:
		return action{kind.RequestHeaders.GetDescriptorKey(), header(kind.RequestHeaders.GetHeaderName()), kind.RequestHeaders.GetSkipIfAbsent()}
	case *routev3.RateLimit_Action_QueryParameters_:
		own := kind.QueryParameters
		return action{own.GetDescriptorKey(), parameter(own.GetQueryParameterName()), own.GetSkipIfAbsent()}
	case *routev3.RateLimit_Action_RemoteAddress_:
		return action{key: "remote_address", value: func(i *stream.Info) (string, bool) { return i.Client.Addr().String(), i.Client.IsValid() }}
	case *routev3.RateLimit_Action_MaskedRemoteAddress_:
		return action{key: "masked_remote_address", value: maskedAddress(kind.MaskedRemoteAddress)}
	case *routev3.RateLimit_Action_GenericKey_:
		return configured(kind.GenericKey, "generic_key", formats, r.At("generic_key"), func(*stream.Info) bool { return true })
	case *routev3.RateLimit_Action_HeaderValueMatch_:
		own, r := kind.HeaderValueMatch, r.At("header_value_match")
		headers, want := match.NewHeaders(own.GetHeaders(), r, "headers"), config.Or(own.GetExpectMatch(), true)
		return configured(own, "header_match", formats, r, func(i *stream.Info) bool { return headers.All(i.Head()) == want })
	case *routev3.RateLimit_Action_QueryParameterValueMatch_:
		own, r := kind.QueryParameterValueMatch, r.At("query_parameter_value_match")
		return configured(own, "query_match", formats, r, parametersMatch(own, r))
	case *routev3.RateLimit_Action_RemoteAddressMatch_:
		own, r := kind.RemoteAddressMatch, r.At("remote_address_match")
		ranges := match.NewFilterState(&matcherv3.FilterStateMatcher{
			Matcher: &matcherv3.FilterStateMatcher_AddressMatch{AddressMatch: own.GetAddressMatcher()},
		}, r)
		return configured(own, "remote_address_match", true, r, func(i *stream.Info) bool { return i.Client.IsValid() && ranges.Match(i.Client) })
	case *routev3.RateLimit_Action_DynamicMetadata:
		own := kind.DynamicMetadata
		return action{key: own.GetDescriptorKey(), value: metadata(dynamicMetadata, own.GetMetadataKey(), own.GetDefaultValue())}
	case *routev3.RateLimit_Action_Metadata:
		own := kind.Metadata
		from := metadataSource(own.GetSource(), r.At("metadata.source"))
		return action{own.GetDescriptorKey(), metadata(from, own.GetMetadataKey(), own.GetDefaultValue()), own.GetSkipIfAbsent()}
	}
	return action{value: func(*stream.Info) (string, bool) { return "", false }} // the field rules report it
}

func destination(i *stream.Info) (string, bool) {
	if i.Cluster == nil {
		return "", false
	}
	return i.Cluster.Name(), true
}

func header(text string) valueFunc {
	name := match.NewName(text)
	return func(i *stream.Info) (string, bool) {
		head := i.Head()
		_, present := head.Get(name)
		return head.First(name), present
	}
}

func parameter(name string) valueFunc {
	return func(i *stream.Info) (string, bool) {
		if values := query.Values(i.Head().Path, name); len(values) > 0 {
			return values[0], true
		}
		return "", false
	}
}

func maskedAddress(cfg *routev3.RateLimit_Action_MaskedRemoteAddress) valueFunc {
	v4, v6 := config.Count(cfg.GetV4PrefixMaskLen(), 32), config.Count(cfg.GetV6PrefixMaskLen(), 128)
	return func(i *stream.Info) (string, bool) {
		addr, bits := i.Client.Addr(), v6
		if addr.Is4() {
			bits = v4
		}
		prefix, err := addr.Prefix(bits)
		return prefix.String(), err == nil && addr.IsValid()
	}
}

func parametersMatch(cfg *routev3.RateLimit_Action_QueryParameterValueMatch, r config.Report) func(*stream.Info) bool {
	var matchers []match.Query
	for i, m := range cfg.GetQueryParameters() {
		matchers = append(matchers, match.NewQuery(m, r.Index("query_parameters", i)))
	}
	want := config.Or(cfg.GetExpectMatch(), true)
	return func(info *stream.Info) bool {
		for i := range matchers {
			if !matchers[i].Match(info.Head()) {
				return !want
			}
		}
		return want
	}
}

// entryConfig is an action whose value is in its configuration.
type entryConfig interface {
	GetDescriptorKey() string
	GetDescriptorValue() string
	GetDefaultValue() string
}

func configured(cfg entryConfig, defaultKey string, formatted bool, r config.Report, applies func(*stream.Info) bool) action {
	key, text := cmp.Or(cfg.GetDescriptorKey(), defaultKey), cfg.GetDescriptorValue()
	if !formatted {
		return action{key: key, value: func(i *stream.Info) (string, bool) { return text, applies(i) }}
	}
	format, fallback := stream.NewFormat(text, r.At("descriptor_value")), cfg.GetDefaultValue()
	return action{key: key, value: func(i *stream.Info) (string, bool) {
		if !applies(i) {
			return "", false
		}
		value := cmp.Or(format.String(i), fallback)
		return value, value != ""
	}}
}

type namespaces = map[string]*structpb.Struct

func dynamicMetadata(i *stream.Info) namespaces { return i.Metadata }

func metadataSource(source routev3.RateLimit_Action_MetaData_Source, r config.Report) func(*stream.Info) namespaces {
	switch source {
	case routev3.RateLimit_Action_MetaData_DYNAMIC:
	case routev3.RateLimit_Action_MetaData_ROUTE_ENTRY:
		return func(i *stream.Info) namespaces {
			if i.Route == nil {
				return nil
			}
			return i.Route.Metadata.GetFilterMetadata()
		}
	default:
		r.Unsupported("", "a descriptor from the metadata of "+source.String())
	}
	return dynamicMetadata
}

func metadata(from func(*stream.Info) namespaces, key *metadatav3.MetadataKey, fallback string) valueFunc {
	return func(i *stream.Info) (string, bool) {
		value := cmp.Or(lookup(from(i), key).GetStringValue(), fallback)
		return value, value != ""
	}
}

func lookup(from namespaces, key *metadatav3.MetadataKey) *structpb.Value {
	path := make([]string, 0, 4)
	for _, segment := range key.GetPath() {
		path = append(path, segment.GetKey())
	}
	return match.Lookup(from, key.GetKey(), path...)
}
