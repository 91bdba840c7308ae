package admin

import (
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	maxFormSize  = 64 << 10
	maxRegexSize = 4096 // of a pattern in a query
)

// parameters returns the query, or as in Envoy the form of a request that has none.
func parameters(w http.ResponseWriter, r *http.Request) (string, error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); r.URL.RawQuery != "" || r.Body == nil || kind != "application/x-www-form-urlencoded" {
		return r.URL.RawQuery, nil
	}
	form, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxFormSize))
	return string(form), err
}

// query reads parameters as Envoy does. Tools send regular expressions unescaped, so "+" and ";" stand for themselves,
// and so does a "%" that starts no escape.
func query(raw string) url.Values {
	unescape := func(s string) string {
		if plain, err := url.PathUnescape(s); err == nil {
			return plain
		}
		return s
	}
	q := url.Values{}
	for pair := range strings.SplitSeq(raw, "&") {
		if key, value, _ := strings.Cut(pair, "="); key != "" {
			q.Add(unescape(key), unescape(value))
		}
	}
	return q
}

// pattern compiles a parameter, which is nil if absent. For a bad one it answers the request, and returns false.
func pattern(w http.ResponseWriter, q url.Values, key string) (*regexp.Regexp, bool) {
	text := q.Get(key)
	if text == "" {
		return nil, true
	}
	if len(text) > maxRegexSize {
		badRequest(w, "%s: longer than %d bytes", key, maxRegexSize)
		return nil, false
	}
	re, err := regexp.Compile(text)
	if err != nil {
		badRequest(w, "%s: %v", key, err)
	}
	return re, err == nil
}

// format reads the format parameter, whose default is "text". For a bad one it answers the request, and returns "".
func format(w http.ResponseWriter, q url.Values, others ...string) string {
	switch f := q.Get("format"); {
	case f == "" || f == "text":
		return "text"
	case slices.Contains(others, f):
		return f
	default:
		badRequest(w, "format: %q is not one of text, %s", f, strings.Join(others, ", "))
		return ""
	}
}
