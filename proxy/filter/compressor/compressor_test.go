package compressor_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/compressor"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var page = strings.Repeat("some text ", 10_000)

func entry(name, kind, fields string) string {
	library := proxytest.Typed("compression."+name+".compressor.v3."+kind, "")
	return proxytest.Filter(name, "filters.http.compressor.v3.Compressor", proxytest.List("compressor_library: {name: lib, typed_config: "+library+"}", fields))
}

// setup has a backend that takes the headers of its response from the query.
func setup(filters ...string) proxytest.Setup {
	return proxytest.Setup{Definitions: []filter.Definition{compressor.Definition()}, Filters: proxytest.List(filters...),
		Web: func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			for name, values := range r.URL.Query() {
				w.Header()[name] = values
			}
			fmt.Fprint(w, map[bool]string{false: page, true: "short"}[r.URL.Path == "/short"])
		}}
}

func decode(coding string, r io.Reader) (string, error) {
	var err error
	switch coding {
	case "gzip":
		r, err = gzip.NewReader(r)
	case "br":
		r = brotli.NewReader(r)
	case "zstd":
		r, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	}
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(r)
	return string(text), err
}

func TestTheClientsFavouriteIsChosen(t *testing.T) {
	p := setup(entry("gzip", "Gzip", ""), entry("brotli", "Brotli", "choose_first: true"), entry("zstd", "Zstd", "")).Start(t)
	for accept, want := range map[string]string{
		"gzip": "gzip", "ZSTD": "zstd", "zstd, gzip": "zstd", "gzip, br": "br", "gzip;q=1, br;q=0.5": "gzip", "*": "br", "br;q=0, *": "gzip",
		"": "", "deflate": "", "identity, gzip;q=0.5": "", "gzip;q=0": "", "gzip;q=NaN": "", "*;q=0": "",
	} {
		answer := p.Get("/", "Accept-Encoding: "+accept)
		proxytest.Same(t, accept, want+"|Accept-Encoding", answer.Headers("Content-Encoding", "Vary"))
		if text, err := decode(want, strings.NewReader(answer.Text)); err != nil || text != page {
			t.Errorf("%s: decoded %d bytes: %v", accept, len(text), err)
		}
	}
	p.Counts("http.test.compressor.lib.gzip.total_uncompressed_bytes", 3*len(page))
}

func TestWhatIsLeftAlone(t *testing.T) {
	s := setup(entry("gzip", "Gzip", ""))
	s.Routes = proxytest.List(proxytest.Route("/off", proxytest.PerRoute("gzip", "filters.http.compressor.v3.CompressorPerRoute", "disabled: true")), proxytest.Route("/", ""))
	p := s.Start(t)
	for target, want := range map[string]string{
		"/short": "|", "/off": "|", "/?Content-Type=image/png": "|", "/?Cache-Control=private,no-transform": "|", "/?Content-Encoding=x": "x|",
		"/?Content-Range=bytes+0-9/20": "|", "/?Etag=%22a%22": "gzip|", "/?Etag=W/%22a%22": `gzip|W/"a"`,
	} {
		proxytest.Same(t, target, want, p.Get(target, "Accept-Encoding: gzip").Headers("Content-Encoding", "Etag"))
	}
}

func TestStreamIsNotHeldBackAndAnAbortStaysOne(t *testing.T) {
	s, seen := setup(entry("gzip", "Gzip", "")), make(chan struct{})
	s.Web = func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "first")
		w.(http.Flusher).Flush()
		select {
		case <-seen:
		case <-r.Context().Done():
		}
		panic(http.ErrAbortHandler)
	}
	p := s.Start(t)
	p.Client.Transport.(*http.Transport).DisableCompression = false
	resp, err := p.Client.Get("http://" + p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := io.ReadFull(resp.Body, make([]byte, 5)); err != nil || !resp.Uncompressed {
		t.Fatalf("the first piece: %v; compressed: %v", err, resp.Uncompressed)
	}
	close(seen)
	if _, err := io.ReadAll(resp.Body); err == nil {
		t.Error("a response that was cut looks complete")
	}
}

func TestRequestsAreCompressed(t *testing.T) {
	s := setup(entry("zstd", "Zstd", "request_direction_config: {}, response_direction_config: {remove_accept_encoding_header: true}"))
	s.Web = func(w http.ResponseWriter, r *http.Request) {
		text, err := decode(r.Header.Get("Content-Encoding"), r.Body)
		fmt.Fprintln(w, r.Header["Content-Encoding"], r.Header["Accept-Encoding"], text == page, err)
	}
	proxytest.Same(t, "what the host got", "200 [zstd] [] true <nil>", s.Start(t).Do("POST", "/", strings.NewReader(page), "Accept-Encoding: gzip").String())
}

func TestGzipRefersNoFurtherBackThanItsWindow(t *testing.T) {
	noise := make([]byte, 1500)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	body := strings.Repeat(string(noise), 2)
	for bits, shrinks := range map[int]bool{9: false, 12: true} {
		library := proxytest.Typed("compression.gzip.compressor.v3.Gzip", fmt.Sprint("window_bits: ", bits))
		s := setup(proxytest.Filter("gzip", "filters.http.compressor.v3.Compressor", "compressor_library: {name: lib, typed_config: "+library+"}"))
		s.Web = func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			w.Header().Set("Content-Length", fmt.Sprint(len(body)))
			fmt.Fprint(w, body)
		}
		answer := s.Start(t).Get("/", "Accept-Encoding: gzip")
		if text, err := decode("gzip", strings.NewReader(answer.Text)); err != nil || text != body {
			t.Errorf("%d bits: decoded %d bytes: %v", bits, len(text), err)
		}
		proxytest.Same(t, fmt.Sprint("the repeat is found with ", bits), shrinks, len(answer.Text) < len(body)*3/4)
	}
}

func TestAProgramWithoutTheFilter(t *testing.T) {
	s := setup(entry("gzip", "Gzip", ""))
	s.Definitions = nil
	p := s.Start(t)
	proxytest.Same(t, "the plain body", "200 short", p.Get("/short", "Accept-Encoding: gzip").String())

	s.Filters = entry("gzip", "Gzip", "request_direction_config: {}")
	if _, err := s.Try(t); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a compressor of requests gave %v, want a lack", err)
	}
}
