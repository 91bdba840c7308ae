package buffer_test

import (
	"io"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/buffer"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBodyIsHeldUpToTheLimit(t *testing.T) {
	const perRoute = "filters.http.buffer.v3.BufferPerRoute"
	p := proxytest.Setup{
		Definitions: []filter.Definition{buffer.Definition()}, Web: proxytest.Echo("Content-Length"),
		Filters: proxytest.Filter("buffer", "filters.http.buffer.v3.Buffer", "max_request_bytes: 4"),
		Routes: proxytest.List(proxytest.Route("/off", proxytest.PerRoute("buffer", perRoute, "disabled: true")),
			proxytest.Route("/more", proxytest.PerRoute("buffer", perRoute, "buffer: {max_request_bytes: 5}")), proxytest.Route("/", "")),
	}.Start(t)
	chunked := func(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }
	proxytest.Same(t, "at the limit", "200 / 4 abcd", p.Do("POST", "/", chunked("abcd")).String())
	proxytest.Same(t, "past it", "413 Payload Too Large", p.Do("POST", "/", chunked("abcde")).String())
	proxytest.Same(t, "announced past it", "413 Payload Too Large", p.Do("POST", "/", strings.NewReader("abcde")).String())
	proxytest.Same(t, "a route's own limit", "200 /more 5 abcde", p.Do("POST", "/more", chunked("abcde")).String())
	proxytest.Same(t, "switched off", "200 /off  abcdef", p.Do("POST", "/off", chunked("abcdef")).String())
	p.Counts("http.test.downstream_rq_too_large", 2)
}
