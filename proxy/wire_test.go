package proxy_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// quiet leaves out what the proxy adds and that differs from one request to the next.
const quiet = "generate_request_id: false, server_header_transformation: PASS_THROUGH"

// readHead returns the lines of a head, without those that the proxy adds.
func readHead(in *bufio.Reader) []string {
	var lines []string
	for {
		line, _ := in.ReadString('\n')
		line = strings.TrimSuffix(line, "\r\n")
		switch lower := strings.ToLower(line); {
		case line == "":
			return lines
		case !strings.HasPrefix(lower, "x-envoy-") && !strings.HasPrefix(lower, "x-forwarded-") && !strings.HasPrefix(lower, "date:"):
			lines = append(lines, line)
		}
	}
}

// tapped answers a head with these bytes, and hands the head over.
func tapped(t testing.TB, response string) (string, <-chan []string) {
	heads := make(chan []string, 10)
	return tcpBackend(t, func(c net.Conn) {
		heads <- readHead(bufio.NewReader(c))
		fmt.Fprint(c, response)
	}), heads
}

func lines(head ...string) string { return strings.Join(head, "\r\n") + "\r\n\r\n" }

func TestHeadsPassAsTheyWereSent(t *testing.T) {
	response := []string{"HTTP/1.1 304 Not Modified", "zeta: 1", "content-type: text/html", "pragma: no-cache", "content-length: 7"}
	addr, heads := tapped(t, lines(response...))
	f := setup{manager: quiet, clusters: web(addr)}.start(t)
	for _, target := range []string{"/100%", "//a|b?c=%zz", "/a?", "/%7e/é"} {
		head := []string{"GET " + target + " HTTP/1.1", "host: site.test", "zeta: 1", "user-agent: one", "user-agent: two", "pragma: no-cache", "empty: ", "alpha: 2"}
		equal(t, "response", readHead(f.dial().send("\r\n"+lines(head...)).in), response)
		equal(t, "request", receive(t, heads), head)
	}
}

func TestRetriesMirrorsAndRedirectsKeepTheOrderOfHeaders(t *testing.T) {
	var sent []string
	for _, name := range "qwertyuiopasdfgh" {
		sent = append(sent, fmt.Sprintf("k-%c: 1", name))
	}
	for _, policy := range []string{"retry_policy: {retry_on: retriable-status-codes, retriable_status_codes: [302]}", "internal_redirect_policy: {}", "request_mirror_policies: [{cluster: web}]"} {
		addr, heads := tapped(t, lines("HTTP/1.1 302 Found", "location: http://site.test/", "content-length: 0", "connection: close"))
		setup{routes: "{match: {prefix: /}, route: {cluster: web, " + policy + "}}", clusters: web(addr)}.start(t).get("/", sent...)
		for range 2 {
			equal(t, policy, slices.DeleteFunc(receive(t, heads), func(line string) bool { return !strings.HasPrefix(line, "k-") }), sent)
		}
	}
}

func TestMirrorDoesNotKeepAClientFromItsHostsContinue(t *testing.T) {
	addr, requests := recorder(t)
	shadow, copies := recorder(t)
	w := setup{
		manager:  "proxy_100_continue: true",
		routes:   "{match: {prefix: /}, route: {cluster: web, request_mirror_policies: [{cluster: shadow}]}}",
		clusters: []string{cluster("web", "", addr), cluster("shadow", "", shadow)},
	}.start(t).dial().send(request("PUT", "/", "Expect: 100-continue", "Content-Length: 2"))
	equal(t, "interim", w.answer().StatusCode, 100)
	equal(t, "final", w.send("ok").answer().StatusCode, 200)
	equal(t, "bodies", receive(t, requests).Body+" "+receive(t, copies).Body, "ok ok")
}

