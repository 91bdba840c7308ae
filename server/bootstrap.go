package server

import (
	"errors"
	"fmt"
	"slices"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// Bootstrap is an Envoy bootstrap, with what is needed to trace an error back to its file and line. The zero value is
// empty. For one made in code, set Config.
type Bootstrap struct {
	// Config may be changed until it is given to [New].
	Config *bootstrapv3.Bootstrap
	// AllowUnknownFields makes Merge and MergeFile pass over fields that Envoy's API lacks. They are then reported as
	// ignored.
	AllowUnknownFields bool

	files   []file
	unknown []*FieldError
}

// file is one merged document. Its syntax tree is many times its size, so that is built again if a line is needed.
type file struct {
	name string
	data []byte
}

// LoadBootstrap reads a file of YAML or JSON or, if its name ends in .pb or .pb_text, of protobuf.
// Its faults come as a join of [*FieldError] values.
func LoadBootstrap(path string) (*Bootstrap, error) {
	b := new(Bootstrap)
	if err := b.MergeFile(path); err != nil {
		return nil, err
	}
	return b, nil
}

// MergeFile is [Bootstrap.Merge] for a file.
func (b *Bootstrap) MergeFile(path string) error {
	data, err := protoyaml.ReadFile(path)
	if err != nil {
		return err
	}
	return b.Merge(path, data)
}

// Merge lays a document over b, as Envoy's --config-yaml does: single values are replaced and lists are
// appended to. The name stands for the document in errors, and gives its format as for [LoadBootstrap].
// After an error b is unchanged.
func (b *Bootstrap) Merge(name string, data []byte) error {
	config := new(bootstrapv3.Bootstrap)
	doc, err := protoyaml.Options{AllowUnknown: b.AllowUnknownFields}.Unmarshal(name, data, config)
	if faults, ok := errors.AsType[protoyaml.Errors](err); ok {
		return join(fieldErrors(faults))
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if b.Config == nil {
		b.Config = config
	} else {
		proto.Merge(b.Config, config)
	}
	b.files = append(b.files, file{name, slices.Clone(data)})
	b.unknown = append(b.unknown, fieldErrors(doc.Unknown)...)
	return nil
}

func fieldErrors(faults protoyaml.Errors) []*FieldError {
	list := make([]*FieldError, len(faults))
	for i, f := range faults {
		list[i] = &FieldError{File: f.File, Line: f.Line, Path: f.Path, Err: f.Err}
	}
	return list
}
