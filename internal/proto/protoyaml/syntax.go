package protoyaml

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// lineAt returns the line of an offset, or 0 for a negative one.
func lineAt(data []byte, offset int) int {
	if offset < 0 {
		return 0
	}
	return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n"))
}

// syntaxError turns the YAML parser's error into one with a line and, for the usual slips, their cure.
func syntaxError(data []byte, err error) *Error {
	text, line, start := err.Error(), 0, 0
	if e, ok := errors.AsType[*yaml.LoadError](err); ok {
		text, line, start = e.Message, e.Mark.Line, e.ContextMark.Line
	}
	if strings.Contains(text, "exceeded max depth") {
		return &Error{Line: line, Err: errDepth}
	}
	if fault := jsonError(data); fault != nil {
		return fault
	}
	hint := ""
	switch {
	case text == "did not find expected key", text == "did not find expected '-' indicator":
		hint = " (check the indentation, and for a stray quote)"
	case strings.HasPrefix(text, "did not find expected ','"), text == "did not find expected node content":
		hint = fmt.Sprintf(" (check the commas and brackets from line %d on)", cmp.Or(start, line))
	case text == "could not find expected ':'", text == "found unexpected end of stream":
		line = cmp.Or(start, line) // where the key or the quoted text begins
	case text == "found character that cannot start any token":
		hint = ` (indent with spaces, not tabs, and put quotes around a text that starts with @ or %)`
	case strings.HasPrefix(text, "control characters are not allowed"):
		line = lineAt(data, bytes.IndexFunc(data, func(c rune) bool { return unicode.IsControl(c) && !strings.ContainsRune("\t\r\n\u0085", c) }))
		hint = " (a file of binary protobuf needs a name that ends in .pb)"
	}
	// It looks like a space, but joins two lines into one value.
	if at := lineAt(data, bytes.IndexRune(data, '\u00a0')); at > 0 && (at == line || at == line-1) {
		line, hint = at, " (this line has a non-breaking space)"
	}
	return &Error{Line: line, Err: errors.New("not valid YAML or JSON: " + text[:min(len(text), maxShown)] + hint)}
}

// jsonError describes the fault of a text that was meant as JSON, whose parser points at it exactly. Otherwise it
// returns nil.
func jsonError(data []byte) *Error {
	rest, braced := bytes.CutPrefix(bytes.TrimSpace(data), []byte("{"))
	if !braced || !bytes.HasPrefix(bytes.TrimSpace(rest), []byte(`"`)) {
		return nil
	}
	err, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage)))
	if !ok {
		return nil
	}
	return &Error{Line: lineAt(data, int(err.Offset)-1), Err: fmt.Errorf("not valid JSON: %w", err)}
}
