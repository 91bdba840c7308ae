package match

import (
	"net/http"
	"strings"
)

// Head is the head of a request as matchers see it, or with Header alone, that of a response.
type Head struct {
	Method, Scheme, Host string
	Path                 string // as on the wire, with the query; empty for CONNECT
	Header               http.Header
}

// Name is the name of a header or pseudo-header, in the form in which a [Head] looks it up.
type Name string

// NewName prepares a name from configuration.
func NewName(name string) Name {
	name = Lower(name)
	switch {
	case name == "host":
		return ":authority"
	case strings.HasPrefix(name, ":"):
		return Name(name)
	}
	return Name(http.CanonicalHeaderKey(name))
}

// pseudo returns the value of a pseudo-header that stands outside Header, and whether the name is one.
func (h *Head) pseudo(name Name) (string, bool) {
	switch name {
	case ":method":
		return h.Method, true
	case ":scheme":
		return h.Scheme, true
	case ":authority":
		return h.Host, true
	case ":path":
		return h.Path, true
	}
	return "", false
}

// Get returns a header's values, joined with commas, and whether it is present.
func (h *Head) Get(name Name) (string, bool) {
	if value, ok := h.pseudo(name); ok {
		return value, value != ""
	}
	values := h.Header[string(name)]
	return strings.Join(values, ","), len(values) > 0
}

// First returns a header's first value, or "".
func (h *Head) First(name Name) string {
	if values := h.Header[string(name)]; len(values) > 0 {
		return values[0]
	}
	value, _ := h.pseudo(name)
	return value
}

// Query returns the first value of a query parameter, not percent-decoded.
func (h *Head) Query(name string) (string, bool) {
	_, query, _ := strings.Cut(h.Path, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Cookie returns the first value of a cookie, without its quotes. Unlike net/http, it drops no unusual value.
func (h *Head) Cookie(name string) (string, bool) {
	for _, line := range h.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if key, value, ok := strings.Cut(strings.TrimLeft(pair, " "), "="); ok && key == name {
				if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
					value = value[1 : len(value)-1]
				}
				return value, true
			}
		}
	}
	return "", false
}

// IsGRPC reports whether the content type is gRPC's. gRPC-Web is not.
func (h *Head) IsGRPC() bool {
	rest, ok := strings.CutPrefix(h.First("Content-Type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+')
}
