package support

import (
	"errors"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"
)

// Decode unmarshals wire into m, validates it and judges its fields. It reports whether m is well formed, and so safe
// to read; the resource may be rejected all the same.
func (r Report) Decode(wire []byte, m proto.Message) bool {
	if err := proto.Unmarshal(wire, m); err != nil {
		r.Invalid("", "not a valid %s: %w", proto.MessageName(m), err)
		return false
	}
	r.CheckWire(m.ProtoReflect().Descriptor(), wire)
	return r.Validate(m)
}

// Validate applies the rules that Envoy's API declares on m, and reports whether they hold.
func (r Report) Validate(m proto.Message) bool {
	v, ok := m.(interface{ ValidateAll() error })
	if !ok {
		return true
	}
	err := v.ValidateAll()
	if err != nil {
		r.violations(err)
	}
	return err == nil
}

// The two shapes of error that protoc-gen-validate generates.
type (
	violationList interface {
		error
		AllErrors() []error
	}
	violation interface {
		error
		Field() string
		Reason() string
		Cause() error
	}
)

func (r Report) violations(err error) {
	if list, ok := errors.AsType[violationList](err); ok {
		for _, e := range list.AllErrors() {
			r.violations(e)
		}
		return
	}
	v, ok := errors.AsType[violation](err)
	switch {
	case !ok:
		r.Fail("", err)
	case v.Cause() != nil:
		r.At(protoName(v.Field())).violations(v.Cause())
	default:
		r.Fail(protoName(v.Field()), errors.New(v.Reason()))
	}
}

// protoName turns a Go field name, such as "LbEndpoints[2]", back into "lb_endpoints[2]".
func protoName(goName string) string {
	name, subscript, indexed := strings.Cut(goName, "[")
	var b strings.Builder
	for i, c := range name {
		if i > 0 && unicode.IsUpper(c) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(c))
	}
	if indexed {
		b.WriteString("[" + subscript)
	}
	return b.String()
}
