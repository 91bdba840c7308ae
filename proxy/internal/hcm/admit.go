package hcm

import (
	"io"
	"net/http"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

var httpsInPlaintext = router.Refusal(http.StatusForbidden, "http1.https_url_on_plaintext_connection")

func badRequest(details string) *filter.Reply { return router.Refusal(http.StatusBadRequest, details) }

// admit checks a request that the codec has accepted, and returns the reply that it gets instead, or nil.
func (x *exchange) admit(r *httpio.ServerRequest) *filter.Reply {
	switch c := x.conn; {
	case !urlpath.Valid(r.RequestURI):
		return badRequest("invalid_path")
	case !c.http2 && r.Scheme == "https" && x.Peer.TLS == nil:
		return httpsInPlaintext
	case !c.m.protocol.checkUnderscores(r.Header):
		return badRequest(c.underscoreDetails())
	case r.Method == "QUERY" && r.Header["Content-Type"] == nil: // RFC 10008, section 2
		return badRequest("query_missing_content_type")
	}
	if r.Trailer != nil && x.conn.m.protocol.underscores != corev3.HttpProtocolOptions_ALLOW {
		if body, ok := r.Body.(httpio.Body); ok {
			r.Body = &checkedTrailers{body, r.Trailer, x.conn}
		}
	}
	if r.EndToEnd {
		return nil
	}
	return x.dropHopHeaders(r)
}

func (c *conn) underscoreDetails() string {
	if c.http2 {
		return "http2.unexpected_underscore"
	}
	return "http1.unexpected_underscore"
}

// checkedTrailers is a request's body that applies headers_with_underscores_action to the trailers before it ends.
type checkedTrailers struct {
	httpio.Body
	trailer http.Header
	conn    *conn
}

func (b *checkedTrailers) Read(p []byte) (int, error) {
	n, err := b.Body.Read(p)
	if err == io.EOF && !b.conn.m.protocol.checkUnderscores(b.trailer) { //nolint:errorlint // readers return io.EOF itself
		return 0, httpio.BadRequest(b.conn.underscoreDetails(), "a trailer's name has an underscore")
	}
	return n, err
}

// checkUnderscores applies headers_with_underscores_action, and reports whether the request may go on.
func (p *protocol) checkUnderscores(h http.Header) bool {
	if p.underscores == corev3.HttpProtocolOptions_ALLOW {
		return true
	}
	for name := range h {
		if !strings.Contains(name, "_") {
			continue
		}
		if p.underscores != corev3.HttpProtocolOptions_DROP_HEADER {
			return false
		}
		delete(h, name)
	}
	return true
}

// meetExpectation answers "Expect: 100-continue", unless that is left to the host.
func (x *exchange) meetExpectation(r *httpio.ServerRequest) {
	expect := r.Header["Expect"]
	if len(expect) == 0 || x.conn.m.protocol.proxyContinue || !httpguts.HeaderValuesContainsToken(expect, "100-continue") {
		return
	}
	delete(r.Header, "Expect")
	if r.ContentLength != 0 {
		_ = x.interim(http.StatusContinue, nil) // a failure has ended the context too
	}
}

// dropHopHeaders removes the headers that concern only the client's connection. An upgrade keeps its two.
func (x *exchange) dropHopHeaders(r *httpio.ServerRequest) *filter.Reply {
	h := r.Header
	if connection := h["Connection"]; len(connection) > 0 {
		// A client must not be able to strip what a trusted hop has said about it.
		for _, name := range [...]string{"x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-client-cert"} {
			if httpguts.HeaderValuesContainsToken(connection, name) {
				return badRequest("http1.connection_header_rejected")
			}
		}
		if httpguts.HeaderValuesContainsToken(connection, "upgrade") && r.ProtoAtLeast(1, 1) {
			x.upgrade = x.conn.m.protocol.wantedUpgrade(h["Upgrade"])
		}
	}
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	router.RemoveHopHeaders(h)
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
