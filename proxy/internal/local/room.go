package local

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/router"
)

// room is the memory of a call. One that has gone well leaves it to a later one.
type room struct {
	exchange router.Exchange
	request  http.Request
	header   http.Header
}

// maxHeaders is the most keys of a header that serves again. A large map is slow to range over, however few it has.
const maxHeaders = 28

var rooms = sync.Pool{New: func() any { return new(room) }}

// release follows [router.Exchange.Recycle].
func (m *room) release() {
	h := m.header
	*m = room{}
	if len(h) <= maxHeaders {
		clear(h)
		m.header = h
	}
	rooms.Put(m)
}

// serverForm makes the room's request a copy of a client's, as a codec would have read it.
func (m *room) serverForm(req *http.Request) {
	if m.header == nil {
		m.header = make(http.Header, len(req.Header)+4)
	}
	r := &m.request
	*r = http.Request{
		Method: cmp.Or(req.Method, http.MethodGet), RequestURI: req.URL.RequestURI(), Host: cmp.Or(req.Host, req.URL.Host),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: m.header, Body: req.Body, Trailer: req.Trailer,
	}
	if req.ProtoMajor == 2 {
		r.Proto, r.ProtoMajor, r.ProtoMinor = "HTTP/2.0", 2, 0
	}
	h := r.Header
	for name, values := range req.Header {
		name = http.CanonicalHeaderKey(name)
		if earlier := h[name]; earlier != nil {
			values = slices.Concat(earlier, values)
		}
		h[name] = slices.Clip(values)
	}
	if len(h) > 0 {
		removeFraming(h)
	}
	for name := range req.Trailer {
		h.Add("Trailer", name)
	}
	switch {
	case !httpio.HasBody(req):
		if r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
			h["Content-Length"] = []string{"0"}
		}
	case req.ContentLength > 0, httpio.DeclaredEmpty(req):
		r.ContentLength, h["Content-Length"] = req.ContentLength, []string{strconv.FormatInt(req.ContentLength, 10)}
	default:
		r.ContentLength = -1
	}
}

func removeFraming(h http.Header) {
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	router.RemoveHopHeaders(h)
	if trailers {
		h["Te"] = []string{"trailers"}
	}
	for _, name := range [...]string{"Host", "Content-Length", "Trailer"} { // the request's fields say those
		delete(h, name)
	}
}
