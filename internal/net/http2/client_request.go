package http2

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

// appendRequest translates a request's head, and notes what kind of request it is. It needs no lock.
func (s *clientStream) appendRequest(fields []hpack.HeaderField, scheme string) ([]hpack.HeaderField, error) {
	req := s.request
	if req.URL == nil {
		return nil, errors.New("the request has no URL")
	}
	method := cmp.Or(req.Method, http.MethodGet)
	authority, err := httpguts.PunycodeHostPort(cmp.Or(req.Host, req.URL.Host))
	switch {
	case err != nil || !httpio.ValidHost(authority):
		return nil, errors.New("the request names no valid host")
	case !httpio.ValidName(method):
		return nil, fmt.Errorf("invalid method %q", method)
	}
	if upgrade := req.Header["Upgrade"]; len(upgrade) > 0 && httpguts.HeaderValuesContainsToken(req.Header["Connection"], "upgrade") {
		if len(upgrade) > 1 || !validProtocol(upgrade[0]) {
			return nil, errors.New("an upgrade over HTTP/2 takes one protocol")
		}
		method, s.protocol, s.key = http.MethodConnect, upgrade[0], req.Header.Get(keyHeader)
	}
	s.toHead, s.connect = method == http.MethodHead, method == http.MethodConnect
	if s.connect && s.protocol == "" && !hasHostAndPort(authority) {
		return nil, fmt.Errorf("CONNECT over HTTP/2 needs a host and a port, not %q", authority)
	}

	fields = append(fields, hpack.HeaderField{Name: ":method", Value: method}, hpack.HeaderField{Name: ":authority", Value: authority})
	if !s.connect || s.protocol != "" {
		target := httpio.Target(req)
		if method == http.MethodOptions && target == "/" && req.URL.Path == "" && req.URL.Opaque == "" {
			target = "*"
		}
		if !httpio.ValidTarget(target) || !validPath(method, target) {
			return nil, errors.New("the request's path is invalid")
		}
		scheme = cmp.Or(req.URL.Scheme, scheme)
		if !validScheme(scheme) {
			return nil, fmt.Errorf("invalid scheme %q", scheme)
		}
		fields = append(fields, hpack.HeaderField{Name: ":scheme", Value: scheme}, hpack.HeaderField{Name: ":path", Value: target})
	}
	if s.protocol != "" {
		fields = append(fields, hpack.HeaderField{Name: ":protocol", Value: s.protocol})
	}

	switch hasBody := httpio.HasBody(req); {
	case s.connect && hasBody:
		return nil, fmt.Errorf("a tunnel over HTTP/2 whose request has a body: %w", errors.ErrUnsupported)
	case s.connect:
	case req.ContentLength > 0 && !hasBody:
		return nil, errBodyLength
	case req.ContentLength > 0, httpio.DeclaredEmpty(req), !hasBody && len(req.Header["Content-Length"]) > 0:
		fields = append(fields, hpack.HeaderField{Name: "content-length", Value: strconv.FormatInt(max(req.ContentLength, 0), 10)})
	}
	return appendFields(fields, req.Header, false)
}
