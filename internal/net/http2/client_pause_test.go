package http2

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestPausedConnectionGoesOnWhereItWas(t *testing.T) {
	ln := listen(t)
	server := &http.Server{Protocols: cleartext(), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Indexed"] = r.Header["Indexed"]
		_, _ = io.Copy(w, r.Body)
	})}
	go func() { _ = server.Serve(ln) }()
	defer server.Close()
	c := dial(t, ln.Addr().String())
	for i := range 50 {
		c.Resume()
		body := strings.Repeat("x", i*1000)
		req := request(t, "POST", "/", strings.NewReader(body))
		req.Header.Set("Indexed", "in both tables")
		if got := fetch(c, req); got.err != nil || got.body != body || got.resp.Header.Get("Indexed") != "in both tables" {
			t.Fatalf("request %d came back changed: %v", i, got.err)
		}
		c.Pause()
	}

	server.Close()
	c.Resume()
	if got := fetch(c, request(t, "GET", "/", nil)); got.err == nil {
		t.Error("a host that has left answered")
	}
	c.Pause()
	_, open := c.Capacity()
	equal(t, open, false)
}
