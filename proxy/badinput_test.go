package proxy_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func TestBadRequestsAreRefusedAndEndTheirConnection(t *testing.T) {
	addr, requests := recorder(t)
	f := setup{
		manager:  "delayed_close_timeout: 60s, max_request_headers_kb: 8, upgrade_configs: [{upgrade_type: websocket}], common_http_protocol_options: {headers_with_underscores_action: REJECT_REQUEST}",
		routes:   "{match: {path: /local}, direct_response: {status: 403}}, " + toWeb,
		clusters: web(addr),
	}.start(t)
	for name, c := range map[string]struct {
		text string
		want int
	}{
		"garbage":             {"\x00\x01 what\r\n\r\n", 400},
		"length and chunks":   {request("POST", "/", "content-LENGTH: 50", "Transfer-Encoding: chunked") + "0\r\n\r\n", 400},
		"two lengths":         {request("POST", "/", "Content-Length: 0", "Content-Length: 5"), 400},
		"space before colon":  {request("POST", "/", "Transfer-Encoding : chunked"), 400},
		"bad chunk":           {request("POST", "/", "Transfer-Encoding: chunked") + "zz\r\n", 400},
		"unread body":         {request("POST", "/local", "Transfer-Encoding: chunked") + "zz\r\n", 403},
		"no host":             {"GET / HTTP/1.1\r\n\r\n", 400},
		"HTTP/1.0":            {"POST / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", 426},
		"chunks in HTTP/1.0":  {"POST / HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
		"unknown method":      {request("BREW", "/"), 400},
		"fragment":            {request("GET", "/a#/../b"), 400},
		"https in the clear":  {request("GET", "https://site.test/"), 403},
		"opaque URL":          {request("GET", "mailto:x"), 400},
		"CONNECT":             {request("CONNECT", "site.test:443"), 404},
		"large header":        {request("GET", "/", "X: "+strings.Repeat("x", 9<<10)), 431},
		"huge header":         {request("GET", "/", "X: "+strings.Repeat("x", 40<<10)), 431},
		"many headers":        {request("GET", "/", strings.Repeat("X: x\r\n", 100)+"X: x"), 431},
		"underscore":          {request("GET", "/", "X_Y: x"), 400},
		"stripping forwarded": {request("GET", "/", "Connection: x-forwarded-for"), 400},
		"upgrade with a body": {request("GET", "/", "Connection: upgrade", "Upgrade: websocket", "Content-Length: 1") + "x", 400},
	} {
		w := f.dial().send(c.text + request("GET", "/smuggled"))
		equal(t, name, fmt.Sprint(w.answer().StatusCode, w.rest()), fmt.Sprint(c.want))
		w.Close()
	}
	f.get("/honest")
	equal(t, "the first request upstream", receive(t, requests).Target, "/honest")
}

func TestLengthAndChunksInDifferentRequestsAreFine(t *testing.T) {
	addr, requests := recorder(t)
	w := setup{clusters: web(addr)}.start(t).dial()
	w.send(request("POST", "/", "Content-Length: 1") + "a" + request("POST", "/", "Transfer-Encoding: chunked") + "1\r\nb\r\n0\r\n\r\n")
	equal(t, "answers", fmt.Sprint(w.answer(), w.answer(), receive(t, requests).Body, receive(t, requests).Body), "200 200ab")
}

// frames is an HTTP/2 connection on which a test writes the frames itself.
type frames struct {
	*http2.Framer
	t testing.TB
}

func openHTTP2(f *front) frames {
	w := f.dial().send(http2.ClientPreface)
	c := frames{http2.NewFramer(w, w.in), f.t}
	c.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	must(f.t, c.WriteSettings())
	return c
}

func (c frames) request(id uint32, method, path, authority string, more ...string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for fields := append([]string{":method", method, ":scheme", "http", ":path", path, ":authority", authority}, more...); len(fields) > 0; fields = fields[2:] {
		must(c.t, encoder.WriteField(hpack.HeaderField{Name: fields[0], Value: fields[1], Sensitive: true}))
	}
	must(c.t, c.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true}))
}

