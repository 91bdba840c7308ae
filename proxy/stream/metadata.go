package stream

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config/match"
)

// metadataOperator returns the part for an operator on metadata or filter state, and whether the name is one.
func metadataOperator(name, arg string) (part, bool) {
	if strings.HasPrefix(arg, "[") { // the form that Envoy has retired
		return part{}, false
	}
	switch name {
	case "DYNAMIC_METADATA":
		return metadataPart(arg, func(i *Info, namespace string) *structpb.Struct { return i.Metadata[namespace] }), true
	case "UPSTREAM_METADATA":
		return metadataPart(arg, func(i *Info, namespace string) *structpb.Struct {
			if i.Host == nil {
				return nil
			}
			return i.Host.Metadata(namespace)
		}), true
	case "FILTER_STATE":
		return filterStatePart(arg)
	}
	return part{}, false
}

// metadataPart reads "namespace:key:key". In text, a string stands as it is and anything else as JSON.
func metadataPart(arg string, of func(i *Info, namespace string) *structpb.Struct) part {
	path := strings.Split(arg, ":")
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
