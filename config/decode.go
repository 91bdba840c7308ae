package config

import (
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Decode unmarshals wire into m, validates it and judges its fields. It reports whether m is well formed, and so safe
// to read; the resource may be rejected all the same.
func (r Report) Decode(wire []byte, m proto.Message) bool {
	if !r.CheckSize(m.ProtoReflect().Descriptor(), wire) {
		return false
	}
	if err := proto.Unmarshal(wire, m); err != nil {
		r.Invalid("", "not a valid %s: %w", proto.MessageName(m), err)
		return false
	}
	r.checkWire(m.ProtoReflect().Descriptor(), wire)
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
		r.violations(m.ProtoReflect().Descriptor(), err)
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

// violations reports the errors of a message of type md.
func (r Report) violations(md protoreflect.MessageDescriptor, err error) {
	if list, ok := errors.AsType[violationList](err); ok {
		for _, e := range list.AllErrors() {
			r.violations(md, e)
		}
		return
	}
	v, ok := errors.AsType[violation](err)
	if !ok {
		r.Fail("", err)
		return
	}
	goName, _, _ := strings.Cut(v.Field(), "[") // such as "LbEndpoints[2]"
	if oneof, ok := byGoName(md.Oneofs(), goName); ok && !oneof.IsSynthetic() {
		names := make([]string, oneof.Fields().Len())
		for i := range names {
			names[i] = string(oneof.Fields().Get(i).Name())
		}
		r.Invalid(string(oneof.Name()), "%s (one of %s)", v.Reason(), strings.Join(names, ", "))
		return
	}
	path, inner := v.Field(), protoreflect.MessageDescriptor(nil)
	if fd, ok := byGoName(md.Fields(), goName); ok {
		path, inner = string(fd.Name())+path[len(goName):], judged(fd)
	}
	switch {
	case v.Cause() == nil:
		r.Fail(path, errors.New(v.Reason()))
	case inner != nil:
		r.At(path).violations(inner, v.Cause())
	default:
		r.Invalid(path, "%s: %w", v.Reason(), v.Cause())
	}
}

type descriptors[D protoreflect.Descriptor] interface {
	Len() int
	Get(int) D
}

// byGoName finds a field or oneof by the name that it has in Go. Spelling alone cannot turn "Consecutive_5Xx" back into
// "consecutive_5xx".
func byGoName[D protoreflect.Descriptor](all descriptors[D], goName string) (d D, found bool) {
	goName = strings.ReplaceAll(goName, "_", "")
	for i := range all.Len() {
		d = all.Get(i)
		if strings.EqualFold(strings.ReplaceAll(string(d.Name()), "_", ""), goName) {
			return d, true
		}
	}
	return d, false
}