func (c frames) status() string { return next[*http2.MetaHeadersFrame](c).PseudoValue("status") }

// next returns the next frame of a type.
func next[F http2.Frame](c frames) F {
	c.t.Helper()
	for {
		frame, err := c.ReadFrame()
		must(c.t, err)
		if wanted, ok := frame.(F); ok {
			return wanted
		}
	}
}

func TestHTTP2CannotBreakAnHTTP1Request(t *testing.T) {
	addr, requests := recorder(t)
	f := setup{manager: "stream_error_on_invalid_http_message: true", clusters: web(addr)}.start(t)
	c := openHTTP2(f)
	bad := [][]string{
		{"GET", "/a HTTP/1.0", "site.test"}, {"GET /other", "/", "site.test"}, {"GET", "/", "site.test other"},
		{"GET", "http://other.test/", "site.test"}, {"POST", "/", "site.test", "content-length", "5"},
		{"POST", "/", "site.test", "transfer-encoding", "chunked"}, {"GET", "/", "site.test", "x", "a\r\nb: c"},
		{"GET", "/", "site.test", "host", "other.test"}, {"GET", "/", "site.test", "connection", "x-forwarded-for"},
	}
	for i, r := range bad {
		c.request(uint32(2*i+1), r[0], r[1], r[2], r[3:]...)
		equal(t, fmt.Sprint(r), next[*http2.RSTStreamFrame](c).ErrCode, http2.ErrCodeProtocol)
	}
	f.counts("http.test.downstream_rq_4xx", len(bad))
	c.request(99, "GET", "/honest", "site.test")
	equal(t, "afterwards", c.status()+receive(t, requests).Target, "200/honest")
}

func TestInvalidMessageEndsItsConnectionUnlessConfiguredOtherwise(t *testing.T) {
	f := setup{}.start(t)
	c := openHTTP2(f)
	c.request(1, "GET /other", "/", "site.test")
	next[*http2.GoAwayFrame](c)
	f.counts("http.test.downstream_cx_protocol_error", 1)

	w := setup{manager: "http_protocol_options: {override_stream_error_on_invalid_http_message: true}", clusters: web(named(t, "web"))}.start(t).dial()
	w.send(request("GET", "/#a") + request("GET", "/") + request("POST", "/", "Content-Length: x") + request("GET", "/"))
	equal(t, "HTTP/1.1", fmt.Sprint(w.answer(), w.answer(), w.answer(), w.rest()), "400 Bad Request 200 web 400 Bad Request")
}

func TestSlowClientsAreTimedOut(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		addr, _ := recorder(t)
		partial := request("POST", "/", "Content-Length: 10") + "half"
		for _, c := range []struct{ manager, text, want string }{
			{"request_headers_timeout: 0.1s", "GET / HT", "HTTP/1.1 408 Request Timeout"},
			{"request_headers_timeout: 0.1s", "P", "HTTP/1.1 408 Request Timeout"},
			{"request_timeout: 0.1s", "GET / HT", "HTTP/1.1 408 Request Timeout"},
			{"common_http_protocol_options: {max_stream_duration: 0.1s}", "GET / HT", "HTTP/1.1 408 Request Timeout"},
			{"common_http_protocol_options: {idle_timeout: 0.1s}", "", ""},
			{"stream_idle_timeout: 0.1s", "GET / HTTP/1.1\r\n", "HTTP/1.1 408 Request Timeout"},
			{"stream_idle_timeout: 0.3s", partial, "HTTP/1.1 408 Request Timeout"},
			{"stream_idle_timeout: 0.3s", request("POST", "/", "Transfer-Encoding: chunked"), "HTTP/1.1 408 Request Timeout"},
			{"request_timeout: 0.1s", partial, "HTTP/1.1 408 Request Timeout"},
			{"common_http_protocol_options: {max_stream_duration: 0.1s}", partial, "HTTP/1.1 408 Request Timeout"},
		} {
			got, _, _ := strings.Cut(setup{manager: c.manager, clusters: web(addr)}.start(t).dial().send(c.text).rest(), "\r\n")
			equal(t, c.manager, got, c.want)
		}
	})
}

