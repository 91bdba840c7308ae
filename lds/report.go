package lds

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
)

const typeURLPrefix = "type.googleapis.com/"

// TypeURL returns the type of an extension's configuration, looking through a TypedStruct, in the form
// "type.googleapis.com/full.Name". It is empty for nil.
func TypeURL(cfg *anypb.Any) string {
	if name := config.TypeName(cfg); name != "" {
		return typeURLPrefix + string(name)
	}
	return ""
}

// Report collects, by field path, all that is wrong with a listener or route table and all that has no effect in it.
// Go on after a finding where you can, so that one run lists everything.
//
// A Report is a small value that stands at one path. It is for one goroutine, and only until the factory or compile
// function that received it returns. Wherever a method takes a field, "" means the place where the report stands.
type Report struct {
	at   config.Report
	skip []string // names of filters that the operator lets be left out
}

// At returns the report for a field, or a dotted path of fields, below r.
func (r Report) At(field string) Report { return Report{r.at.At(field), r.skip} }

// Index returns the report for element i of a repeated field below r.
func (r Report) Index(field string, i int) Report { return Report{r.at.Index(field, i), r.skip} }

// Fail rejects the resource because of the field. A nil err does nothing.
func (r Report) Fail(field string, err error) { r.at.Fail(field, err) }

// Unsupported rejects the resource because the field asks for a feature that is not implemented.
func (r Report) Unsupported(field, feature string) { r.at.Unsupported(field, feature) }

// Ignore notes that the field has no effect. Each text is logged once, so name the feature and not the resource.
func (r Report) Ignore(field, text string) { r.at.Ignore(field, text) }

// Check judges each field of m by Hearth's support table (docs/fields.md), which describes the filters of package
// proxy: a field that the table does not list rejects the resource. Check does not look inside an Any.
func (r Report) Check(m proto.Message) { r.at.Check(m) }

// Unpack decodes config, which may be a TypedStruct, into m, applies the validation rules of m's type, and then does
// what [Report.Check] does. It returns whether m is well formed, and so safe to read. For a type that the support
// table does not describe, use [anypb.Any.UnmarshalTo].
func (r Report) Unpack(cfg *anypb.Any, m proto.Message) bool { return r.at.Unpack(cfg, m) }

// Unwrap turns a TypedStruct into the message that it stands for, if that type is linked into the program, and returns
// anything else as it is. If the TypedStruct does not fit its type, Unwrap rejects the resource and returns nil.
func (r Report) Unwrap(cfg *anypb.Any) *anypb.Any {
	name := config.TypeName(cfg)
	if name == cfg.MessageName() {
		return cfg
	}
	linked, err := protoregistry.GlobalTypes.FindMessageByName(name)
	if err != nil {
		return cfg
	}
	wire, ok := r.at.Unwrap(cfg, linked.New().Interface())
	if !ok {
		return nil
	}
	return &anypb.Any{TypeUrl: typeURLPrefix + string(name), Value: wire}
}

// Skip judges a filter, or a filter's per-route configuration, that nobody implements. It may be left out if it is
// inert (marked optional or disabled), if the operator named it as one to skip, or if the support table says that it
// only concerns telemetry or does nothing as configured. Then Skip notes that and returns true. Otherwise it rejects
// the resource.
func (r Report) Skip(name string, cfg *anypb.Any, inert bool) bool {
	switch {
	case slices.Contains(r.skip, name):
		r.Ignore("", "filter "+name+" is skipped, as the operator asked")
	case inert:
		r.Ignore("", "filter "+string(config.TypeName(cfg))+" is skipped: it is optional or disabled")
	default:
		return r.at.Skip(name, cfg)
	}
	return true
}

// copyTo adds r's findings below the place where another report stands.
func (r Report) copyTo(other config.Report) {
	for _, f := range r.at.Ignored() {
		other.Ignore(f.Path, f.Err.Error())
	}
	other.Fail("", r.at.Err())
}
