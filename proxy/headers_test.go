package proxy_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/stream"
)

func TestOnlyEnvoysHeadersAreAdded(t *testing.T) {
	for _, fields := range []string{"", useHTTP2} {
		addr, requests := recorder(t)
		f := setup{clusters: []string{cluster("web", fields, addr)}}.start(t)
		f.get("/", "Connection: keep-alive, X-Hop", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Connection: x", "TE: gzip, trailers", "X-Kept: a", "X-Kept: b")
		got := receive(t, requests)
		if id := got.Header.Get("X-Request-Id"); !regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`).MatchString(id) {
			t.Errorf("the request ID is %q", id)
		}
		got.Header.Del("X-Request-Id")
		equal(t, "request", got, seen{Target: "/", Host: "site.test", Header: http.Header{
			"Te": {"trailers"}, "X-Kept": {"a", "b"}, "X-Forwarded-Proto": {"http"}, "X-Envoy-Expected-Rq-Timeout-Ms": {"15000"},
		}})
	}

	f := setup{clusters: web(scripted(t, "HTTP/1.1 200 OK\r\nConnection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nDate: then\r\nContent-Length: 6\r\n\r\n<html>"))}.start(t)
	got := f.get("/")
	if got.Header.Get("X-Envoy-Upstream-Service-Time") == "" {
		t.Error("no service time")
	}
	got.Header.Del("X-Envoy-Upstream-Service-Time")
	equal(t, "response", got.Header, http.Header{"Content-Length": {"6"}, "Date": {"then"}, "Server": {"envoy"}})
}

func TestTargetsGoUpstreamUnchanged(t *testing.T) {
	for _, fields := range []string{"", useHTTP2} {
		addr, requests := recorder(t)
		f := setup{clusters: []string{cluster("web", fields, addr)}}.start(t)
		for _, target := range []string{"/a%2fb%2F", "/a/../b/./c", "//a//%2f?x", "//a(b)!*'", "/a|b{c}\"^é", "/?", "/a?b=%zz;c&&d=+", "/%41", "/*"} {
			f.get(target)
			equal(t, "target", receive(t, requests).Target, target)
		}
		f.get("http://other.test?q")
		got := receive(t, requests)
		equal(t, "absolute URL", got.Host+got.Target, "other.test/?q")
	}
}

func TestPathsAreNormalisedBeforeMatching(t *testing.T) {
	addr := backend(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
	const all = "normalize_path: true, merge_slashes: true, path_with_escaped_slashes_action: "
	for manager, cases := range map[string]map[string]string{
		all + "KEEP_UNCHANGED": {
			"/x/../admin": "403", "/x/%2e%2E/%61dmin": "403", "//admin": "403", `/x\..\admin`: "403",
			"/x%2f..%2fadmin": "200 /x%2f..%2fadmin", "/a/./b//c?d=/../": "200 /a/b/c?d=/../", "/%00": "400 Bad Request",
		},
		all + "UNESCAPE_AND_FORWARD":  {"/x%2f..%5Cadmin": "403", "/a%2Fb?%2F": "200 /a/b?%2F"},
		all + "REJECT_REQUEST":        {"/a%2fb": "400 Bad Request", "/a?%2f": "200 /a?%2f"},
		all + "UNESCAPE_AND_REDIRECT": {"/x%2f..%2fadmin?q": "307 /admin?q"},

		"path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT": {"/%2fother.test": "307 /other.test"},
	} {
		f := setup{manager: manager, routes: `{match: {prefix: /admin}, direct_response: {status: 403}}, ` + toWeb, clusters: web(addr)}.start(t)
		for target, want := range cases {
			got := f.get(target)
			equal(t, manager+" "+target, strings.TrimSpace(got.String()+" "+got.Header.Get("Location")), want)
		}
	}
}

func TestTrustInForwardedHeaders(t *testing.T) {
	addr, requests := recorder(t)
	const edge, inside = "use_remote_address: true", "internal_address_config: {cidr_ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]}"
	claims := []string{"X-Forwarded-Proto: https", "X-Envoy-Internal: true", "X-Envoy-Upstream-Rq-Timeout-Ms: 77000", "X-Request-Id: mine", "X-Staff: 1"}
	for _, c := range []struct{ manager, forwardedFor, want string }{
		{edge, "", "for=127.0.0.1 proto=http external=127.0.0.1 internal= timeout=15000 id=false staff="},
		{edge, "192.0.2.1", "for=192.0.2.1,127.0.0.1 proto=http external=127.0.0.1 internal= timeout=15000 id=false staff="},
		{list(edge, "xff_num_trusted_hops: 1"), "192.0.2.1, 192.0.2.2", "for=192.0.2.1, 192.0.2.2,127.0.0.1 proto=https external=192.0.2.2 internal= timeout=15000 id=false staff="},
		{list(edge, "skip_xff_append: true, preserve_external_request_id: true"), "", "for= proto=http external=127.0.0.1 internal= timeout=15000 id=true staff="},
		{list(edge, inside), "", "for=127.0.0.1 proto=http external= internal=true timeout=77000 id=true staff=1"},
		{list(edge, inside), "127.0.0.2", "for=127.0.0.2,127.0.0.1 proto=http external=127.0.0.1 internal= timeout=15000 id=false staff="},
		{inside, "", "for= proto=https external= internal= timeout=15000 id=true staff="},
		{inside, "127.0.0.2", "for=127.0.0.2 proto=https external= internal=true timeout=77000 id=true staff=1"},
	} {
		headers := claims
		if c.forwardedFor != "" {
			headers = append(headers, "X-Forwarded-For: "+c.forwardedFor)
		}
		setup{manager: c.manager, table: "internal_only_headers: [x-staff]", clusters: web(addr)}.start(t).get("/", headers...)
		h := receive(t, requests).Header.Get
		equal(t, c.manager, fmt.Sprintf("for=%s proto=%s external=%s internal=%s timeout=%s id=%t staff=%s", h("X-Forwarded-For"), h("X-Forwarded-Proto"),
			h("X-Envoy-External-Address"), h("X-Envoy-Internal"), h("X-Envoy-Expected-Rq-Timeout-Ms"), h("X-Request-Id") == "mine", h("X-Staff")), c.want)
	}
}

func TestClientCertificateOverHTTP2WithTLS(t *testing.T) {
	ca := testcert.NewCA()
	ours, theirs := ca.Issue("127.0.0.1", "spiffe://mesh/proxy"), ca.Issue("spiffe://mesh/app;URI=forged", "app.test")
	socket := fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": %stransport_sockets.tls.v3.DownstreamTlsContext, common_tls_context: {
  alpn_protocols: [h2], validation_context: {trusted_ca: {inline_string: %q}},
  tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}}}`, extensions, ca.PEM, ours.PEM, ours.KeyPEM)
	element := "By=spiffe://mesh/proxy;Hash=" + stream.Fingerprint(theirs.X509) + `;URI="spiffe://mesh/app;URI=forged";DNS=app.test`
	addr, requests := recorder(t)
	for rule, want := range map[string][2]string{ // without a certificate, and with one
		"SANITIZE": {"", ""}, "FORWARD_ONLY": {"", "claim"}, "ALWAYS_FORWARD_ONLY": {"claim", "claim"},
		"APPEND_FORWARD": {"", "claim," + element}, "SANITIZE_SET": {"", element},
	} {
		f := setup{chain: socket, manager: "set_current_client_cert_details: {uri: true, dns: true}, forward_client_cert_details: " + rule, clusters: web(addr)}.start(t)
		for i, certificates := range [][]tls.Certificate{nil, {theirs.TLS()}} {
			transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), Certificates: certificates}}
			req, _ := http.NewRequest("GET", "https://"+f.addr, nil)
			req.Header.Set("X-Forwarded-Client-Cert", "claim")
			resp, err := transport.RoundTrip(req)
			equal(t, "version", whole(t, resp, err).ProtoMajor, 2)
			h := receive(t, requests).Header
			equal(t, rule, h.Get("X-Forwarded-Client-Cert"), want[i])
			equal(t, "scheme", h.Get("X-Forwarded-Proto"), "https")
		}
	}
}

