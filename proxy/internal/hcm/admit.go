package hcm

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

var (
	oldProtocol      = &filter.Reply{Status: http.StatusUpgradeRequired, Body: "Upgrade Required", Details: "low_version"}
	headersTooLarge  = router.Refusal(http.StatusRequestHeaderFieldsTooLarge, "headers_too_large")
	httpsInPlaintext = router.Refusal(http.StatusForbidden, "http1.https_url_on_plaintext_connection")
)

func badRequest(details string) *filter.Reply { return router.Refusal(http.StatusBadRequest, details) }

// admit checks a request, and returns the reply that it gets if it is malformed.
func (x *exchange) admit(r *http.Request) *filter.Reply {
	for _, step := range [...]func(*exchange, *http.Request) *filter.Reply{
		(*exchange).checkFraming, (*exchange).checkHeaders, (*exchange).checkTarget, (*exchange).dropHopHeaders,
	} {
		if refusal := step(x, r); refusal != nil {
			x.last = true
			return refusal
		}
	}
	return nil
}

func (x *exchange) checkFraming(r *http.Request) *filter.Reply {
	p := &x.m.protocol
	switch {
	case !x.http1:
		// net/http takes a length that it cannot parse for 0, and the first of several.
		if lengths := r.Header["Content-Length"]; len(lengths) > 0 {
			if n, err := strconv.ParseUint(lengths[0], 10, 63); err != nil || int64(n) != r.ContentLength || len(lengths) > 1 {
				return badRequest("http2.invalid_content_length")
			}
		}
	case r.ProtoMajor != 1:
		return badRequest("http1.codec_error")
	case r.ProtoMinor == 0:
		if !p.http10 {
			return oldProtocol
		}
		if r.ContentLength == 0 && x.conn.framing.encoded.Load() { // it would go upstream without its body
			return badRequest("http1.invalid_transfer_encoding")
		}
		x.last = true // net/http ignores Transfer-Encoding here, so a body might pass for the next request
		r.Host = cmp.Or(r.Host, p.http10Host)
	case len(r.TransferEncoding) > 0 && x.conn.framing.ambiguous.Load():
		return badRequest("http1.content_length_and_chunked_not_allowed")
	}
	if r.Method == http.MethodConnect {
		x.last = true // the client may have sent the tunnel's first bytes
	}
	return nil
}

func (x *exchange) checkHeaders(r *http.Request) *filter.Reply {
	p := &x.m.protocol
	count, size := 0, len(r.RequestURI)+len(r.Host)
	for name, values := range r.Header {
		count += len(values)
		for _, value := range values {
			size += len(name) + len(value)
		}
		if p.underscores != corev3.HttpProtocolOptions_ALLOW && strings.Contains(name, "_") {
			if p.underscores != corev3.HttpProtocolOptions_DROP_HEADER {
				return badRequest("unexpected_underscore")
			}
			delete(r.Header, name)
		}
	}
	if count > p.maxHeaders || size > p.maxHeaderBytes {
		return headersTooLarge
	}
	return nil
}

// checkTarget refuses what HTTP/2 lets through but would break an HTTP/1 request line, and reduces an absolute URL.
func (x *exchange) checkTarget(r *http.Request) *filter.Reply {
	switch {
	case r.Host == "" || !httpguts.ValidHostHeader(r.Host):
		return badRequest("invalid_authority")
	case !httpguts.ValidHeaderFieldName(r.Method):
		return badRequest("invalid_method")
	case r.RequestURI == "" || !urlpath.Valid(r.RequestURI):
		return badRequest("invalid_path")
	case r.RequestURI[0] == '/' || r.RequestURI == "*" || r.Method == http.MethodConnect:
		return nil
	case !x.http1 || !x.m.protocol.absoluteURL || x.given.Host == "" || x.given.User != nil || x.given.Scheme != "http" && x.given.Scheme != "https":
		return badRequest("http1.invalid_url")
	case x.given.Scheme == "https" && x.Peer.TLS == nil:
		return httpsInPlaintext
	}
	_, rest, _ := strings.Cut(r.RequestURI, "://")
	r.RequestURI = "/"
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		r.RequestURI += strings.TrimPrefix(rest[i:], "/")
	}
	return nil
}

// dropHopHeaders removes the headers that concern only the client's connection. An upgrade keeps its two.
func (x *exchange) dropHopHeaders(r *http.Request) *filter.Reply {
	h := r.Header
	if connection := h["Connection"]; len(connection) > 0 {
		// A client must not be able to strip what a trusted hop has said about it.
		for _, name := range [...]string{"x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-client-cert"} {
			if httpguts.HeaderValuesContainsToken(connection, name) {
				return badRequest("http1.connection_header_rejected")
			}
		}
		if httpguts.HeaderValuesContainsToken(connection, "upgrade") && r.ProtoAtLeast(1, 1) {
			x.upgrade = x.m.protocol.wantedUpgrade(h["Upgrade"])
		}
	}
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	router.RemoveHopHeaders(h)
	delete(h, "Expect") // net/http answers it when the body is first read
	if trailers {
		h.Set("Te", "trailers")
	}
	if x.upgrade != "" {
		if r.ContentLength != 0 {
			return badRequest("http1.upgrade_with_body")
		}
		x.last = true // if it is refused, the client may have sent the new protocol's first bytes
		h.Set("Connection", "Upgrade")
		h.Set("Upgrade", x.upgrade)
	}
	return nil
}

// wantedUpgrade leaves out h2c, whose tunnel would carry requests past the route table, and what is to be ignored.
func (p *protocol) wantedUpgrade(offers []string) string {
	var wanted []string
	for offer := range strings.SplitSeq(strings.Join(offers, ","), ",") {
		offer = strings.TrimSpace(offer)
		if offer != "" && !strings.EqualFold(offer, "h2c") && !slices.ContainsFunc(p.ignoredUpgrades, func(ignored match.String) bool { return ignored.Match(offer) }) {
			wanted = append(wanted, offer)
		}
	}
	return strings.Join(wanted, ",")
}
