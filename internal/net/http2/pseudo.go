package http2

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
)

// validPath judges the form of a :path that is not empty.
func validPath(method, path string) bool {
	return path[0] == '/' || path == "*" && method == http.MethodOptions
}

func hasHostAndPort(authority string) bool {
	u := url.URL{Host: authority}
	return u.Hostname() != "" && u.Port() != ""
}

// normalAuthority is for comparisons (RFC 3986, section 6.2.3). Its result is never sent.
func normalAuthority(scheme, authority string) string {
	switch {
	case strings.HasSuffix(authority, ":"):
		authority = strings.TrimSuffix(authority, ":")
	case scheme == "http":
		authority = strings.TrimSuffix(authority, ":80")
	case scheme == "https":
		authority = strings.TrimSuffix(authority, ":443")
	}
	if decoded, err := url.PathUnescape(authority); err == nil {
		authority = decoded
	}
	return strings.ToLower(authority)
}

func validProtocol(protocol string) bool {
	name, version, versioned := strings.Cut(protocol, "/")
	return httpio.ValidName(name) && (!versioned || httpio.ValidName(version))
}

func validScheme(scheme string) bool {
	for i, c := range []byte(scheme) {
		letter := 'a' <= c|0x20 && c|0x20 <= 'z'
		if !letter && (i == 0 || strings.IndexByte("0123456789+-.", c) < 0) {
			return false
		}
	}
	return scheme != ""
}
