// Package telemetry has what access logs and traces share: the extensions that a program has listed, and custom tags.
package telemetry

import (
	"maps"
	"strings"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

// Extensions holds the definitions of sinks, log filters, operators and tracers. The zero value has none.
type Extensions struct {
	byType    map[string]*filter.Definition
	operators []func(*lds.FilterContext) stream.Operators
	mayKeep   bool
}

// MayKeep reports whether a log filter or an operator is listed whose definition does not say KeepsNothing.
func (e *Extensions) MayKeep() bool { return e.mayKeep }

// Add lists a definition. Of two with one type, the later counts.
func (e *Extensions) Add(def *filter.Definition) {
	if (def.LogFilter != nil || def.Operators != nil) && !def.KeepsNothing {
		e.mayKeep = true
	}
	if def.Operators != nil {
		e.operators = append(e.operators, def.Operators)
	}
	if e.byType == nil {
		e.byType = map[string]*filter.Definition{}
	}
	for _, typeURL := range def.TypeURLs {
		e.byType[typeURL] = def
	}
}

// Find returns an empty definition for a type that is not listed.
func (e *Extensions) Find(typeURL string) *filter.Definition {
	if def := e.byType[typeURL]; def != nil {
		return def
	}
	return new(filter.Definition)
}

// Operators returns those that the definitions add.
func (e *Extensions) Operators(fc *lds.FilterContext) stream.Operators {
	all := stream.Operators{}
	for _, some := range e.operators {
		maps.Copy(all, some(fc))
	}
	return all
}

// Context returns the one for a definition's builder.
func (e *Extensions) Context(fc *lds.FilterContext, r config.Report, def *filter.Definition) *filter.TelemetryContext {
	if def.Fields != nil {
		r = r.With(def.Fields)
	}
	return &filter.TelemetryContext{FilterContext: fc, Report: r, Operators: e.Operators(fc)}
}

// Optional builds something that traffic can do without, and reports whether it can be used. What is invalid rejects the
// resource as usual, but a lack is only reported, with its consequence.
func Optional(r config.Report, consequence string, build func(config.Report)) bool {
	own := r.Fork()
	build(own)
	if err := own.Err(); err != nil && own.Valid() {
		r.Ignore("", consequence+": "+err.Error())
		return false
	}
	r.Merge(own)
	return own.Valid()
}

// Text makes a client's bytes valid UTF-8, which collectors insist on.
func Text(s string) string { return strings.ToValidUTF8(s, "!") }
