package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

const typeURLPrefix = "type.googleapis.com/"

// ErrSkipped matches the finding about a filter that is left out only because the operator asked, and that might have
// denied traffic.
var ErrSkipped = errors.New("skipped, as the operator asked")

func urlName(url string) protoreflect.FullName {
	return protoreflect.FullName(url[strings.LastIndexByte(url, '/')+1:])
}

// configType returns the type of the configuration in a, and whether a TypedStruct wraps it. The udpa and xds messages
// have one wire format. The value is not decoded, since most callers never need it.
func configType(a *anypb.Any) (name protoreflect.FullName, wrapped bool) {
	name = urlName(a.GetTypeUrl())
	if name == "xds.type.v3.TypedStruct" || name == "udpa.type.v1.TypedStruct" {
		const typeURLNumber = 1
		if url, ok := lastValue(a.GetValue(), typeURLNumber); ok {
			name, wrapped = urlName(string(url)), true
		}
	}
	if !name.IsValid() {
		name = ""
	}
	return name, wrapped
}

// TypeName is the type of an extension's configuration, also when a TypedStruct wraps it. It is empty for nil.
func TypeName(a *anypb.Any) protoreflect.FullName {
	name, _ := configType(a)
	return name
}

// TypeURL is [TypeName] in the form "type.googleapis.com/full.Name".
func TypeURL(a *anypb.Any) string {
	if name := TypeName(a); name != "" {
		return typeURLPrefix + string(name)
	}
	return ""
}

// Encoding returns the encoding of the message inside a, which has m's type and may be wrapped in a TypedStruct. It
// judges nothing. A nil or empty Any gives an empty message.
func (r Report) Encoding(a *anypb.Any, m proto.Message) (wire []byte, ok bool) {
	switch got, wrapped := configType(a); {
	case a.GetTypeUrl() == "" && len(a.GetValue()) == 0:
		return nil, true
	case got == "":
		r.Invalid("", "got no valid type URL, want %s", proto.MessageName(m))
	case got != proto.MessageName(m):
		r.Invalid("", "got %s, want %s", got, proto.MessageName(m))
	case !wrapped:
		return a.GetValue(), true
	default:
		if value, ok := r.structValue(a); ok {
			return r.encode(value, m.ProtoReflect().Type())
		}
	}
	return nil, false
}

// structValue returns the value of the TypedStruct inside a.
func (r Report) structValue(a *anypb.Any) (_ *structpb.Struct, ok bool) {
	var ts xdstypev3.TypedStruct
	if err := proto.Unmarshal(a.GetValue(), &ts); err != nil {
		r.Invalid("", "not a valid TypedStruct: %w", err)
		return nil, false
	}
	return ts.GetValue(), true
}

// encode reads a TypedStruct's value as leniently as a file.
func (r Report) encode(value *structpb.Struct, mt protoreflect.MessageType) (wire []byte, ok bool) {
	m := mt.New().Interface()
	err := protoyaml.FromStruct(value, m)
	if faults, ok := errors.AsType[protoyaml.Errors](err); ok {
		for _, f := range faults {
			r.At("value").Fail(f.Path, f.Err)
		}
		return nil, false
	}
	if err == nil {
		wire, err = proto.MarshalOptions{Deterministic: true}.Marshal(m)
	}
	r.Fail("value", err)
	return wire, err == nil
}

// Unpack is [Report.Decode] for the message inside a.
func (r Report) Unpack(a *anypb.Any, m proto.Message) bool {
	wire, ok := r.Encoding(a, m)
	return ok && r.Decode(wire, m)
}

// Unwrap turns a TypedStruct into the message that it stands for, if that type is linked into the program, and returns
// anything else as it is. If the TypedStruct does not fit its type, Unwrap rejects the resource and returns nil.
func (r Report) Unwrap(a *anypb.Any) *anypb.Any {
	name, wrapped := configType(a)
	linked, err := protoregistry.GlobalTypes.FindMessageByName(name)
	if !wrapped || err != nil {
		return a
	}
	wire, ok := r.Encoding(a, linked.New().Interface())
	if !ok {
		return nil
	}
	return &anypb.Any{TypeUrl: typeURLPrefix + string(name), Value: wire}
}

// Skip judges an extension, or a filter's per-route configuration, that nobody implements. It may be left out if it is
// inert (marked optional or disabled), if the operator named it, or if it is [Skippable] as configured. Then Skip notes
// that and returns true. Otherwise it is a lack.
func (r Report) Skip(name string, config *anypb.Any, inert bool) bool {
	typ, wrapped := configType(config)
	if inert {
		r.Ignore("", "filter "+string(typ)+" is skipped: it is optional or disabled")
		return true
	}
	if e, listed := r.table.skippable[typ]; listed && r.doesNothing(e.Skippable, config, wrapped) {
		r.ignore(r.path, e.finding)
		return true
	}
	if r.Skipped(name) {
		r.ignore(r.path, fmt.Errorf("filter %s is %w", name, ErrSkipped))
		return true
	}
	r.UnsupportedExtension("", name, typ)
	return false
}

func (r Report) doesNothing(e Skippable, config *anypb.Any, wrapped bool) bool {
	if e.Inert == nil {
		return true
	}
	if !wrapped {
		return e.Inert(config.GetValue())
	}
	value, ok := r.structValue(config)
	if !ok {
		return false
	}
	if mt, err := protoregistry.GlobalTypes.FindMessageByName(e.Message); err == nil {
		wire, ok := r.encode(value, mt)
		return ok && e.Inert(wire)
	}
	wire, ok := e.sketch("", value)
	return ok && e.Inert(wire)
}

// sketch encodes those fields of the message at a path that have [Skippable.Numbers]. It is not ok if it cannot.
func (e Skippable) sketch(prefix string, message *structpb.Struct) (wire []byte, ok bool) {
	for key, v := range message.GetFields() {
		if _, absent := v.GetKind().(*structpb.Value_NullValue); absent {
			continue
		}
		if e.Numbers == nil {
			return nil, false
		}
		for path, number := range e.Numbers {
			if !strings.EqualFold(strings.ReplaceAll(path, "_", ""), strings.ReplaceAll(prefix+key, "_", "")) {
				continue
			}
			if inner := v.GetStructValue(); inner != nil {
				body, ok := e.sketch(path+".", inner)
				if !ok {
					return nil, false
				}
				wire = protowire.AppendBytes(protowire.AppendTag(wire, number, protowire.BytesType), body)
			} else if n, err := strconv.ParseUint(fmt.Sprint(v.AsInterface()), 10, 64); err != nil {
				return nil, false
			} else if n != 0 {
				wire = protowire.AppendVarint(protowire.AppendTag(wire, number, protowire.VarintType), n)
			}
		}
	}
	return wire, true
}
