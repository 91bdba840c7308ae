package pool

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/bubble"
)

// The pool knows some of net/http's errors only by their text. This test fails if a release of Go rewords one.
// TestGoAwayCrossesARequest does that for the error after a GOAWAY.
func TestErrorsOfNetHTTPAreRecognised(t *testing.T) {
	say := func(text string) func(net.Conn) { return func(far net.Conn) { _, _ = io.WriteString(far, text) } }
	hangUp := func(far net.Conn) { far.Close() }
	for name, c := range map[string]struct {
		h2         bool
		server     func(far net.Conn)
		recognises func(error) bool
	}{
		"idle HTTP/1 connection closed": {false, hangUp, closedWhileIdle},
		"408 on an idle connection":     {false, say("HTTP/1.1 408 Timeout\r\n\r\n"), closedWhileIdle},
		"bytes on an idle connection":   {false, say("goodbye"), closedWhileIdle},
		"unused HTTP/2 connection lost": {true, hangUp, turnedAway},
		"no stream left": {true, func(far net.Conn) {
			f := h2.NewFramer(far, nil)
			_, _ = f.WriteSettings(), f.WriteGoAway(0, h2.ErrCodeNo, nil)
		}, turnedAway},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				defer far.Close()
				go func() { _, _ = io.Copy(io.Discard, far) }()
				transport := &http.Transport{
					DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }, Protocols: new(http.Protocols),
				}
				transport.Protocols.SetHTTP1(!c.h2)
				transport.Protocols.SetUnencryptedHTTP2(c.h2)
				client, err := transport.NewClientConn(t.Context(), "http", "upstream:80")
				if err != nil {
					t.Fatal(err)
				}
				defer client.Close()
				c.server(far)
				synctest.Wait()
				if _, err := client.RoundTrip(request(t.Context(), "GET", "/", nil)); err == nil || !c.recognises(err) { //nolint:bodyclose // there is none
					t.Errorf("not recognised: %v", err)
				}
			})
		})
	}
}
