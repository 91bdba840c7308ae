package stream

import (
	"cmp"
	"strings"

	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/type/metadata/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config/match"
)

// metadataOperator returns the part for an operator on metadata or filter state, and whether the name is one.
func metadataOperator(name, arg string) (part, bool) {
	if strings.HasPrefix(arg, "[") { // the form that Envoy has retired
		return part{}, false
	}
	switch path := strings.Split(arg, ":"); name {
	case "DYNAMIC_METADATA":
		return metadataPart(dynamicMetadata, path), true
	case "UPSTREAM_METADATA":
		return metadataPart(hostMetadata, path), true
	case "CLUSTER_METADATA":
		return metadataPart(clusterMetadata, path), true
	case "METADATA":
		if source := metadataSources[path[0]]; source != nil && len(path) > 1 {
			return metadataPart(source, path[1:]), true
		}
	case "FILTER_STATE":
		return filterStatePart(arg)
	}
	return part{}, false
}

// metadataSource returns one namespace of some metadata, or nil.
type metadataSource func(i *Info, namespace string) *structpb.Struct

var metadataSources = map[string]metadataSource{
	"DYNAMIC": dynamicMetadata, "CLUSTER": clusterMetadata, "ROUTE": routeMetadata, "UPSTREAM_HOST": hostMetadata, "VIRTUAL_HOST": virtualHostMetadata,
}

// dynamicMetadata is the [metadataSource] for what filters have noted.
func dynamicMetadata(i *Info, namespace string) *structpb.Struct { return i.Metadata[namespace] }

// hostMetadata is the [metadataSource] for the host of the latest attempt.
func hostMetadata(i *Info, namespace string) *structpb.Struct {
	if i.Host == nil {
		return nil
	}
	return i.Host.Metadata(namespace)
}

// clusterMetadata is the [metadataSource] for the cluster.
func clusterMetadata(i *Info, namespace string) *structpb.Struct {
	if i.Cluster == nil {
		return nil
	}
	return i.Cluster.Metadata().GetFilterMetadata()[namespace]
}

// routeMetadata is the [metadataSource] for the route.
func routeMetadata(i *Info, namespace string) *structpb.Struct {
	if i.Route == nil {
		return nil
	}
	return i.Route.Metadata.GetFilterMetadata()[namespace]
}

func virtualHostMetadata(i *Info, namespace string) *structpb.Struct {
	if i.Route == nil {
		return nil
	}
	return i.Route.HostMetadata.GetFilterMetadata()[namespace]
}

// MetadataText returns a reader of the value that a key names in one kind of metadata, by default the dynamic. A string stands as
// it is, and anything else as JSON.
func MetadataText(kind *metadatav3.MetadataKind, key *metadatav3.MetadataKey) func(*Info) string {
	of := dynamicMetadata
	switch {
	case kind.GetRoute() != nil:
		of = routeMetadata
	case kind.GetCluster() != nil:
		of = clusterMetadata
	case kind.GetHost() != nil:
		of = hostMetadata
	}
	path := []string{key.GetKey()}
	for _, segment := range key.GetPath() {
		path = append(path, segment.GetKey())
	}
	return metadataPart(of, path).value
}

// metadataPart reads the value at a path, which is a namespace and then keys.
func metadataPart(of metadataSource, path []string) part {
	typed := func(i *Info) *structpb.Value {
		fields := of(i, path[0])
		switch {
		case fields == nil:
			return nil
		case len(path) == 1:
			return structpb.NewStructValue(fields)
		}
		return match.Lookup(map[string]*structpb.Struct{"": fields}, "", path[1:]...)
	}
	return part{typed: typed, value: func(i *Info) string {
		switch value := typed(i).AsInterface().(type) {
		case nil:
			return ""
		case string:
			return value
		default:
			return string(appendJSON(nil, value))
		}
	}}
}

// filterStatePart reads "key:PLAIN", or "key:TYPED", the default, whose text is a JSON string.
func filterStatePart(arg string) (part, bool) {
	key, form, _ := strings.Cut(arg, ":")
	form = cmp.Or(form, "TYPED")
	typed := func(i *Info) *structpb.Value {
		if entry := i.FilterState(key); entry != nil {
			return structpb.NewStringValue(entry.String())
		}
		return nil
	}
	if form != "PLAIN" && form != "TYPED" {
		return part{}, false
	}
	return part{typed: typed, value: func(i *Info) string {
		value := typed(i)
		if value == nil || form == "PLAIN" {
			return value.GetStringValue()
		}
		return string(appendJSON(nil, value.GetStringValue()))
	}}, true
}
