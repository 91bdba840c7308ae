package server

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// ErrClosed is returned by [Server.Start] once the server is shutting down or closed.
var ErrClosed = errors.New("the server is closed")

// ErrUnknownField matches a [*FieldError] about a field that Envoy's API lacks.
var ErrUnknownField = protoyaml.ErrUnknownField

// NotReadyError is returned by [Server.Start] when its context ends first.
type NotReadyError struct {
	Err     error            // the context's cause
	Pending []initmgr.Status // what start-up was waiting for
}

// Error gives the cause, and the first few things that were pending.
func (e *NotReadyError) Error() string {
	return fmt.Sprintf("not ready: %v: %s", e.Err, warm.Summary(e.Pending))
}

// Unwrap returns the context's cause.
func (e *NotReadyError) Unwrap() error { return e.Err }

// FieldError is a field of a bootstrap that is wrong, unsupported or ignored.
type FieldError struct {
	File     string // empty for a bootstrap made in code
	Line     int    // 0 if unknown
	Path     string // such as "static_resources.clusters[2].connect_timeout"
	Resource string // the name of the cluster, listener or secret that the field is in, if known
	Err      error  // matches [errors.ErrUnsupported] if the field is valid, but Hearth lacks the feature
}

// Error reads `file:line: path (in "name"): cause`, without the parts that are unknown.
func (e *FieldError) Error() string {
	place, field := e.File, e.Path
	if e.Line > 0 {
		place += ":" + strconv.Itoa(e.Line)
	}
	if e.Resource != "" {
		field += " (in " + strconv.Quote(e.Resource) + ")"
	}
	return strings.Join(slices.DeleteFunc([]string{place, field, e.Err.Error()}, func(s string) bool { return s == "" }), ": ")
}

// Unwrap returns the cause.
func (e *FieldError) Unwrap() error { return e.Err }

func join(list []*FieldError) error {
	errs := make([]error, len(list))
	for i, e := range list {
		errs[i] = e
	}
	return errors.Join(errs...)
}
