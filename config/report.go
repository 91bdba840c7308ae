package config

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/hearth/hearth/stats"
)

// Env is what the operator of a server has set for all of its configuration. It must not change once it has made a report.
type Env struct {
	// SkipFilters names the filters that are to be left out.
	SkipFilters []string
	// Runtime holds the values of runtime keys. It may be nil.
	Runtime *Runtime
	// Stats holds the statistics of extensions. It may be nil.
	Stats *stats.Registry
	// Logger takes what goes wrong after a resource has been built, such as a file that can no longer be read. It may be nil.
	Logger *slog.Logger
	// WatchFiles takes a check of the files that a built resource follows, to call now and then until it is no longer in use.
	// The check says whether they hold a lack. WatchFiles is called on any goroutine, must not block, and may be nil.
	WatchFiles func(check func() (lack, inUse bool))
}

// NewReport returns an empty report that judges by [Core] and the given fields. A nil Env is an empty one.
func (e *Env) NewReport(fields ...*Fields) Report {
	r := Report{all: &findings{env: e}, table: coreTable()}
	for _, f := range fields {
		r = r.With(f)
	}
	return r
}

// NewReport is [Env.NewReport] outside a server, as in a test.
func NewReport(fields ...*Fields) Report { return (*Env)(nil).NewReport(fields...) }

// Report collects, by field path, all that is wrong with one resource, all that it lacks, and all that has no effect in
// it. A builder takes a Report in place of returning an error, and goes on after a finding where it can, so that one run
// lists everything.
//
// A Report is a small value that stands at one path; [Report.At] gives one that stands deeper and shares its findings.
// Wherever a method takes a field, "" means the place where the report stands. It is for one goroutine at a time, and only
// until the function that received it returns.
type Report struct {
	path  string
	all   *findings
	table *table
}

type findings struct {
	env               *Env
	rejected, ignored Findings
	invalid           bool   // something other than a lack was rejected
	lacks             *lacks // nil until there is one
}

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

// With returns a report that stands where r does and shares its findings, and that also judges by fields.
func (r Report) With(fields *Fields) Report {
	r.table = r.table.with(fields)
	return r
}

// Fork returns an empty report with r's rules and environment, for work that runs apart or whose outcome must be told from
// the rest. Unlike the other methods, it suits any goroutine at any time.
func (r Report) Fork() Report { return Report{all: &findings{env: r.all.env}, table: r.table} }

// Merge adds all that another report has found, below the place where r stands.
func (r Report) Merge(other Report) {
	if r.path == "" && r.all.ignored == nil { // as for each copy of a cluster, which then share one list
		r.all.ignored = slices.Clip(other.all.ignored)
	} else {
		for _, f := range other.all.ignored {
			r.ignore(r.At(f.Path).path, f.Err)
		}
	}
	for _, f := range other.all.rejected {
		r.all.rejected.add(r.At(f.Path).path, f.Err)
	}
	r.all.invalid = r.all.invalid || other.all.invalid
	r.mergeLacks(other.all.lacks)
}

// Fail rejects the resource because of the field. An error that matches [errors.ErrUnsupported] is a lack, and a nil one
// does nothing. [Findings] keep their own paths, below the field.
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
	if errors.Is(err, errors.ErrUnsupported) {
		r.all.lack(Finding{path, err})
	} else {
		r.all.invalid = true
	}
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

// Unsupported notes a lack: the field is valid, but asks for a feature that is not implemented.
func (r Report) Unsupported(field, feature string) { r.Fail(field, unsupported(feature)) }

// Ignore notes that the field has no effect. Each text is logged once, so name the feature and not the resource.
func (r Report) Ignore(field, text string) { r.ignore(r.At(field).path, note(text)) }

// Err returns the [Findings] for which the resource is NACKed, or nil. It includes lacks that are contained.
func (r Report) Err() error {
	if len(r.all.rejected) == 0 {
		return nil
	}
	return r.all.rejected
}

// Valid reports whether the resource has no fault but, perhaps, lacks. Envoy would accept such a resource.
func (r Report) Valid() bool { return !r.all.invalid }

// Ignored returns what was accepted but has no effect. Nobody may change it.
func (r Report) Ignored() Findings { return r.all.ignored }

// WatchFiles calls [Env.WatchFiles], if that is set.
func (r Report) WatchFiles(check func() (lack, inUse bool)) {
	if r.all.env != nil && r.all.env.WatchFiles != nil {
		r.all.env.WatchFiles(check)
	}
}

// Skipped reports whether the operator has named this filter as one to leave out.
func (r Report) Skipped(name string) bool {
	return r.all.env != nil && slices.Contains(r.all.env.SkipFilters, name)
}

// Runtime returns the server's runtime values, which may be kept and read at any time.
func (r Report) Runtime() *Runtime {
	if r.all.env == nil {
		return nil
	}
	return r.all.env.Runtime
}

// Stats returns the server's registry, which may be kept. Whoever takes a scope from it must close that. A filter has a
// scope in its context already.
func (r Report) Stats() *stats.Registry {
	if r.all.env == nil {
		return nil
	}
	return r.all.env.Stats
}

// Logger returns the server's logger, which may be kept.
func (r Report) Logger() *slog.Logger {
	if r.all.env == nil || r.all.env.Logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return r.all.env.Logger
}
