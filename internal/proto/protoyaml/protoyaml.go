// Package protoyaml reads YAML and JSON into protobuf messages, as people write them for Envoy.
//
// It takes all of protobuf's JSON mapping, and also enums in any case, one value where a list belongs, durations and
// wrappers as maps, numbers and booleans with or without quotes, anchors and merge keys, keys tagged !ignore, UTF-16
// and a byte-order mark.
//
// As for Envoy, a file whose name ends in .pb is binary protobuf, and one in .pb_text is protobuf's text format.
//
// In YAML and JSON, an Any whose type is not linked into the program becomes an xds.type.v3.TypedStruct with its type URL and body.
package protoyaml

import (
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// The limits of one document. An alias counts as a copy of what it names.
const (
	MaxFileSize = 32 << 20  // bytes
	MaxValues   = 2_000_000 // keys, scalars, lists and maps; YAML is first estimated from its punctuation
	MaxDepth    = 200       // lists and maps inside each other
	MaxDecoded  = 256 << 20 // bytes that the decoded messages take, roughly

	maxErrors     = 1000
	maxDirectives = 100 // the YAML parser compares each %TAG with all the others
)

// ErrUnknownField marks a key that is no field of its message.
var ErrUnknownField = errors.New("unknown field")

// ErrLimit marks a document that is past one of the limits.
var ErrLimit = errors.New("too large")

var (
	errSize       = fmt.Errorf("%w: the limit is %d MiB", ErrLimit, MaxFileSize>>20)
	errValues     = fmt.Errorf("%w: the limit is %d keys and values", ErrLimit, MaxValues)
	errDepth      = fmt.Errorf("%w: the limit is %d levels of nesting", ErrLimit, MaxDepth)
	errDirectives = fmt.Errorf("%w: the limit is %d %%TAG directives", ErrLimit, maxDirectives)
	errDecoded    = fmt.Errorf("%w: the limit is %d MiB once decoded", ErrLimit, MaxDecoded>>20)
)

// TooLarge says whether a document is past a limit on size, which Envoy does not have. It has one on nesting.
func TooLarge(err error) bool { return errors.Is(err, ErrLimit) && !errors.Is(err, errDepth) }

// ReadFile reads a file of at most [MaxFileSize] bytes.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1)) // a pipe has no size to ask for
	if err != nil {
		return nil, err
	}
	if len(data) > MaxFileSize {
		return nil, Error{File: path, Err: errSize}
	}
	return data, nil
}

// Unmarshal replaces m with the contents of data. The filename gives the format and labels errors, which are of type
// [Errors]. An empty document is an error.
// After an error, m holds the fields that could be read.
func Unmarshal(filename string, data []byte, m proto.Message) error {
	_, err := Options{}.Unmarshal(filename, data, m)
	return err
}

// Options adjusts how a document is read.
type Options struct {
	AllowUnknown bool // list unknown fields in [Document.Unknown] rather than fail
}

// Unmarshal is the function [Unmarshal] with options. It also returns the document, which is never nil.
func (o Options) Unmarshal(filename string, data []byte, m proto.Message) (*Document, error) {
	proto.Reset(m)
	d := decoder{file: filename, allowUnknown: o.AllowUnknown}
	if read := d.protobufReader(); read != nil {
		if len(data) > MaxFileSize {
			d.fail(node{}, errSize)
		} else {
			read(data, m)
		}
		return &Document{Unknown: d.unknown}, d.err()
	}
	root, fault := parse(data)
	if fault != nil {
		fault.File = filename
		return new(Document), Errors{*fault}
	}
	d.message(root, m.ProtoReflect())
	return &Document{Unknown: d.unknown, root: root}, d.err()
}

// FromStruct replaces m with the contents of s, the value of a TypedStruct. Its [Errors] have no file or line.
func FromStruct(s *structpb.Struct, m proto.Message) error {
	proto.Reset(m)
	var d decoder
	d.message(structNode(s), m.ProtoReflect())
	return d.err()
}
