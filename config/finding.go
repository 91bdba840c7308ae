package config

import (
	"errors"
	"fmt"
	"strings"
)

// maxFindings is how many faults of one resource are listed, and how many ignored fields.
const maxFindings = 10_000

var errManyFindings = fmt.Errorf("only the first %d are listed", maxFindings)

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

// add keeps a list of findings within its limit.
func (fs *Findings) add(path string, err error) {
	if n := len(*fs); n < maxFindings {
		*fs = append(*fs, Finding{path, err})
	} else if n == maxFindings {
		*fs = append(*fs, Finding{"", errManyFindings})
	}
}

type unsupported string

func (u unsupported) Error() string        { return "unsupported: " + string(u) }
func (u unsupported) Is(target error) bool { return target == errors.ErrUnsupported }

// OverLimit returns the error for a value that Envoy would accept, but that is past one of Hearth's own limits. It is a lack.
func OverLimit(format string, args ...any) error { return overLimit(fmt.Sprintf(format, args...)) }

type overLimit string

func (o overLimit) Error() string        { return string(o) }
func (o overLimit) Is(target error) bool { return target == errors.ErrUnsupported }

type note string

func (n note) Error() string { return string(n) }
