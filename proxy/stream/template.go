package stream

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
)

// maxTemplate is how many bytes a text_format_source may have.
const maxTemplate = 64 << 10

// Template is a compiled SubstitutionFormatString.
type Template struct {
	// ContentType is that of what it renders.
	ContentType string

	render renderer
}

// renderer appends a text, or one JSON value.
type renderer func([]byte, *Info) []byte

// NewTemplate compiles a template whose result a peer receives. An operator that is not implemented is a lack.
func NewTemplate(cfg *corev3.SubstitutionFormatString, r config.Report) *Template {
	return newTemplate(cfg, r, NewFormat)
}

// NewLogTemplate compiles a template for a log. An operator that is not implemented is reported, and has no value.
func NewLogTemplate(cfg *corev3.SubstitutionFormatString, more Operators, r config.Report) *Template {
	return newTemplate(cfg, r, func(text string, r config.Report) Format { return NewLogFormat(text, more, r) })
}

// Append renders the template. JSON ends with a newline.
func (t *Template) Append(b []byte, info *Info) []byte { return t.render(b, info) }

// templateBuilder holds what all parts of a template have in common.
type templateBuilder struct {
	parse   func(string, config.Report) Format
	missing string // in place of a value that is absent; if empty, members without a value are left out too
}

func newTemplate(cfg *corev3.SubstitutionFormatString, r config.Report, parse func(string, config.Report) Format) *Template {
	t := templateBuilder{parse, "-"}
	if cfg.GetOmitEmptyValues() {
		t.missing = ""
	}
	if fields := cfg.GetJsonFormat(); fields != nil {
		object := t.object(fields, r.At("json_format"), "{}")
		return &Template{cmp.Or(cfg.GetContentType(), "application/json"), func(b []byte, info *Info) []byte { return append(object(b, info), '\n') }}
	}
	text := cfg.GetTextFormat()
	if source := cfg.GetTextFormatSource(); source != nil {
		data, err := config.ReadDataSource(source, maxTemplate)
		r.Fail("text_format_source", err)
		text = string(data)
	}
	format := parse(text, r)
	return &Template{cmp.Or(cfg.GetContentType(), "text/plain"), func(b []byte, info *Info) []byte { return format.Append(b, info, t.missing) }}
}

const null = "null"

func (t templateBuilder) value(template *structpb.Value, r config.Report) renderer {
	switch kind := template.GetKind().(type) {
	case *structpb.Value_StringValue:
		return t.text(t.parse(kind.StringValue, r))
	case *structpb.Value_StructValue:
		if t.missing == "" {
			return t.object(kind.StructValue, r, null)
		}
		return t.object(kind.StructValue, r, "{}")
	case *structpb.Value_ListValue:
		var members []member
		for _, element := range kind.ListValue.GetValues() {
			members = append(members, member{value: t.value(element, r)})
		}
		return t.group("[]", members, "[]")
	}
	constant, err := json.Marshal(template.AsInterface())
	r.Fail("", err)
	return func(b []byte, _ *Info) []byte { return append(b, constant...) }
}

// text renders a format that is one operator with that operator's own type, and any other as a string.
func (t templateBuilder) text(format Format) renderer {
	if len(format.parts) != 1 || format.parts[0].value == nil {
		return func(b []byte, info *Info) []byte { return appendJSON(b, string(format.Append(nil, info, t.missing))) }
	}
	p := format.parts[0]
	return func(b []byte, info *Info) []byte {
		if p.typed != nil {
			value := p.typed(info).AsInterface()
			if text, ok := value.(string); ok && p.limit > 0 {
				value = text[:min(len(text), p.limit)]
			}
			return appendJSON(b, value)
		}
		switch value := p.of(info); {
		case value == "":
			return append(b, null...)
		case p.number:
			return append(b, value...)
		default:
			return appendJSON(b, value)
		}
	}
}

type member struct {
	key   []byte // quoted, with its colon; empty in a list
	value renderer
}

func (t templateBuilder) object(template *structpb.Struct, r config.Report, empty string) renderer {
	var members []member
	fields := template.GetFields()
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		members = append(members, member{append(appendJSON(nil, key), ':'), t.value(fields[key], r.At(key))})
	}
	return t.group("{}", members, empty)
}

// group renders empty if no member is left.
func (t templateBuilder) group(brackets string, members []member, empty string) renderer {
	return func(b []byte, info *Info) []byte {
		b = append(b, brackets[0])
		first := len(b)
		for _, m := range members {
			before := len(b)
			if before > first {
				b = append(b, ',')
			}
			b = append(b, m.key...)
			at := len(b)
			b = m.value(b, info)
			if t.missing == "" && string(b[at:]) == null {
				b = b[:before]
			}
		}
		if len(b) == first {
			return append(b[:first-1], empty...)
		}
		return append(b, brackets[1])
	}
}

// appendJSON takes a string, or what [structpb.Value.AsInterface] returns. Those always have an encoding.
func appendJSON[T any](b []byte, value T) []byte {
	text, _ := json.Marshal(value)
	return append(b, text...)
}
