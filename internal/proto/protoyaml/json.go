package protoyaml

import (
	"encoding/json"
	"strings"
)

// jsonReader builds the tree of a text that is known to be valid JSON. Unlike encoding/json, it keeps lines and
// duplicate keys.
type jsonReader struct {
	rest   string
	line   int32
	values int
	err    error
}

func parseJSON(data []byte) (node, *Error) {
	r := jsonReader{rest: string(data), line: 1}
	r.skip()
	root := r.value(0)
	if r.err != nil {
		return node{}, &Error{Line: int(r.line), Err: r.err}
	}
	return root, nil
}

// skip moves to the next value or closing bracket.
func (r *jsonReader) skip() {
	rest := strings.TrimLeft(r.rest, " \t\r\n,:")
	r.line += int32(strings.Count(r.rest[:len(r.rest)-len(rest)], "\n"))
	r.rest = rest
}

func (r *jsonReader) take(size int) (text string) {
	text, r.rest = r.rest[:size], r.rest[size:]
	return text
}

func (r *jsonReader) value(depth int) node {
	n := node{line: r.line}
	r.values++
	if r.values > MaxValues {
		r.err = errValues
		return n
	}
	switch r.rest[0] {
	case '{':
		n.kind, n.items = mapping, r.items(depth+1)
	case '[':
		n.kind, n.items = list, r.items(depth+1)
	case '"':
		n.kind, n.text = quoted, r.text()
	case 'n':
		r.take(len("null"))
	case 't':
		n.kind, n.text = plain, r.take(len("true"))
	case 'f':
		n.kind, n.text = plain, r.take(len("false"))
	default:
		n.kind, n.text = number, r.take(len(r.rest)-len(strings.TrimLeft(r.rest, "+-.0123456789eE")))
	}
	return n
}

func (r *jsonReader) items(depth int) (items []node) {
	if depth > MaxDepth {
		r.err = errDepth
		return nil
	}
	r.take(1)
	for r.skip(); r.rest[0] != '}' && r.rest[0] != ']'; r.skip() {
		items = append(items, r.value(depth))
		if r.err != nil {
			return nil
		}
	}
	r.take(1)
	return items
}

// text returns a copy, so that a name which outlives the document does not keep the whole file in memory.
func (r *jsonReader) text() string {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	literal := r.take(end + 1)
	if !escaped {
		return strings.Clone(literal[1:end])
	}
	var text string
	r.err = json.Unmarshal([]byte(literal), &text)
	return text
}
