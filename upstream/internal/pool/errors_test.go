package pool

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/test/bubble"
)

// The pool knows some of net/http's HTTP/2 errors only by their text. This test fails if a release of Go rewords one.
// TestGoAwayCrossesARequest does that for the error after a GOAWAY.
func TestErrorsOfNetHTTPAreRecognised(t *testing.T) {
	for name, server := range map[string]func(far net.Conn){
		"unused connection lost": func(far net.Conn) { far.Close() },
		"no stream left": func(far net.Conn) {
			f := h2.NewFramer(far, nil)
			_, _ = f.WriteSettings(), f.WriteGoAway(0, h2.ErrCodeNo, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				defer far.Close()
				go func() { _, _ = io.Copy(io.Discard, far) }()
				transport := &http.Transport{
					DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }, Protocols: new(http.Protocols),
				}
				transport.Protocols.SetUnencryptedHTTP2(true)
				client, err := transport.NewClientConn(t.Context(), "http", "upstream:80")
				if err != nil {
					t.Fatal(err)
				}
				defer client.Close()
				server(far)
				synctest.Wait()
				if _, err := client.RoundTrip(request(t.Context(), "GET", "/", nil)); err == nil || !turnedAway(err) { //nolint:bodyclose // there is none
					t.Errorf("not recognised: %v", err)
				}
			})
		})
	}
}
