// Package redact keeps credentials out of dumps.
package redact

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	udpatypev1 "github.com/cncf/xds/go/udpa/type/v1"
	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hearth/hearth/internal/proto/credential"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

const mask = credential.Mask

// JSON returns m as indented JSON with snake_case names, after [Message] has been applied to a copy.
func JSON(m proto.Message) ([]byte, error) {
	m = proto.Clone(m)
	Message(m)
	compact, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer // protojson's own white space changes from build to build
	err = json.Indent(&out, compact, "", " ")
	return append(out.Bytes(), '\n'), err
}

// Message makes m fit to show, in place, also inside Anys and TypedStructs.
//
// As in Envoy, inside a sensitive field strings and bytes become "[redacted]" and other values are cleared. So do the
// other credentials that package credential recognises. An Any or
// TypedStruct whose type is not linked, or whose body is not valid, could hold anything: it becomes a TypedStruct with
// its type URL and a placeholder. Unknown fields are dropped, and values that JSON cannot express are replaced, so that
// one odd resource does not fail a whole dump. A TypedStruct of a [credential.Harmless] type is shown, like metadata.
func Message(m proto.Message) { message(m.ProtoReflect(), credential.Open, 0) }

func message(m protoreflect.Message, in credential.Scope, depth int) {
	if !m.IsValid() {
		return
	}
	if depth > credential.MaxDepth {
		proto.Reset(m.Interface())
	}
	if len(m.GetUnknown()) > 0 {
		m.SetUnknown(nil)
	}
	switch v := m.Interface().(type) {
	case *anypb.Any:
		anyMessage(v, in, depth+1)
	case *xdstypev3.TypedStruct:
		v.Value = structValue(v.GetTypeUrl(), v.GetValue(), in, depth+1)
	case *udpatypev1.TypedStruct:
		v.Value = structValue(v.GetTypeUrl(), v.GetValue(), in, depth+1)
	default:
		fields(m, in, depth+1)
		makePrintable(v)
	}
}

func fields(m protoreflect.Message, in credential.Scope, depth int) {
	md := m.Descriptor()
	nameField := credential.NameField(md)
	switch {
	case in == credential.Texts && credential.IsPattern(md):
		in = credential.Open
	case in == credential.Texts && credential.IsMatchMap(md):
		maskKeys(m)
		in = credential.Open
	case nameField != nil && credential.UnderName(md, nameIn(m, nameField)):
		in = max(in, credential.Texts)
	}
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case fd == nameField:
			field(m, fd, v, credential.Open, depth)
		case credential.InField(fd):
			field(m, fd, v, credential.All, depth)
		default:
			field(m, fd, v, in, depth)
		}
		return true
	})
}

// nameIn returns the value of a [credential.NameField], encoded if it is a message.
func nameIn(m protoreflect.Message, fd protoreflect.FieldDescriptor) string {
	if fd.Message() == nil {
		return m.Get(fd).String()
	}
	wire, _ := proto.Marshal(m.Get(fd).Message().Interface()) // what cannot be encoded names nothing
	return string(wire)
}

// maskKeys numbers the entries of a matcher's map, in the order of their keys.
func maskKeys(m protoreflect.Message) {
	fd := m.Descriptor().Fields().ByNumber(1)
	old, masked := m.Get(fd).Map(), m.NewField(fd)
	var keys []string
	old.Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
		keys = append(keys, key.String())
		return true
	})
	slices.Sort(keys)
	for i, key := range keys {
		masked.Map().Set(protoreflect.ValueOfString(mask+strconv.Itoa(i)).MapKey(), old.Get(protoreflect.ValueOfString(key).MapKey()))
	}
	m.Set(fd, masked)
}

