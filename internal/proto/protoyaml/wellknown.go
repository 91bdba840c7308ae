package protoyaml

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	udpatypev1 "github.com/cncf/xds/go/udpa/type/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
)

// wellKnown returns the reader of a message that has a spelling of its own, or nil.
func (d *decoder) wellKnown(name protoreflect.FullName) func(node, protoreflect.Message) {
	short, ok := strings.CutPrefix(string(name), "google.protobuf.")
	if !ok {
		return nil
	}
	switch short {
	case "Any":
		return d.anyMessage
	case "Duration":
		return d.duration
	case "Timestamp", "FieldMask":
		return d.formatted
	case "Struct":
		return d.structMessage
	case "ListValue":
		return d.listValue
	case "Value":
		return d.value
	case "BoolValue", "StringValue", "BytesValue", "FloatValue", "DoubleValue", "Int32Value", "Int64Value", "UInt32Value", "UInt64Value":
		return d.wrapper
	}
	return nil
}

func fieldOf(m protoreflect.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(name)
}

func (d *decoder) wrapper(n node, m protoreflect.Message) {
	if n.kind == mapping {
		d.fields(n, m)
	} else if v, ok := d.single(n, fieldOf(m, "value"), nil); ok {
		m.Set(fieldOf(m, "value"), v)
	}
}

// fromString reads the one string that protobuf's JSON mapping has for m.
func fromString(n node, m protoreflect.Message) bool {
	literal, err := json.Marshal(n.text)
	return err == nil && n.kind.scalar() && protojson.Unmarshal(literal, m.Interface()) == nil
}

func (d *decoder) formatted(n node, m protoreflect.Message) {
	if n.kind == mapping {
		d.fields(n, m)
	} else if !fromString(n, m) {
		d.fail(n, fmt.Errorf("not a valid %s", m.Descriptor().FullName()))
	}
}

func (d *decoder) duration(n node, m protoreflect.Message) {
	switch {
	case n.kind == mapping:
		d.fields(n, m)
		v := durationpb.Duration{Seconds: m.Get(fieldOf(m, "seconds")).Int(), Nanos: int32(m.Get(fieldOf(m, "nanos")).Int())}
		if !v.IsValid() {
			d.fail(n, errors.New("seconds and nanos are out of range, or differ in sign"))
		}
	case !n.kind.scalar():
		d.fail(n, fmt.Errorf("want a duration such as 1.5s, got %s", n.kind))
	case !fromString(n, m):
		// Envoy refuses other units, so a file that used them would work only here.
		example := "such as 1.5s"
		if v, err := time.ParseDuration(n.text); err == nil {
			example = "here " + strconv.FormatFloat(v.Seconds(), 'f', -1, 64) + "s"
		}
		d.fail(n, fmt.Errorf("want a duration in seconds (%s), got %s", example, quote(n.text)))
	}
}

func (d *decoder) structMessage(n node, m protoreflect.Message) {
	fd := fieldOf(m, "fields")
	d.spend(n, 256) // the least that a Go map takes
	d.entries(n, m.Mutable(fd).Map(), fd)
}

func (d *decoder) listValue(n node, m protoreflect.Message) {
	fd := fieldOf(m, "values")
	d.elements(n, m.Mutable(fd).List(), fd)
}

// value reads a value that has no field to give it a type. As in Envoy, YAML without quotes is a number only if it is
// a 32-bit integer, so "version: 1.10" keeps its text.
func (d *decoder) value(n node, m protoreflect.Message) {
	name := [...]protoreflect.Name{null: "null_value", plain: "string_value", quoted: "string_value",
		number: "number_value", list: "list_value", mapping: "struct_value"}[n.kind]
	if n.kind == plain {
		if strings.EqualFold(n.text, "true") || strings.EqualFold(n.text, "false") {
			name = "bool_value"
		} else if v, err := strconv.ParseInt(n.text, 10, 32); err == nil && strconv.FormatInt(v, 10) == n.text {
			name = "number_value"
		}
	}
	d.field(n, n, m, fieldOf(m, name))
}

const (
	typeKey        = "@type"
	xdsTypedStruct = "xds.type.v3.TypedStruct"
)

func typeName(url string) protoreflect.FullName {
	return protoreflect.FullName(url[strings.LastIndexByte(url, '/')+1:])
}

func (d *decoder) anyMessage(n node, m protoreflect.Message) {
	url, body, ok := d.splitAny(n)
	if !ok {
		return
	}
	var inner proto.Message
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(url)
	switch {
	case typeName(url) == xdsTypedStruct:
		inner = new(udpatypev1.TypedStruct) // the same fields, from a package that does not link CEL
		d.message(body, inner.ProtoReflect())
	case err != nil:
		kept := &udpatypev1.TypedStruct{TypeUrl: url, Value: new(structpb.Struct)}
		d.message(body, kept.Value.ProtoReflect())
		url, inner = "type.googleapis.com/"+xdsTypedStruct, kept
	default:
		inner = mt.New().Interface()
		d.anyBody(body, inner.ProtoReflect())
	}
	wire, err := proto.MarshalOptions{Deterministic: true, AllowPartial: true}.Marshal(inner)
	d.fail(n, err)
	d.spend(n, len(wire))
	m.Set(fieldOf(m, "type_url"), protoreflect.ValueOfString(url))
	m.Set(fieldOf(m, "value"), protoreflect.ValueOfBytes(wire))
}

// splitAny separates "@type" from the other keys. It is not ok for an empty Any, which is no fault.
func (d *decoder) splitAny(n node) (url string, body node, ok bool) {
	if n.kind != mapping {
		d.fail(n, fmt.Errorf("want a map with %q, got %s", typeKey, n.kind))
		return "", body, false
	}
	body = node{kind: mapping, line: n.line, items: make([]node, 0, len(n.items))}
	var first, typ node
	for key, value := range n.pairs {
		switch {
		case key.text != typeKey:
			body.items = append(body.items, key, value)
		case first.text == "":
			first, typ = key, value
		default:
			d.push(typeKey, fieldStep)
			d.duplicate(key, first)
			d.pop()
		}
	}
	switch {
	case len(n.items) == 0:
	case first.text == "":
		d.fail(n, fmt.Errorf("%q is missing", typeKey))
	case !typ.kind.scalar() || !typeName(typ.text).IsValid():
		d.fail(first, fmt.Errorf("%q must be a type URL, such as type.googleapis.com/package.Message, got %s", typeKey, quote(typ.text)))
	default:
		ok = true
	}
	return typ.text, body, ok
}

// anyBody reads the keys beside "@type". A message with a spelling of its own stands under "value".
func (d *decoder) anyBody(body node, m protoreflect.Message) {
	name := m.Descriptor().FullName()
	value, alone := body.get("value")
	alone = alone && len(body.items) == 2
	switch {
	case name == "google.protobuf.Empty" && alone:
		d.message(value, m)
	case d.wellKnown(name) == nil:
		d.message(body, m)
	case alone:
		d.push("value", fieldStep)
		d.message(value, m)
		d.pop()
	case len(body.items) > 0:
		d.fail(body, fmt.Errorf(`a %s goes under the one key "value"`, name))
	}
}
