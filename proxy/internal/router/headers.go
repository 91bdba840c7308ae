package router

import (
	"net/http"
	"strings"
)

// RemoveHopHeaders removes the headers that concern only one connection, and those that Connection names.
func RemoveHopHeaders(h http.Header) {
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name := strings.TrimSpace(name); !strings.EqualFold(name, "keep-alive") { // spares the commonest an allocation
				h.Del(name)
			}
		}
	}
	for _, name := range [...]string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade"} {
		delete(h, name)
	}
}

// set sets a header, by its canonical name, mostly without allocating.
func (x *Exchange) set(h http.Header, name, value string) {
	if len(h) == 8 { // a small map that is full would grow, even to replace a key
		delete(h, name)
	}
	if x.used == len(x.values) {
		h[name] = []string{value}
		return
	}
	x.values[x.used] = value
	x.used++
	h[name] = x.values[x.used-1 : x.used : x.used]
}

// extend adds an element to a header's list.
func (x *Exchange) extend(h http.Header, name, separator, element string) {
	if list := strings.Join(h[name], ","); list != "" {
		element = list + separator + element
	}
	x.set(h, name, element)
}

// remove removes headers of the request.
func (x *Exchange) remove(names []string) {
	for _, name := range names {
		delete(x.Request.Header, name)
	}
}

// first returns the first value of a header of the request, or "".
func (x *Exchange) first(name string) string {
	if values := x.Request.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
