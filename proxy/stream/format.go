package stream

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

// Format is a parsed format string: text, and operators written %NAME(argument):length%.
type Format struct {
	parts   []part
	unknown []string // the operators that are not implemented, which never have a value
}

// part is text, or an operator if value is set.
type part struct {
	text   string
	value  func(*Info) string // "" is no value
	limit  int                // bytes; 0 is no limit
	number bool
	typed  func(*Info) *structpb.Value // the value for JSON, if it is neither a string nor a number
}

// An argument may itself have parentheses, as a CEL expression does.
var operatorSyntax = regexp.MustCompile(`^%([A-Z0-9_]+)(?:\(((?s).*?)\))?(?::([0-9]+))?%`)

// NewFormat compiles a format string. An operator that is not implemented is a lack, since a peer may rely on its value.
func NewFormat(text string, r config.Report) Format {
	format, err := parseFormat(text, operator)
	r.Fail("", err)
	for _, name := range format.unknown {
		r.Unsupported("", "the operator %"+name+"%")
	}
	return format
}

// NewHeaderFormat is [NewFormat] for the value of a header.
func NewHeaderFormat(text string, r config.Report) Format {
	if !httpio.ValidValue(text) {
		r.Invalid("", "a header's value cannot have a control character") // not quoted: it may be a token
	}
	return NewFormat(text, r)
}

// Operators are further operators for logs, by name. Each compiles its argument to a function, whose empty result is no value.
type Operators map[string]func(argument string, r config.Report) func(*Info) string

// NewLogFormat is [NewFormat] for a log. An operator that is not implemented is reported, and has no value.
func NewLogFormat(text string, more Operators, r config.Report) Format {
	format, err := parseFormat(text, func(name, arg string) (part, bool) {
		if compile := more[name]; compile != nil {
			return part{value: compile(arg, r)}, true
		}
		return operator(name, arg)
	})
	r.Fail("", err)
	for _, name := range format.unknown {
		r.Ignore("", "the access log operator %"+name+"% has no value")
	}
	return format
}

// parseFormat takes %% for a percent sign.
func parseFormat(format string, operator func(name, arg string) (part, bool)) (Format, error) {
	var f Format
	var text strings.Builder
	endText := func() {
		if text.Len() > 0 {
			f.parts = append(f.parts, part{text: text.String()})
			text.Reset()
		}
	}
	for i := 0; i < len(format); {
		if format[i] != '%' || strings.HasPrefix(format[i:], "%%") {
			text.WriteByte(format[i])
			if format[i] == '%' {
				i++
			}
			i++
			continue
		}
		m := operatorSyntax.FindStringSubmatch(format[i:])
		if m == nil {
			return Format{}, fmt.Errorf("no valid operator at position %d; write %%%% for a percent sign", i)
		}
		p, known := operator(m[1], m[2])
		if !known {
			f.unknown = append(f.unknown, m[1])
			p.value = func(*Info) string { return "" }
		}
		if m[3] != "" {
			var err error
			p.limit, err = strconv.Atoi(m[3])
			if err != nil {
				return Format{}, fmt.Errorf("the length of %s is out of range", m[1])
			}
		}
		endText()
		f.parts = append(f.parts, p)
		i += len(m[0])
	}
	endText()
	return f, nil
}

func (p part) of(info *Info) string {
	value := p.value(info)
	if p.limit > 0 && len(value) > p.limit {
		return value[:p.limit]
	}
	return value
}

// Append renders the format, with missing in place of each operator that has no value. Control characters in values
// become spaces, so that no value can start a line or a header.
func (f Format) Append(b []byte, info *Info, missing string) []byte {
	for _, p := range f.parts {
		if p.value == nil {
			b = append(b, p.text...)
			continue
		}
		value := p.of(info)
		if value == "" {
			value = missing
		}
		for _, c := range []byte(value) {
			if c < ' ' || c == 0x7f {
				c = ' '
			}
			b = append(b, c)
		}
	}
	return b
}

// String is [Format.Append] for a header's value, in which a missing value is empty.
func (f Format) String(info *Info) string {
	if len(f.parts) == 1 && f.parts[0].value == nil {
		return f.parts[0].text
	}
	return string(f.Append(make([]byte, 0, 64), info, ""))
}
