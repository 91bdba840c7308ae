package protoyaml

import (
	"strconv"
	"strings"
)

// Document is a file that has been read. It holds the whole syntax tree, so drop it once errors are reported.
type Document struct {
	Unknown Errors // the first 1,000 fields that [Options.AllowUnknown] let pass

	root node
}

// Line returns the line of a path such as "static_resources.clusters[2].name", or else of its nearest ancestor in the
// file. It is 0 if not even the first field is there, or d is nil. A map's key follows a dot or stands in brackets.
func (d *Document) Line(path string) int {
	line, _ := d.Find(path)
	return line
}

// Find is [Document.Line], and also returns the end of the path that the file lacks.
func (d *Document) Find(path string) (line int, missing string) {
	if d == nil {
		return 0, path
	}
	for n := d.root; path != ""; {
		at, next, rest, ok := n.descend(path)
		if !ok {
			break
		}
		n, line, path = next, int(at), strings.TrimPrefix(rest, ".")
	}
	return line, path
}

// descend takes the first step of a path, and returns its line, its value and the rest of the path.
func (n node) descend(path string) (line int32, next node, rest string, ok bool) {
	name, bracketed := strings.CutPrefix(path, "[")
	if bracketed {
		name, rest, _ = strings.Cut(name, "]")
		if text, err := strconv.Unquote(name); err == nil {
			name = text
		}
		if i, err := strconv.Atoi(name); err == nil && n.kind == list && i >= 0 && i < len(n.items) {
			return n.items[i].line, n.items[i], rest, true
		}
	} else if end := strings.IndexAny(path, ".["); end >= 0 {
		name, rest = path[:end], path[end:]
	}
	for key, value := range n.pairs {
		if key.text == name || !bracketed && key.text == camelCase(name) {
			return key.line, value, rest, true
		}
	}
	for key, value := range n.pairs { // a key with dots in it
		if after, found := strings.CutPrefix(path, key.text); found && key.text != "" && (after == "" || after[0] == '.') {
			return key.line, value, after, true
		}
	}
	if bracketed && name == "0" && n.kind != list { // one value in place of a list
		return n.line, n, rest, true
	}
	if typ, _ := n.get(typeKey); strings.HasSuffix(typ.text, ".TypedStruct") {
		value, _ := n.get("value")
		return value.descend(path)
	}
	return 0, node{}, "", false
}

func camelCase(name string) string {
	words := strings.Split(name, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
