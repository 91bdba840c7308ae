package router

import (
	"net/http"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
)

// RemoveHopHeaders removes the headers that concern only one connection, and those that Connection names.
func RemoveHopHeaders(h http.Header) {
	var connection []string
	for name, values := range h { // cheaper than to hash each of the names
		if name == "Connection" {
			connection = values
		}
		if name == "Te" || httpio.ConnectionSpecific(name) {
			delete(h, name)
		}
	}
	for _, list := range connection {
		if list == "keep-alive" { // the commonest
			continue
		}
		for name := range strings.SplitSeq(list, ",") {
			h.Del(strings.TrimSpace(name))
		}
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
