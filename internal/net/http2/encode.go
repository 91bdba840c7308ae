package http2

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

// usualFields is how many fields are collected on the stack.
const usualFields = 24

// writeBlock encodes fields and queues them in one step, since the peer must decode blocks in the order of encoding.
func (c *conn) writeBlock(id uint32, fields []hpack.HeaderField, end bool) {
	block := c.encoder.encode(fields)
	n := min(len(block), maxFrameLen)
	_ = c.framer.WriteHeaders(h2.HeadersFrameParam{StreamID: id, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)})
	for rest := block[n:]; len(rest) > 0; rest = rest[n:] {
		n = min(len(rest), maxFrameLen)
		_ = c.framer.WriteContinuation(id, n == len(rest), rest[:n])
	}
}

// appendFields adds the fields of a head or of trailers that HTTP/2 allows, other than Host and Content-Length. It leaves
// out those that are invalid, and the error names one of them. It needs no lock.
func appendFields(fields []hpack.HeaderField, h http.Header, trailer bool) (_ []hpack.HeaderField, err error) {
	var order httpio.Order
	order.Read(h)
	for i := range order.Len() {
		entry := order.At(i)
		key, values := entry.Name, entry.Values
		name, valid := httpio.LowerName(key)
		if !valid {
			if !strings.HasPrefix(key, ":") {
				err = fmt.Errorf("invalid header name %q", key)
			}
			continue
		}
		switch name { // by the name as it is sent, since a key need not be canonical
		case "host", "content-length", "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
			continue
		case "te":
			if !trailer && httpguts.HeaderValuesContainsToken(values, "trailers") {
				fields = append(fields, hpack.HeaderField{Name: name, Value: "trailers"})
			}
			continue
		}
		if trailer && !httpio.AllowedInTrailer(key) {
			continue
		}
		for _, value := range values {
			if !httpio.ValidValue(value) {
				err = fmt.Errorf("invalid value of header %q", key) // the value may be a secret
				continue
			}
			if hasOuterSpace(value) {
				value = strings.Trim(value, " \t")
			}
			fields = append(fields, hpack.HeaderField{Name: name, Value: value, Sensitive: neverIndexed(name, value)})
		}
	}
	return fields, err
}

// neverIndexed picks secrets, which the sizes of other clients' blocks could give away, and values that never repeat.
func neverIndexed(name, value string) bool {
	const guessable = 20
	switch name {
	case "authorization", "proxy-authorization", "x-request-id", "traceparent", "x-b3-traceid", "x-b3-spanid":
		return true
	case "cookie":
		return len(value) < guessable
	}
	return false
}

func statusField(status int) hpack.HeaderField {
	if status == http.StatusOK {
		return hpack.HeaderField{Name: ":status", Value: "200"}
	}
	return hpack.HeaderField{Name: ":status", Value: strconv.Itoa(status)}
}

// bodiless reports whether a final response has no content, whatever its Content-Length says.
func bodiless(toHead bool, status int) bool {
	return toHead || status == http.StatusNoContent || status == http.StatusNotModified
}