func field(m protoreflect.Message, fd protoreflect.FieldDescriptor, v protoreflect.Value, in credential.Scope, depth int) {
	element := fd
	if fd.IsMap() {
		element = fd.MapValue()
	}
	kind := element.Kind()
	switch {
	case element.Message() == nil && kind != protoreflect.StringKind && kind != protoreflect.BytesKind:
		if in == credential.All {
			m.Clear(fd)
		}
	case fd.IsMap():
		entries, named := v.Map(), credential.NameField(fd.Message()) != nil
		entries.Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
			in := in
			if named && credential.UnderName(fd.Message(), key.String()) {
				in = max(in, credential.Texts)
			}
			if v, changed := single(kind, v, in, depth); changed {
				entries.Set(key, v)
			}
			return true
		})
	case fd.IsList():
		for i, list := 0, v.List(); i < list.Len(); i++ {
			if v, changed := single(kind, list.Get(i), in, depth); changed {
				list.Set(i, v)
			}
		}
	default:
		if v, changed := single(kind, v, in, depth); changed {
			m.Set(fd, v)
		}
	}
}

// single redacts a message in place, or returns the replacement for a string or bytes.
func single(kind protoreflect.Kind, v protoreflect.Value, in credential.Scope, depth int) (_ protoreflect.Value, changed bool) {
	switch {
	case kind == protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(mask)), in != credential.Open || credential.MaskText(string(v.Bytes())) != string(v.Bytes())
	case kind != protoreflect.StringKind:
		message(v.Message(), in, depth)
		return v, false
	case in != credential.Open:
		return protoreflect.ValueOfString(mask), true
	}
	valid := strings.ToValidUTF8(credential.MaskText(v.String()), "\uFFFD")
	return protoreflect.ValueOfString(valid), valid != v.String()
}

// makePrintable replaces the well-known values that protojson refuses.
func makePrintable(m proto.Message) {
	switch v := m.(type) {
	case *structpb.Value:
		if n := v.GetNumberValue(); math.IsNaN(n) || math.IsInf(n, 0) {
			v.Kind = &structpb.Value_StringValue{StringValue: strconv.FormatFloat(n, 'g', -1, 64)}
		} else if v.GetKind() == nil {
			v.Kind = &structpb.Value_NullValue{}
		}
	case *durationpb.Duration:
		if !v.IsValid() {
			nearest := durationpb.New(v.AsDuration())
			v.Seconds, v.Nanos = nearest.GetSeconds(), nearest.GetNanos()
		}
	case *timestamppb.Timestamp, *fieldmaskpb.FieldMask:
		if _, err := protojson.Marshal(v); err != nil {
			proto.Reset(v)
		}
	}
}

func anyMessage(a *anypb.Any, in credential.Scope, depth int) {
	if a.GetTypeUrl() == "" && len(a.GetValue()) == 0 {
		return
	}
	inner, err := a.UnmarshalNew()
	if err == nil {
		message(inner.ProtoReflect(), in, depth)
		a.Value, err = proto.MarshalOptions{Deterministic: true}.Marshal(inner)
	}
	if err != nil {
		hidden := &xdstypev3.TypedStruct{TypeUrl: strings.ToValidUTF8(a.GetTypeUrl(), "\uFFFD")}
		if len(a.GetValue()) > 0 {
			hidden.Value = placeholder()
		}
		if a.MarshalFrom(hidden) != nil {
			a.Reset()
		}
	}
}

func placeholder() *structpb.Struct {
	return &structpb.Struct{Fields: map[string]*structpb.Value{mask: structpb.NewStringValue("this type is unknown, or its body is not valid")}}
}

// structValue returns the redacted value of a TypedStruct.
func structValue(typeURL string, value *structpb.Struct, in credential.Scope, depth int) *structpb.Struct {
	if len(value.GetFields()) == 0 {
		return value
	}
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(typeURL)
	if err != nil && credential.Harmless(typeURL[strings.LastIndexByte(typeURL, '/')+1:]) {
		message(value.ProtoReflect(), in, depth)
		return value
	}
	if err != nil {
		return placeholder()
	}
	m := mt.New().Interface()
	if protoyaml.FromStruct(value, m) != nil {
		return placeholder()
	}
	message(m.ProtoReflect(), in, depth)
	value = new(structpb.Struct)
	if text, err := (protojson.MarshalOptions{UseProtoNames: true}).Marshal(m); err != nil || protojson.Unmarshal(text, value) != nil {
		return placeholder()
	}
	return value
}
