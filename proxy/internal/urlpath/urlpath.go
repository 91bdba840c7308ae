// Package urlpath normalises request paths as Envoy does.
package urlpath

import (
	"bytes"
	"strconv"
	"strings"
)

// Split cuts a request target before its question mark, which stays with the query.
func Split(target string) (path, query string) {
	if i := strings.IndexByte(target, '?'); i >= 0 {
		return target[:i], target[i:]
	}
	return target, ""
}

// Valid reports whether a target has no space or control character.
func Valid(target string) bool {
	for _, c := range []byte(target) {
		if breaksTarget(c) && c != '#' {
			return false
		}
	}
	return true
}

func breaksTarget(c byte) bool { return c <= ' ' || c == 0x7f || c == '#' }

func unreserved(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '.' || c == '_' || c == '~'
}

func needsEscape(c byte) bool {
	switch c {
	case '"', '<', '>', '`', '{', '}', '^', '|':
		return true
	}
	return c >= 0x80 || breaksTarget(c)
}

func appendEscape(b []byte, c byte) []byte {
	const hex = "0123456789ABCDEF"
	return append(b, '%', hex[c>>4], hex[c&15])
}

func escapeIf(s string, must func(byte) bool) string {
	b := make([]byte, 0, len(s)+8)
	for _, c := range []byte(s) {
		if must(c) {
			b = appendEscape(b, c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}

// Normalize applies RFC 3986 to a path that starts with a slash: it decodes unreserved characters, escapes those that
// may not appear, and resolves dot segments. A backslash counts as a slash. It refuses a broken escape and NUL.
func Normalize(path string) (string, bool) {
	if isNormal(path) {
		return path, true
	}
	out := make([]byte, 0, len(path)+8)
	for i := 0; i < len(path); i++ {
		switch c := path[i]; {
		case c == '/' || c == '\\':
			out = dropDots(out)
			if len(out) == 0 || out[len(out)-1] != '/' || path[i-1] == '/' || path[i-1] == '\\' {
				out = append(out, '/')
			}
		case c == '%':
			n, err := strconv.ParseUint(path[i+1:min(i+3, len(path))], 16, 8)
			if err != nil || n == 0 || i+3 > len(path) {
				return "", false
			}
			if unreserved(byte(n)) {
				out = append(out, byte(n))
			} else {
				out = append(out, path[i:i+3]...)
			}
			i += 2
		case c == 0:
			return "", false
		case needsEscape(c):
			out = appendEscape(out, c)
		default:
			out = append(out, c)
		}
	}
	return string(dropDots(out)), true
}

func isNormal(path string) bool {
	for _, c := range []byte(path) {
		if c == '%' || c == '\\' || needsEscape(c) {
			return false
		}
	}
	return !strings.Contains(path, "/.")
}

// dropDots resolves the last segment if it is "." or "..". The result then ends with a slash. Parameters do not hide such
// a segment, since some servers strip them.
func dropDots(path []byte) []byte {
	start := bytes.LastIndexByte(path, '/') + 1
	segment, _, _ := bytes.Cut(path[start:], []byte(";"))
	switch string(segment) {
	case ".":
		return path[:start]
	case "..":
		return path[:max(bytes.LastIndexByte(path[:start-1], '/'), 0)+1]
	}
	return path
}

// MergeSlashes replaces each run of slashes with one.
func MergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

var slashes = strings.NewReplacer("%2f", "/", "%2F", "/", "%5c", `\`, "%5C", `\`)

// UnescapeSlashes decodes slashes and backslashes, and nothing else.
func UnescapeSlashes(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	return slashes.Replace(path)
}

// WithoutParameters removes the ";parameters" of each segment.
func WithoutParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return strings.Join(segments, "/")
}

// WithParameters returns the length of the start of a path that has the length n without its parameters.
func WithParameters(path string, n int) int {
	inParameters := false
	for i, c := range []byte(path) {
		if n == 0 {
			return i
		}
		inParameters = c == ';' || inParameters && c != '/'
		if !inParameters {
			n--
		}
	}
	return len(path) + n
}

// Sendable escapes what would break a request line, and adds a missing first slash.
func Sendable(target string) string {
	if !Valid(target) || strings.Contains(target, "#") {
		target = escapeIf(target, breaksTarget)
	}
	if !strings.HasPrefix(target, "/") {
		return "/" + target
	}
	return target
}