func TestRouteTimeoutStartsWhenTheRequestHasArrived(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		addr, _ := recorder(t)
		f := setup{manager: "request_timeout: 0.2s", routes: "{match: {prefix: /}, route: {cluster: web, timeout: 0.01s}}", clusters: web(addr)}.start(t)
		equal(t, "answer", f.dial().send(request("POST", "/", "Content-Length: 100000")).answer().String(), "408 request timeout")
	})
}

// endless answers with a body that never ends.
func endless(t testing.TB) string {
	return backend(t, func(w http.ResponseWriter, _ *http.Request) {
		for block, err := make([]byte, 64<<10), error(nil); err == nil; {
			_, err = w.Write(block)
		}
	})
}

func TestClientThatDoesNotReadIsTimedOut(t *testing.T) {
	t.Parallel()
	f := setup{
		routes:   "{match: {prefix: /}, route: {cluster: web, timeout: 0s, idle_timeout: 0.5s}}",
		clusters: web(endless(t)),
	}.start(t)
	f.dial().send(request("GET", "/"))
	openHTTP2(f).request(1, "GET", "/", "site.test")
	f.counts("http.test.downstream_rq_total", 2)
	f.counts("http.test.downstream_rq_active", 0)
}

// With windows this large it is the socket that fills up, and then not even a reset of the stream can be sent.
func TestHTTP2ClientThatLeavesItsSocketUnreadIsTimedOut(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{
			manager: "stream_idle_timeout: 0.5s, common_http_protocol_options: {idle_timeout: 1s}",
			routes:  "{match: {prefix: /}, route: {cluster: web, timeout: 0s}}", clusters: web(endless(t)),
		}.start(t)
		c := openHTTP2(f)
		must(t, c.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30}))
		must(t, c.WriteWindowUpdate(0, 1<<30))
		c.request(1, "GET", "/", "site.test")
		f.counts("http.test.downstream_rq_total", 1)
		f.counts("http.test.downstream_cx_active", 0)
	})
}

func TestHTTP10WithChunksIsRefused(t *testing.T) {
	f := setup{manager: "http_protocol_options: {accept_http_10: true}", clusters: web(named(t, "web"))}.start(t)
	const head = "POST / HTTP/1.0\r\nHost: site.test\r\n"
	equal(t, "chunks", f.dial().send(head+"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n").answer().StatusCode, 400)
	equal(t, "a body that quotes the field", f.dial().send(head+"Content-Length: 19\r\n\r\ntransfer-encoding:\n").answer().StatusCode, 200)
}

func TestGRPCTimeoutHeader(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		clusters := web(backend(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		for fields, want := range map[string]string{"max_grpc_timeout: 0s": "14", "max_stream_duration: {grpc_timeout_header_max: 0s}": "4"} {
			f := setup{routes: "{match: {prefix: /}, route: {cluster: web, timeout: 0s, " + fields + "}}", clusters: clusters}.start(t)
			equal(t, fields, f.get("/", "Content-Type: application/grpc", "Grpc-Timeout: 20m").Header.Get("Grpc-Status"), want)
		}
	})
}

func TestQueryNeedsAContentType(t *testing.T) {
	f := setup{clusters: web(named(t, "web"))}.start(t)
	equal(t, "without", f.dial().send(request("QUERY", "/")).answer().StatusCode, 400)
	equal(t, "with", f.dial().send(request("QUERY", "/", "Content-Type: application/sql")).answer().String(), "200 web")
}
