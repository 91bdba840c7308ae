package decompressor_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/decompressor"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var libraries = map[string]string{"gzip": "gzip.decompressor.v3.Gzip", "br": "brotli.decompressor.v3.Brotli", "zstd": "zstd.decompressor.v3.Zstd"}

func setup(coding string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: []filter.Definition{decompressor.Definition()}, Web: proxytest.Echo("Content-Encoding", "Accept-Encoding"),
		Filters: proxytest.Filter("inflate", "filters.http.decompressor.v3.Decompressor",
			"decompressor_library: {name: lib, typed_config: "+proxytest.Typed("compression."+libraries[coding], "")+"}"),
	}
}

func encode(coding, text string) []byte {
	var out bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&out)
	switch coding {
	case "br":
		w = brotli.NewWriter(&out)
	case "zstd":
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1))
	}
	fmt.Fprint(w, text)
	w.Close()
	return out.Bytes()
}

func TestRequests(t *testing.T) {
	const text = "a text that is long enough to be cut"
	for coding := range libraries {
		t.Run(coding, func(t *testing.T) {
			p, whole := setup(coding).Start(t), encode(coding, text)
			post := func(body []byte, codings string) string {
				return p.Do("POST", "/", bytes.NewReader(body), "Content-Encoding: "+codings).String()
			}
			const malformed = "400 the body cannot be decompressed"
			proxytest.Same(t, "cut short", malformed, post(whole[:len(whole)-3], coding))
			proxytest.Same(t, "with more behind", malformed, post(append(whole[:len(whole):len(whole)], "more bytes behind"...), coding))
			proxytest.Same(t, "all zeros", "413 the body inflates too much", post(encode(coding, strings.Repeat("\x00", 1<<20)), coding))
			proxytest.Same(t, "whole", "200 / |"+coding+" "+text, post(whole, coding))
			proxytest.Same(t, "the outer of two", "200 / x|"+coding+" "+text, post(whole, "x, "+coding))
			proxytest.Same(t, "the inner of two", "200 / "+coding+", x|"+coding+" raw", post([]byte("raw"), coding+", x"))
		})
	}
}

func TestResponses(t *testing.T) {
	s := setup("gzip")
	s.Web = func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		body := encode("gzip", "plain")
		if r.URL.Path == "/damaged" {
			body[len(body)-5]++ // the checksum
		}
		_, _ = w.Write(body)
	}
	p := s.Start(t)
	answer := p.Get("/")
	proxytest.Same(t, "whole", "200 plain", answer.String()+answer.Headers("Content-Encoding"))
	p.Counts("http.test.decompressor.lib.gzip.response.total_uncompressed_bytes", 5)

	resp, err := p.Client.Get("http://" + p.Addr + "/damaged")
	if err == nil {
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
	}
	if err == nil {
		t.Error("a damaged response looks complete")
	}
}
