package protoyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/types/known/structpb"
)

var errEmpty = errors.New("the document is empty")

type kind uint8

const (
	null   kind = iota
	plain       // a YAML scalar without quotes, or true or false: the field decides its type
	quoted      // certainly a string
	number      // certainly a number
	list
	mapping
)

func (k kind) scalar() bool { return k == plain || k == quoted || k == number }

func (k kind) String() string {
	return [...]string{"nothing", "a single value", "a string", "a number", "a list", "a map"}[k]
}

// node is a value in YAML, JSON or a Struct. An alias shares the items of what it names.
type node struct {
	kind   kind
	merged bool // of a key: it came through "<<", so an earlier key overrides it
	line   int32
	text   string
	items  []node // a map's keys and values alternate
}

// pairs yields the keys and values of a map.
func (n node) pairs(yield func(key, value node) bool) {
	for i := 0; n.kind == mapping && i < len(n.items); i += 2 {
		if !yield(n.items[i], n.items[i+1]) {
			return
		}
	}
}

// get returns the value of a map's key.
func (n node) get(key string) (node, bool) {
	for k, v := range n.pairs {
		if k.text == key {
			return v, true
		}
	}
	return node{}, false
}

// parse reads one document. JSON has its own reader, because YAML parsers refuse some of it, such as surrogate pairs.
func parse(data []byte) (node, *Error) {
	if len(data) > MaxFileSize {
		return node{}, &Error{Err: errSize}
	}
	data = withoutBOM(data)
	legacy := !utf8.Valid(data) // no fault in a comment
	if legacy {
		data = bytes.ToValidUTF8(data, []byte(string(utf8.RuneError)))
	}
	read := parseYAML
	if json.Valid(data) {
		read = parseJSON
	}
	root, fault := read(data)
	switch {
	case fault != nil:
	case root.kind == null:
		fault = &Error{Err: errEmpty}
	case legacy:
		fault = root.undecoded()
	}
	return root, fault
}

// withoutBOM drops a byte-order mark, and converts the UTF-16 that one announces.
func withoutBOM(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot convert
	return text
}

// undecoded finds the first key or value that had bytes which are not UTF-8.
func (n node) undecoded() *Error {
	if strings.ContainsRune(n.text, utf8.RuneError) {
		return &Error{Line: int(n.line), Err: errors.New("the text is not UTF-8: save the file in that encoding")}
	}
	for _, item := range n.items {
		if fault := item.undecoded(); fault != nil {
			return fault
		}
	}
	return nil
}

func structNode(s *structpb.Struct) node {
	fields := s.GetFields()
	n := node{kind: mapping, items: make([]node, 0, 2*len(fields))}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		n.items = append(n.items, node{kind: quoted, text: key}, valueNode(fields[key]))
	}
	return n
}

func valueNode(v *structpb.Value) node {
	switch v := v.GetKind().(type) {
	case *structpb.Value_StringValue:
		return node{kind: quoted, text: v.StringValue}
	case *structpb.Value_BoolValue:
		return node{kind: plain, text: strconv.FormatBool(v.BoolValue)}
	case *structpb.Value_NumberValue:
		return node{kind: number, text: strconv.FormatFloat(v.NumberValue, 'f', -1, 64)}
	case *structpb.Value_StructValue:
		return structNode(v.StructValue)
	case *structpb.Value_ListValue:
		n := node{kind: list}
		for _, item := range v.ListValue.GetValues() {
			n.items = append(n.items, valueNode(item))
		}
		return n
	}
	return node{}
}