func TestHeaderCaseFormats(t *testing.T) {
	const preserve = `stateful_formatter: {name: case, typed_config: {"@type": ` + extensions +
		`http.header_formatters.preserve_case.v3.PreserveCaseFormatterConfig, forward_reason_phrase: true}}`
	for format, want := range map[string][2][]string{
		"proper_case_words: {}": {{"BREW / HTTP/1.1", "Host: a", "Soapaction: buy"}, {"HTTP/1.1 200 OK", "Etag: 1", "Content-Length: 0"}},
		preserve:                {{"BREW / HTTP/1.1", "HOST: a", "SOAPAction: buy"}, {"HTTP/1.1 200 Fine", "ETag: 1", "content-LENGTH: 0"}},
	} {
		options := "http_protocol_options: {allow_custom_methods: true, header_key_format: {" + format + "}}"
		addr, heads := tapped(t, lines("HTTP/1.1 200 Fine", "ETag: 1", "content-LENGTH: 0"))
		w := setup{manager: list(quiet, options), clusters: []string{cluster("web", options, addr)}}.start(t).dial()
		response := readHead(w.send(lines("BREW / HTTP/1.1", "HOST: a", "SOAPAction: buy")).in)
		equal(t, format, [2][]string{receive(t, heads), response}, want)
	}
}

func TestInterimResponses(t *testing.T) {
	addr := backend(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refuse" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		if r.Method == http.MethodPut {
			w.WriteHeader(http.StatusContinue)
		}
		fmt.Fprint(w, readAll(r.Body))
	})
	for _, fields := range []string{"", useHTTP2} {
		clusters := []string{cluster("web", fields, addr)}
		equal(t, "by default", setup{clusters: clusters}.start(t).get("/").StatusCode, 200)

		f := setup{manager: "proxy_100_continue: true", clusters: clusters}.start(t)
		equal(t, "refused", f.dial().send(request("PUT", "/refuse", "Expect: 100-continue", "Content-Length: 2")).answer().StatusCode, 401)
		w := f.dial().send(request("PUT", "/", "Expect: 100-continue", "Content-Length: 2"))
		hints := w.answer()
		equal(t, "interim", fmt.Sprint(hints, " ", hints.Header.Get("Link"), " ", w.answer()), "103 </a.css> 100")
		equal(t, "final", w.send("ok").answer().String(), "200 ok")

		c := openHTTP2(f)
		c.request(1, "GET", "/", "site.test")
		equal(t, "HTTP/2", c.status()+" "+c.status(), "103 200")
	}
}

func TestTrailersNeedNoAnnouncementAndCannotFrameOrRoute(t *testing.T) {
	const enable = "http_protocol_options: {enable_trailers: true}"
	got := make(chan []string, 1)
	addr := tcpBackend(t, func(c net.Conn) {
		in := bufio.NewReader(c)
		readHead(in)
		got <- readHead(in)
	})
	setup{manager: enable, clusters: []string{cluster("web", enable, addr)}}.start(t).dial().
		send(request("POST", "/", "Transfer-Encoding: chunked") + lines("1", "a", "0", "Host: other.test", "X-Sum: 1", "Content-Length: 9"))
	equal(t, "body", receive(t, got), []string{"1", "a", "0", "x-sum: 1"})
}

func TestHTTP10KeepsItsConnectionIfItAsks(t *testing.T) {
	w := setup{manager: "http_protocol_options: {accept_http_10: true, default_host_for_http_10: a}", clusters: web(named(t, "web"))}.start(t).dial()
	w.send(lines("GET / HTTP/1.0", "Connection: keep-alive") + lines("GET / HTTP/1.0"))
	equal(t, "answers", fmt.Sprint(w.answer(), w.answer(), w.rest()), "200 web 200 web")
}

func TestRefusedHeadsAreCountedAndLogged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	format := `log_format: {text_format_source: {inline_string: "%REQ(:METHOD)% %RESPONSE_CODE% %RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS%\n"}}`
	f := setup{manager: "request_headers_timeout: 0.05s, access_log: [" + fileLog(path, format, "") + "]"}.start(t)
	for _, text := range []string{"\x16\x03\x01", request("PUT", "/", "Content-Length: 1", "Transfer-Encoding: chunked"), "GET / HTTP/1.1\r\n"} {
		f.dial().send(text).rest()
	}
	f.counts("http.test.downstream_rq_4xx", 3)
	f.counts("http.test.downstream_cx_protocol_error", 2)
	f.counts("http.test.downstream_rq_header_timeout", 1)
	f.Close()
	logged(t, path, "- 400 DPE http1.codec_error\nPUT 400 DPE http1.content_length_and_chunked_not_allowed\nGET 408 - request_header_timeout\n")
}

