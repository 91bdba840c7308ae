package hcm

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// targetRules say how a request's host and path are normalised.
type targetRules struct {
	normalize, mergeSlashes              bool
	escapedSlashes                       hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction
	stripAnyPort, stripOwnPort, stripDot bool
}

func newTargetRules(r lds.Report, cfg *hcmv3.HttpConnectionManager) targetRules {
	t := targetRules{
		normalize: cfg.GetNormalizePath().GetValue(), mergeSlashes: cfg.GetMergeSlashes(),
		escapedSlashes: cfg.GetPathWithEscapedSlashesAction(),
		stripAnyPort:   cfg.GetStripAnyHostPort(), stripOwnPort: cfg.GetStripMatchingHostPort(), stripDot: cfg.GetStripTrailingHostDot(),
	}
	if _, known := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_name[int32(t.escapedSlashes)]; !known {
		r.Unsupported("path_with_escaped_slashes_action", "action "+t.escapedSlashes.String())
	}
	return t
}

// admit checks a request and brings it into the form in which it is matched, or returns the reply that it gets instead.
func (x *exchange) admit(r *http.Request) *localReply {
	for _, step := range [...]func(*exchange, *http.Request) *localReply{
		(*exchange).checkFraming, (*exchange).checkHeaders, (*exchange).checkTarget, (*exchange).dropHopHeaders, (*exchange).normalize,
	} {
		if refusal := step(x, r); refusal != nil {
			x.last = true
			return refusal
		}
	}
	return nil
}

func (x *exchange) checkFraming(r *http.Request) *localReply {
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
		x.info.Request.Host = cmp.Or(r.Host, p.http10Host)
	case len(r.TransferEncoding) > 0 && x.conn.framing.ambiguous.Load():
		return badRequest("http1.content_length_and_chunked_not_allowed")
	}
	if r.Method == http.MethodConnect {
		x.last = true // the client may have sent the tunnel's first bytes
	}
	return nil
}

func (x *exchange) checkHeaders(r *http.Request) *localReply {
	p := &x.m.protocol
	count, size := 0, len(r.RequestURI)+len(r.Host)
	for name, values := range r.Header {
		count += len(values)
		for _, value := range values {
			size += len(name) + len(value)
		}
		x.control = x.control || strings.HasPrefix(name, "X-Envoy-")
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
func (x *exchange) checkTarget(r *http.Request) *localReply {
	head := &x.info.Request
	switch {
	case head.Host == "" || !httpguts.ValidHostHeader(head.Host):
		return badRequest("invalid_authority")
	case !httpguts.ValidHeaderFieldName(r.Method):
		return badRequest("invalid_method")
	case head.Path == "" || !urlpath.Valid(head.Path):
		return badRequest("invalid_path")
	case head.Path[0] == '/' || head.Path == "*" || r.Method == http.MethodConnect:
		return nil
	case !x.http1 || !x.m.protocol.absoluteURL || r.URL.Host == "" || r.URL.User != nil || r.URL.Scheme != "http" && r.URL.Scheme != "https":
		return badRequest("http1.invalid_url")
	case r.URL.Scheme == "https" && x.conn.peer.TLS == nil:
		return httpsInPlaintext
	}
	_, rest, _ := strings.Cut(head.Path, "://")
	head.Path = "/"
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		head.Path += strings.TrimPrefix(rest[i:], "/")
	}
	return nil
}

// dropHopHeaders removes the headers that concern only the client's connection. An upgrade keeps its two.
func (x *exchange) dropHopHeaders(r *http.Request) *localReply {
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
	removeHopHeaders(h)
	delete(h, "Expect") // net/http answers it when the body is first read
	if trailers {
		x.set(h, "Te", "trailers")
	}
	if x.upgrade != "" {
		if r.ContentLength != 0 {
			return badRequest("http1.upgrade_with_body")
		}
		x.last = true // if it is refused, the client may have sent the new protocol's first bytes
		x.set(h, "Connection", "Upgrade")
		x.set(h, "Upgrade", x.upgrade)
	}
	return nil
}

// wantedUpgrade leaves out h2c, whose tunnel would carry requests past the route table, and what is to be ignored.
func (p *protocol) wantedUpgrade(offers []string) string {
	var wanted []string
	for offer := range strings.SplitSeq(strings.Join(offers, ","), ",") {
		offer = strings.TrimSpace(offer)
		if offer != "" && !strings.EqualFold(offer, "h2c") && !slices.ContainsFunc(p.ignoredUpgrades, func(ignored func(string) bool) bool { return ignored(offer) }) {
			wanted = append(wanted, offer)
		}
	}
	return strings.Join(wanted, ",")
}

func (x *exchange) mayUpgrade() bool {
	name := matcher.Lower(x.upgrade)
	if x.target != nil {
		if enabled, ok := x.route.Forward.Upgrades[name]; ok {
			return enabled
		}
	}
	return x.m.upgrades[name]
}

func removeHopHeaders(h http.Header) {
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); !strings.EqualFold(name, "keep-alive") { // spares the commonest an allocation
				h.Del(name)
			}
		}
	}
	for _, name := range [...]string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		delete(h, name)
	}
}

func (x *exchange) normalize(*http.Request) *localReply {
	rules, head := &x.m.target, &x.info.Request
	if rules.stripDot || rules.stripAnyPort || rules.stripOwnPort {
		host, port := route.SplitPort(head.Host)
		suffix := head.Host[len(host):]
		if n, err := strconv.ParseUint(port, 10, 16); err == nil && (rules.stripAnyPort || rules.stripOwnPort && uint16(n) == x.conn.peer.Local.Port()) {
			suffix = ""
		}
		if rules.stripDot {
			host = strings.TrimSuffix(host, ".")
		}
		head.Host = host + suffix
	}
	if head.Path[0] != '/' {
		return nil
	}

	given, query := urlpath.Split(head.Path)
	path, redirect := given, false
	if action := rules.escapedSlashes; action > hcmv3.HttpConnectionManager_KEEP_UNCHANGED {
		if path = urlpath.UnescapeSlashes(path); path != given {
			redirect = action == hcmv3.HttpConnectionManager_UNESCAPE_AND_REDIRECT
			if action == hcmv3.HttpConnectionManager_REJECT_REQUEST || redirect && head.IsGRPC() {
				return badRequest("path_normalization_failed")
			}
		}
	}
	if rules.normalize {
		var ok bool
		if path, ok = urlpath.Normalize(path); !ok {
			return badRequest("path_normalization_failed")
		}
	}
	if rules.mergeSlashes {
		path = urlpath.MergeSlashes(path)
	}
	if redirect {
		// With a second slash, a browser would take the location for another site.
		x.set(x.Header(), "Location", "/"+strings.TrimLeft(path, `/\`)+query)
		return pathRedirect
	}
	if path != given {
		head.Path = path + query
	}
	return nil
}
