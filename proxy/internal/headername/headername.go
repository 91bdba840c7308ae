// Package headername says which headers configuration, services and tokens may change.
package headername

import (
	"net/http"
	"strings"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

// Editable returns the canonical form of a name that configuration gives. It rejects the host, a pseudo-header and what is no name.
func Editable(name string, r config.Report) string {
	if !httpio.ValidName(name) || strings.EqualFold(name, "host") {
		r.Invalid("", "%q is not a header that may be edited", name)
	}
	return http.CanonicalHeaderKey(name)
}

// Travels reports whether a key of an http.Header can be copied to another message: it is no codec's note, and says
// nothing of one message's framing or connection.
func Travels(canonical string) bool {
	return !strings.HasPrefix(canonical, ":") && canonical != "Content-Length" && !httpio.ConnectionSpecific(canonical)
}

// Settable returns the canonical form of a name, and reports whether a service or a token may set that header.
func Settable(name string) (canonical string, ok bool) {
	canonical, ok = httpio.CanonicalName(name)
	return canonical, ok && canonical != "Host" && Travels(canonical)
}