// On Linux most of such a body is spliced.
func TestLargeResponsesPassWholeOrVisiblyCut(t *testing.T) {
	data := make([]byte, 3<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	f := setup{clusters: web(backend(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		if r.URL.Path == "/cut" {
			_, _ = w.Write(data[:len(data)-1])
			return
		}
		_, _ = w.Write(data)
	}))}.start(t)
	w := f.dial()
	for range 3 {
		equal(t, "the same", w.send(request("GET", "/")).answer().body == string(data), true)
	}
	f.counts("cluster.web.upstream_cx_total", 1)
	resp, err := http.ReadResponse(w.send(request("GET", "/cut")).in, nil)
	must(t, err)
	if got, err := io.ReadAll(resp.Body); err == nil || !bytes.HasPrefix(data, got) {
		t.Errorf("got %d bytes and error %v, want a part of the body and an error", len(got), err)
	}
	f.counts("cluster.web.upstream_rq_rx_reset", 1)

	left := f.dial().send(request("GET", "/"))
	readHead(left.in)
	left.Close()
	f.counts("http.test.downstream_rq_active", 0)
	f.counts("cluster.web.upstream_rq_active", 0)
	f.counts("cluster.web.upstream_rq_rx_reset", 1)
}

func TestIdleConnectionDrainsAsInEnvoy(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{manager: "drain_timeout: 2s, common_http_protocol_options: {idle_timeout: 3s}", clusters: web(named(t, "web"))}.start(t)
		start, silent, used, late := time.Now(), f.dial(), f.dial(), f.dial()
		late.send(request("GET", "/")).answer()
		time.Sleep(time.Second)
		used.send(request("GET", "/")).answer()
		equal(t, "never used", fmt.Sprint(silent.rest(), time.Since(start)), "3s")
		time.Sleep(time.Second)
		last := late.send(request("GET", "/")).answer()
		equal(t, "a request within drain_timeout", fmt.Sprint(last, last.Close), "200 web true")
		equal(t, "used", fmt.Sprint(used.rest(), time.Since(start)), "6s")
		f.counts("http.test.downstream_cx_idle_timeout", 3)
	})
}

func TestRequestThatHasBegunIsServedThroughAShutdown(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{clusters: web(named(t, "web"))}.start(t)
		text := request("POST", "/")
		first, kept := f.dial().send(text[:1]), f.dial()
		kept.send(text).answer()
		kept.send(text[:9])
		finished := make(chan error, 1)
		time.AfterFunc(time.Millisecond, func() { finished <- f.Shutdown(t.Context()) })
		time.Sleep(10 * time.Second)
		equal(t, "answers", fmt.Sprint(first.send(text[1:]).answer(), kept.send(text[9:]).answer()), "200 web 200 web")
		must(t, receive(t, finished))
	})
}

func TestBytesAndTimesOfClientsAreCounted(t *testing.T) {
	f := setup{clusters: web(backend(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(1<<20))
		_, _ = w.Write(make([]byte, 1<<20))
	}))}.start(t)
	text := request("GET", "/", "Connection: close", "X-Long: "+strings.Repeat("x", 3000))
	w := f.dial().send(text)
	f.counts("http.test.downstream_cx_tx_bytes_total", len(w.rest()))
	w.Close()
	f.counts("http.test.downstream_cx_rx_bytes_total", len(text))
	f.counts("http.test.downstream_cx_active", 0)
	for _, name := range []string{"downstream_rq_time", "downstream_cx_length_ms"} {
		want := "envoy_http_" + name + `_count{envoy_http_conn_manager_prefix="test"} 1`
		if page := f.admin("GET", "/stats/prometheus?filter="+name); !strings.Contains(page, want) {
			t.Errorf("want %s in\n%s", want, page)
		}
	}
}
