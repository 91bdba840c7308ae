package protoyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// lineAt returns the line of an offset, or 0 for a negative one.
func lineAt(data []byte, offset int) int {
	if offset < 0 {
		return 0
	}
	return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n"))
}

// syntaxError turns the YAML parser's text into an error with the right line and, for the usual slips, their cure.
func syntaxError(data []byte, err error) *Error {
	text, line := strings.TrimPrefix(err.Error(), "yaml: "), 0
	if rest, ok := strings.CutPrefix(text, "line "); ok {
		var digits string
		digits, text, _ = strings.Cut(rest, ": ")
		line, _ = strconv.Atoi(digits)
	}
	if strings.HasPrefix(text, "exceeded max depth") {
		return &Error{Line: line, Err: errDepth}
	}
	if fault := jsonError(data); fault != nil {
		return fault
	}
	hint := ""
	switch {
	case text == "did not find expected key", text == "did not find expected '-' indicator":
		// For these the parser counts lines from 0, and names the start of the enclosing block.
		line, hint = line+1, " (check the indentation from this line on)"
	case strings.HasPrefix(text, "did not find expected ','"), text == "did not find expected node content":
		line, hint = line+1, " (check the commas and brackets from this line on)"
	case text == "found character that cannot start any token":
		line, hint = max(line, 1), ` (indent with spaces, not tabs, and put quotes around "@type")`
	case strings.HasPrefix(text, "unknown anchor '"):
		line = lineAt(data, bytes.Index(data, []byte("*"+strings.Split(text, "'")[1])))
	case text == "control characters are not allowed":
		line = lineAt(data, bytes.IndexFunc(data, func(c rune) bool { return unicode.IsControl(c) && !strings.ContainsRune("\t\r\n\u0085", c) }))
	default:
		line = max(line, 1) // the parser leaves out the first line's number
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
