package accesslog

import (
	"encoding/json"
	"maps"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
)

const (
	defaultFormat = `[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" ` +
		`%RESPONSE_CODE% %RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% ` +
		`"%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%"` + "\n"
	maxFormat = 64 << 10 // bytes
)

// renderer appends a line, or one JSON value.
type renderer func([]byte, *stream.Info) []byte

func newRenderer(r lds.Report, cfg *corev3.SubstitutionFormatString) renderer {
	text, missing := defaultFormat, "-"
	if cfg.GetOmitEmptyValues() {
		missing = ""
	}
	switch f := cfg.GetFormat().(type) {
	case *corev3.SubstitutionFormatString_JsonFormat:
		object := jsonValue(r.At("json_format"), structpb.NewStructValue(f.JsonFormat), missing)
		return func(b []byte, info *stream.Info) []byte { return append(object(b, info), '\n') }
	case *corev3.SubstitutionFormatString_TextFormat:
		text = f.TextFormat
	case *corev3.SubstitutionFormatString_TextFormatSource:
		var err error
		text, err = setting.Text(f.TextFormatSource, maxFormat)
		r.Fail("text_format_source", err)
	}
	format := parse(r, text)
	return func(b []byte, info *stream.Info) []byte { return format.Append(b, info, missing) }
}

func parse(r lds.Report, text string) stream.Format {
	format, err := stream.ParseFormat(text)
	r.Fail("", err)
	for _, name := range format.Unknown {
		r.Ignore("", "the access log operator %"+name+"% has no value")
	}
	return format
}

const null = "null"

// jsonValue renders a template. An empty missing also leaves out the members of objects that have no value.
func jsonValue(r lds.Report, template *structpb.Value, missing string) renderer {
	switch kind := template.GetKind().(type) {
	case *structpb.Value_StringValue:
		format := parse(r, kind.StringValue)
		return func(b []byte, info *stream.Info) []byte {
			value, number, single := format.Single(info)
			switch {
			case !single:
				return appendString(b, string(format.Append(nil, info, missing)))
			case value == "":
				return append(b, null...)
			case number:
				return append(b, value...)
			}
			return appendString(b, value)
		}
	case *structpb.Value_StructValue:
		var members []member
		fields := kind.StructValue.GetFields()
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			members = append(members, member{append(appendString(nil, key), ':'), jsonValue(r.At(key), fields[key], missing)})
		}
		return jsonGroup('{', '}', members, missing == "")
	case *structpb.Value_ListValue:
		var members []member
		for _, element := range kind.ListValue.GetValues() {
			members = append(members, member{value: jsonValue(r, element, missing)})
		}
		return jsonGroup('[', ']', members, false)
	}
	constant, err := json.Marshal(template.AsInterface())
	r.Fail("", err)
	return func(b []byte, _ *stream.Info) []byte { return append(b, constant...) }
}

type member struct {
	key   []byte // quoted, with its colon; empty in a list
	value renderer
}

func jsonGroup(opening, closing byte, members []member, omitNull bool) renderer {
	return func(b []byte, info *stream.Info) []byte {
		b = append(b, opening)
		first := len(b)
		for _, m := range members {
			before := len(b)
			if before > first {
				b = append(b, ',')
			}
			b = append(b, m.key...)
			at := len(b)
			if b = m.value(b, info); omitNull && string(b[at:]) == null {
				b = b[:before]
			}
		}
		return append(b, closing)
	}
}

func appendString(b []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always can be
	return append(b, quoted...)
}
