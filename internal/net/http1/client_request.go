package http1

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/hearth/hearth/internal/net/httpio"
)

// requestLength returns how the request's body is framed.
func requestLength(req *http.Request) (int64, error) {
	switch {
	case !httpio.HasBody(req) && req.ContentLength > 0:
		return 0, errors.New("the request has a length and no body")
	case !httpio.HasBody(req):
		return 0, nil
	case req.Method == http.MethodConnect:
		return 0, errors.New("a CONNECT request has a body")
	case req.ContentLength > 0, httpio.DeclaredEmpty(req):
		return req.ContentLength, nil
	}
	return chunked, nil
}

// writeHead puts the request's head into the buffer.
func (s *clientStream) writeHead(req *http.Request, length int64) error {
	w := &s.conn.out
	var order httpio.Order
	order.Read(req.Header)
	w.beginHead(&order)
	if err := s.writeRequestLine(req); err != nil {
		return err
	}
	// RFC 9110 asks for a length where a method defines a meaning for a body.
	needsLength := length > 0 || length == 0 && (req.Method == http.MethodPost || req.Method == http.MethodPut || req.Method == http.MethodPatch)
	for i := range order.Len() {
		e := order.At(i)
		if w.ordinary(e) {
			continue
		}
		name, ok := httpio.CanonicalName(e.Name)
		switch {
		case !ok && isNote(e.Name), name == "Host", name == "Transfer-Encoding":
			continue
		case !ok:
			return fmt.Errorf("invalid header name %q", e.Name)
		case name == "Content-Length":
			if length >= 0 && e.Name == name && !s.isConnect {
				w.lengthField(length)
				needsLength = false
			}
			continue
		case name == "Connection":
			s.last = s.last || hasTokenIn(e.Values, "close")
		case name == "Upgrade":
			s.upgrades = true
		case name == "Expect":
			s.expects = length != 0 && hasTokenIn(e.Values, "100-continue")
		}
		if !w.fields(e) {
			return fmt.Errorf("invalid value of header %q", e.Name) // the value may be a secret
		}
	}
	if needsLength {
		w.lengthField(length)
	} else if length == chunked {
		w.field("Transfer-Encoding", "chunked")
	}
	if req.Close && !s.last {
		s.last = true
		w.field("Connection", "close")
	}
	w.endHead()
	return nil
}

// writeRequestLine writes Host too.
func (s *clientStream) writeRequestLine(req *http.Request) error {
	if req.URL == nil {
		return errors.New("the request has no URL")
	}
	w := &s.conn.out
	method, host := cmp.Or(req.Method, http.MethodGet), cmp.Or(req.Host, req.URL.Host)
	s.isHead, s.isConnect = method == http.MethodHead, method == http.MethodConnect
	target := host
	if !s.isConnect {
		target = httpio.Target(req)
	}
	switch {
	case !httpio.ValidName(method):
		return fmt.Errorf("invalid method %q", method)
	case !httpio.ValidHost(host):
		return fmt.Errorf("invalid host %q", host)
	case !httpio.ValidTarget(target):
		return errors.New("the request's target has a space or a control character")
	}
	w.data = append(append(w.data, method...), ' ')
	if w.opts.SendAbsoluteURL && target[0] == '/' {
		if req.URL.Scheme == "https" {
			w.text("https://")
		} else {
			w.text("http://")
		}
		w.text(host)
	}
	w.text(target)
	w.text(" HTTP/1.1\r\n")
	w.field("Host", host)
	return nil
}
