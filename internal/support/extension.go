package support

import (
	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// typedStruct returns the TypedStruct inside a, or nil. The udpa and xds messages have one wire format.
func typedStruct(a *anypb.Any) *xdstypev3.TypedStruct {
	if name := a.MessageName(); name != "xds.type.v3.TypedStruct" && name != "udpa.type.v1.TypedStruct" {
		return nil
	}
	ts := new(xdstypev3.TypedStruct)
	if proto.Unmarshal(a.GetValue(), ts) != nil {
		return nil
	}
	return ts
}

// TypeName is the type of an extension's configuration, also when a TypedStruct wraps it. It is empty for nil.
func TypeName(a *anypb.Any) protoreflect.FullName {
	if ts := typedStruct(a); ts != nil {
		a = &anypb.Any{TypeUrl: ts.GetTypeUrl()}
	}
	return a.MessageName()
}

// Unwrap returns the encoding of the message inside a, which has m's type and may be wrapped in a TypedStruct. It
// judges nothing. A nil or empty Any gives an empty message.
func (r Report) Unwrap(a *anypb.Any, m proto.Message) (wire []byte, ok bool) {
	if got, want := TypeName(a), proto.MessageName(m); got != want && got != "" {
		r.Invalid("", "got %s, want %s", got, want)
		return nil, false
	}
	ts := typedStruct(a)
	if ts == nil {
		return a.GetValue(), true
	}
	inner := m.ProtoReflect().New().Interface()
	text, err := protojson.Marshal(ts.GetValue())
	if err == nil {
		err = protojson.Unmarshal(text, inner)
	}
	if err == nil {
		wire, err = proto.Marshal(inner)
	}
	r.Fail("value", err)
	return wire, err == nil
}

// Unpack is [Report.Decode] for the message inside a.
func (r Report) Unpack(a *anypb.Any, m proto.Message) bool {
	wire, ok := r.Unwrap(a, m)
	return ok && r.Decode(wire, m)
}

// Skip judges an extension that Hearth does not implement. If the table lets it be left out, that is reported and the
// result is true. Otherwise the resource is rejected.
func (r Report) Skip(name string, config *anypb.Any) bool {
	typ := TypeName(config)
	e, listed := extensions()[typ]
	wire := config.GetValue()
	if ts := typedStruct(config); ts != nil && e.inert != nil {
		// The type need not be linked, so only an empty value is known to be the default configuration.
		wire, listed = nil, len(ts.GetValue().GetFields()) == 0
	}
	if listed && (e.inert == nil || e.inert(wire)) {
		r.Ignore("", string(typ)+" is skipped: "+e.why)
		return true
	}
	if typ != "" {
		name += " (" + string(typ) + ")"
	}
	r.Unsupported("", name)
	return false
}
