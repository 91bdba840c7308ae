package proxy_test

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func (c frames) fields(id uint32, end bool, fields ...string) {
	var block bytes.Buffer
	for encoder := hpack.NewEncoder(&block); len(fields) > 0; fields = fields[2:] {
		must(c.t, encoder.WriteField(hpack.HeaderField{Name: fields[0], Value: fields[1], Sensitive: true}))
	}
	must(c.t, c.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: end}))
}

// post leaves its stream open.
func (c frames) post(id uint32, more ...string) {
	c.fields(id, false, append([]string{":method", "POST", ":scheme", "http", ":path", "/", ":authority", "site.test"}, more...)...)
}

func TestLengthOfZeroSurvivesASeparateEndOfStream(t *testing.T) {
	bothVersions(t, func(t *testing.T, _ int, clusterFields string) {
		got := make(chan string, 1)
		addr := backend(t, func(_ http.ResponseWriter, r *http.Request) {
			got <- fmt.Sprint(r.Header["Content-Length"], r.TransferEncoding)
		})
		c := openHTTP2(setup{clusters: []string{cluster("web", clusterFields, addr)}}.start(t))
		c.post(1, "content-length", "0")
		must(t, c.WriteData(1, true, nil))
		equal(t, "status", c.status(), "200")
		equal(t, "framing", receive(t, got), "[0] []")
	})
}

func TestHTTP2RequestsWithoutAStreamAreLogged(t *testing.T) {
	begin := func(c frames) {
		must(c.t, c.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}}))
	}
	for _, c := range []struct {
		manager string
		play    func(frames)
		want    string
	}{
		{"http2_protocol_options: {max_concurrent_streams: 1}", func(c frames) {
			c.post(1)
			c.post(3)
			equal(c.t, "reset", next[*http2.RSTStreamFrame](c).ErrCode, http2.ErrCodeRefusedStream)
			must(c.t, c.WriteData(1, true, nil))
			equal(c.t, "the open stream", c.status(), "200")
		}, "503 http2.refused_stream\n200 .*\n"},
		{"max_request_headers_kb: 1", func(c frames) {
			begin(c)
			for range 5 {
				must(c.t, c.WriteContinuation(1, false, make([]byte, 16<<10)))
			}
			next[*http2.GoAwayFrame](c)
		}, "431 http2.header_overflow\n"},
		{"request_headers_timeout: 0.05s", func(c frames) {
			begin(c)
			next[*http2.GoAwayFrame](c)
		}, "408 request_header_timeout\n"},
		{"stream_idle_timeout: 0.05s", func(c frames) {
			begin(c)
			next[*http2.GoAwayFrame](c)
		}, "408 stream_idle_timeout\n"},
	} {
		t.Run(c.manager, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "log")
			addr, _ := recorder(t)
			log := fileLog(path, `log_format: {text_format_source: {inline_string: "%RESPONSE_CODE% %RESPONSE_CODE_DETAILS%\n"}}`, "")
			f := setup{manager: c.manager + ", access_log: [" + log + "]", clusters: web(addr)}.start(t)
			c.play(openHTTP2(f))
			f.counts("http.test.downstream_rq_"+c.want[:1]+"xx", 1)
			f.Close()
			logged(t, path, c.want)
		})
	}
}

func TestUnderscoresInTrailers(t *testing.T) {
	for action, want := range map[string]string{"ALLOW": "200 map[A_b:[1] C:[2]]", "DROP_HEADER": "200 map[C:[2]]", "REJECT_REQUEST": "400"} {
		addr, requests := recorder(t)
		c := openHTTP2(setup{
			manager:  "common_http_protocol_options: {headers_with_underscores_action: " + action + "}",
			clusters: []string{cluster("web", "http_protocol_options: {enable_trailers: true}", addr)},
		}.start(t))
		c.post(1, "trailer", "c")
		c.fields(1, true, "a_b", "1", "c", "2")
		got := c.status()
		if got == "200" {
			got += " " + fmt.Sprint(receive(t, requests).Trailer)
		}
		equal(t, action, got, want)
	}
}