func TestSchemeOverHTTP2(t *testing.T) {
	config := &tls.Config{Certificates: []tls.Certificate{testcert.NewCA().Issue("web.test").TLS()}}
	addr := tcpBackend(t, func(c *net.TCPConn) {
		conn := tls.Server(c, config)
		if _, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))); err != nil {
			return
		}
		framer := http2.NewFramer(conn, conn)
		framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		for err := framer.WriteSettings(); err == nil; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			if h, ok := frame.(*http2.MetaHeadersFrame); ok {
				const statusOK = 0x88 // in HPACK's static table
				_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: h.StreamID, BlockFragment: []byte{statusOK}, EndHeaders: true})
				err = framer.WriteData(h.StreamID, true, []byte(h.PseudoValue("scheme")))
			}
		}
	})
	secure := `transport_socket: {name: tls, typed_config: {"@type": ` + extensions + `transport_sockets.tls.v3.UpstreamTlsContext}}`
	clusters := []string{cluster("web", list(useHTTP2, secure), addr)}
	f := setup{clusters: clusters}.start(t)
	equal(t, "the client's", f.get("/").body, "http")
	equal(t, "forwarded", f.get("/", "X-Forwarded-Proto: https").body, "https")
	viaHTTP2 := func(f *front, scheme string, more ...string) string {
		c := openHTTP2(f)
		c.fields(1, true, append([]string{":method", "GET", ":scheme", scheme, ":path", "/", ":authority", "site.test"}, more...)...)
		return string(next[*http2.DataFrame](c).Data())
	}
	equal(t, "as it was sent", viaHTTP2(f, "https")+" "+viaHTTP2(f, "http", "x-forwarded-proto", "https"), "https http")
	equal(t, "not HTTP's", viaHTTP2(f, "file")+" "+viaHTTP2(f, "ftp", "x-forwarded-proto", "https"), "http https")
	overwriting := setup{manager: "scheme_header_transformation: {scheme_to_overwrite: http}", clusters: clusters}.start(t)
	equal(t, "overwritten", viaHTTP2(overwriting, "https"), "http")
	equal(t, "the upstream's", setup{manager: "scheme_header_transformation: {match_upstream: true}", clusters: clusters}.start(t).get("/").body, "https")
}

