package httpio

import (
	"net/http"
	"net/url"
	"strings"
)

// Target returns the path and query to send for a request.
//
// A URL cannot hold every target: net/url refuses "/100%" and rewrites "/a|b". So RequestURI is sent as it is, as long
// as it says what the URL says. If it is empty, or somebody has changed the URL since, the URL decides.
func Target(req *http.Request) string {
	u := req.URL
	path, query, _ := cutQuery(req.RequestURI)
	if strings.HasPrefix(path, "/") && u.Opaque == "" && query == u.RawQuery &&
		(u.RawPath == "" || u.RawPath == path) && unescapePath(path) == u.Path {
		return req.RequestURI
	}
	return u.RequestURI()
}

// SetTarget makes target, a path with any query, the one that [Target] returns. It changes what req.URL points to.
func SetTarget(req *http.Request, target string) {
	u := req.URL
	path, query, hasQuery := cutQuery(target)
	req.RequestURI = target
	u.Opaque, u.Path, u.RawPath = "", unescapePath(path), ""
	u.RawQuery, u.ForceQuery = query, hasQuery && query == ""
	if u.Path != path {
		u.RawPath = path
	}
}

func cutQuery(target string) (path, query string, found bool) {
	if i := strings.IndexByte(target, '?'); i >= 0 {
		return target[:i], target[i+1:], true
	}
	return target, "", false
}

// unescapePath decodes the valid escapes of a path, and leaves any other percent sign.
func unescapePath(path string) string {
	if strings.IndexByte(path, '%') < 0 {
		return path
	}
	decoded := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		if path[i] == '%' && i+3 <= len(path) {
			if b, err := url.PathUnescape(path[i : i+3]); err == nil {
				decoded = append(decoded, b...)
				i += 2
				continue
			}
		}
		decoded = append(decoded, path[i])
	}
	return string(decoded)
}
