package http1

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

// outcome is all that the two ends see of one round trip.
type outcome struct {
	Request         string
	Status          int // 0 after an error
	Header, Trailer http.Header
	Body            string
	Complete, Kept  bool
}

// converse has the server give an answer in two packets, and then hang up or stay silent.
func converse(t *testing.T, client http.RoundTripper, s *server, method string, answer [2]string, hangUp bool) (o outcome) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var body io.Reader
	if method == "POST" {
		body = strings.NewReader("data")
	}
	result := start(client, request(ctx, method, body))
	packets, _ := s.heard()
	o.Request = strings.Join(packets, "")
	go func() {
		for _, packet := range answer {
			if packet != "" {
				_, _ = io.WriteString(s, packet)
			}
		}
		if hangUp {
			s.Close()
		}
	}()
	if resp, err := result(); err == nil {
		defer time.AfterFunc(time.Hour, func() { s.Close() }).Stop() // an upgrade outlives the context
		text, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		o.Status, o.Header, o.Trailer, o.Body, o.Complete = resp.StatusCode, resp.Header, resp.Trailer, string(text), err == nil
	}
	synctest.Wait()
	_, hungUp := s.heard()
	o.Kept = !hungUp
	return o
}

// FuzzAgainstClientConn checks that, whatever a server says, Conn does what net/http's own client does.
func FuzzAgainstClientConn(f *testing.F) {
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard) // net/http logs what comes on an idle connection
	for _, answer := range []string{
		"", "junk", ok, ok + ok, ok[:len(ok)-1],
		"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.1 200 OK\r\n\r\nto the end",
		"HTTP/1.1 304 Same\r\nTransfer-Encoding: chunked\r\n\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n2\r\nok\r\n0\r\nSum: 1\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n\r\n" + ok,
		"HTTP/1.1 101 Switch\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\nhello",
		"HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", headLimit) + "\r\n\r\n",
	} {
		for mode := range uint8(6) {
			f.Add(answer, uint16(len(answer)/2), mode)
		}
	}
	f.Fuzz(func(t *testing.T, text string, split uint16, mode uint8) {
		bubble.Test(t, func(t *testing.T) {
			at := min(int(split), len(text))
			method, answer, hangUp := [...]string{"GET", "HEAD", "POST"}[mode%3], [2]string{text[:at], text[at:]}, mode%2 == 0

			near, s := newServer(t)
			got := converse(t, New(near, headLimit), s, method, answer, hangUp)

			near, s = newServer(t)
			peer, err := (&http.Transport{
				DialContext:        func(context.Context, string, string) (net.Conn, error) { return near, nil },
				DisableCompression: true, MaxResponseHeaderBytes: headLimit,
			}).NewClientConn(t.Context(), "http", "shop.test:80")
			if err != nil {
				t.Fatal(err)
			}
			defer peer.Close()
			same(t, "outcome", got, converse(t, peer, s, method, answer, hangUp))
		})
	})
}