func TestHeaderEdits(t *testing.T) {
	addr, requests := recorder(t)
	set := func(side, value string) string {
		return fmt.Sprintf(`%s_headers_to_add: [{header: {key: x-all, value: %s}}, {header: {key: x-one, value: %[2]s}, append: false}]`, side, value)
	}
	for order, want := range map[string][]string{"false": {"cluster", "route", "host", "table"}, "true": {"table", "host", "route", "cluster"}} {
		f := setup{
			table: list(set("request", "table"), "most_specific_header_mutations_wins: "+order), host: set("request", "host"),
			routes: `{match: {prefix: /}, ` + set("request", "route") + `, request_headers_to_remove: [x-secret], response_headers_to_remove: [x-envoy-upstream-service-time],
  response_headers_to_add: [{header: {key: x-about, value: "%RESPONSE_CODE% %UPSTREAM_CLUSTER% %REQ(:path)% 100%%"}}, {header: {key: x-empty, value: "%REQ(none)%"}}],
  route: {weighted_clusters: {clusters: [{name: web, weight: 1, ` + set("request", "cluster") + `}]}}}`,
			clusters: web(addr),
		}.start(t)
		resp := f.get("/p", "X-Secret: 1").Header
		h := receive(t, requests).Header
		equal(t, "request", [][]string{h["X-All"], h["X-One"], h["X-Secret"]}, [][]string{want, want[3:], nil})
		equal(t, "response", [][]string{resp["X-About"], resp["X-Empty"], resp["X-Envoy-Upstream-Service-Time"]}, [][]string{{"200 web /p 100%"}, nil, nil})
	}
}
