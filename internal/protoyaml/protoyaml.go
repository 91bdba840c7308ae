// Package protoyaml reads YAML and JSON into protobuf messages, as people write them for Envoy.
package protoyaml

import (
	"errors"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

var errPending = errors.New("not implemented yet")

// ReadFile reads a file of at most MaxFileSize bytes.
func ReadFile(path string) ([]byte, error) { return nil, errPending }

// Unmarshal replaces m with the contents of data. The filename only labels errors, which are of type [Errors].
func Unmarshal(filename string, data []byte, m proto.Message) error { return errPending }

// Options adjusts how a document is read.
type Options struct {
	AllowUnknown bool // list unknown fields in [Document.Unknown] rather than fail
}

// Unmarshal is the function [Unmarshal] with options, and also returns the document.
func (o Options) Unmarshal(filename string, data []byte, m proto.Message) (*Document, error) {
	return nil, errPending
}

// FromStruct replaces m with the contents of s, the value of a TypedStruct.
func FromStruct(s *structpb.Struct, m proto.Message) error { return errPending }

// Document is a file that has been read. It holds the whole syntax tree, so drop it once errors are reported.
type Document struct {
	Unknown Errors // the fields that [Options.AllowUnknown] let pass
}

// Line returns the line of a path such as "static_resources.clusters[2].name", or else of its nearest ancestor in the
// file. It is 0 if not even the first field is there.
func (d *Document) Line(path string) int { return 0 }

// Error is one fault in a file. It reads "file:line: path: cause".
type Error struct {
	File string
	Line int    // 0 if unknown
	Path string // empty for the file as a whole
	Err  error
}

// Error gives the place and the cause.
func (e Error) Error() string { return "" }

// Errors is all the faults of a file, one to a line.
type Errors []Error

// Error joins the faults with newlines.
func (es Errors) Error() string { return "" }
