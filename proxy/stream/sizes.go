package stream

import (
	"net/http"
	"strings"
)

// RequestHeadSize counts the bytes of the names and values of a request's headers and pseudo-headers, as Envoy does.
func (i *Info) RequestHeadSize() int64 {
	if i.Request == nil {
		return 0
	}
	h := i.Head()
	return headerBytes(h.Header) + int64(len(":method:scheme:authority:path")+len(h.Method)+len(h.Scheme)+len(h.Host)+len(h.Path))
}

// ResponseHeadSize is [Info.RequestHeadSize] for the response.
func (i *Info) ResponseHeadSize() int64 {
	if i.Response == nil {
		return 0
	}
	return headerBytes(i.Response) + int64(len(":status200"))
}

// TrailerSize is [Info.RequestHeadSize] for the response's trailers.
func (i *Info) TrailerSize() int64 { return headerBytes(i.Trailer) }

func headerBytes(h http.Header) (n int64) {
	for name, values := range h {
		if strings.HasPrefix(name, ":") { // a codec's note, such as the spelling of names
			continue
		}
		for _, value := range values {
			n += int64(len(name) + len(value))
		}
	}
	return n
}
