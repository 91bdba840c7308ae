package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Finding is a field that was rejected or ignored. As an error it reads "path: cause".
type Finding struct {
	Path string // such as "filter_chains[0].filters[1].typed_config"; empty for the resource itself
	Err  error  // matches [errors.ErrUnsupported] if the configuration is valid, but Hearth lacks the feature
}

// Error gives the path and the cause.
func (f Finding) Error() string {
	if f.Path == "" {
		return f.Err.Error()
	}
	return f.Path + ": " + f.Err.Error()
}

// Unwrap returns the cause.
func (f Finding) Unwrap() error { return f.Err }

// Findings is several findings as one error, on one line.
type Findings []Finding

// Error joins the findings with semicolons.
func (fs Findings) Error() string {
	texts := make([]string, len(fs))
	for i, f := range fs {
		texts[i] = f.Error()
	}
	return strings.Join(texts, "; ")
}

// Unwrap returns each finding.
func (fs Findings) Unwrap() []error {
	errs := make([]error, len(fs))
	for i, f := range fs {
		errs[i] = f
	}
	return errs
}

// Report collects all that is wrong with, or ignored in, one resource. A builder takes a Report in place of returning
// an error, and goes on after a finding where it can, so that one run lists everything.
//
// A Report is a small value that stands at one path; [Report.At] gives one that stands deeper and shares its findings.
// It is for one goroutine at a time.
type Report struct {
	path string
	all  *findings
}

type findings struct{ rejected, ignored Findings }

// NewReport returns an empty report.
func NewReport() Report { return Report{all: new(findings)} }

// At returns the report for a field, or a dotted path of fields, below r.
func (r Report) At(field string) Report {
	switch {
	case r.path == "":
		r.path = field
	case field != "":
		r.path += "." + field
	}
	return r
}

// Index returns the report for element i of a repeated field below r.
func (r Report) Index(field string, i int) Report { return r.At(field + "[" + strconv.Itoa(i) + "]") }

// Fail rejects the resource because of the field, which may be empty. A nil err does nothing. [Findings] keep their
// own paths, below the field.
func (r Report) Fail(field string, err error) {
	if nested, ok := err.(Findings); ok { //nolint:errorlint // a wrapper's own text would be lost
		for _, f := range nested {
			r.At(field).Fail(f.Path, f.Err)
		}
	} else if err != nil {
		r.reject(r.At(field).path, err)
	}
}

func (r Report) reject(path string, err error) {
	r.all.rejected.add(path, err)
}

func (r Report) ignore(path string, err error) {
	if r.all.ignored == nil {
		r.all.ignored = make(Findings, 0, 4) // a resource with one usually has several
	}
	r.all.ignored.add(path, err)
}

// Invalid rejects the resource because the field's value is wrong.
func (r Report) Invalid(field, format string, args ...any) {
	r.Fail(field, fmt.Errorf(format, args...))
}

// Unsupported rejects the resource because the field asks for a feature that Hearth lacks.
func (r Report) Unsupported(field, feature string) { r.Fail(field, unsupported(feature)) }

// Ignore notes that the field has no effect. The text names the feature and never the resource, because each text is
// logged only once.
func (r Report) Ignore(field, text string) { r.ignore(r.At(field).path, note(text)) }

// Err returns the [Findings] that reject the resource, or nil.
func (r Report) Err() error {
	if len(r.all.rejected) == 0 {
		return nil
	}
	return r.all.rejected
}

// Ignored returns what was accepted but has no effect.
func (r Report) Ignored() Findings { return r.all.ignored }

type unsupported string

func (u unsupported) Error() string        { return "unsupported: " + string(u) }
func (u unsupported) Is(target error) bool { return target == errors.ErrUnsupported }

type note string

func (n note) Error() string { return string(n) }
