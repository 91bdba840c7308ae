package http1

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
)

// comparableFields leaves out the fields that net/http adds, removes or rewrites.
func comparableFields(h http.Header) http.Header {
	h = maps.Clone(h)
	for _, name := range []string{"Host", "Cache-Control", "Connection", "Trailer", "Content-Length"} {
		delete(h, name)
	}
	return h
}

// FuzzServer checks that the reading of requests does not depend on how they arrive, that it agrees with net/http's as
// far as both accept them, and that a request which is passed on is read the same again.
func FuzzServer(f *testing.F) {
	for _, inputs := range refusedRequests {
		for _, input := range inputs {
			f.Add(input[:min(len(input), 200)]+get, uint8(1))
		}
	}
	f.Add(get+postChunked+"1;a=\"b\"\r\nx\r\n0\r\nA: b\r\n\r\n"+post+"Content-Length: 1\r\nA: b\r\na: c\r\n\r\nx"+get, uint8(3))
	f.Fuzz(func(t *testing.T, input string, piece uint8) {
		opts := &Options{Trailers: true, HTTP10: true, CustomMethods: true}
		requests := readAll(input, 1<<20, opts)
		if len(input) < 50<<10 { // beyond the limit, which refusal comes first does depend on the pieces
			pieces := readAll(input, int(piece)+1, opts)
			same(t, "accepted in pieces", accepted(pieces), accepted(requests))
		}
		theirs := bufio.NewReader(strings.NewReader(input))
		for _, ours := range accepted(requests) {
			passOn(t, ours, opts)
			req, err := http.ReadRequest(theirs)
			if err != nil {
				return
			}
			body, err := io.ReadAll(req.Body)
			if err != nil {
				return
			}
			same(t, "method and body", [2]string{strings.Fields(ours.Line)[0], ours.Body}, [2]string{req.Method, string(body)})
			same(t, "fields", comparableFields(ours.Header), comparableFields(req.Header))
		}
	})
}

func accepted(requests []seen) []seen {
	if n := len(requests); n > 0 && requests[n-1].Fault != "" {
		requests = requests[:n-1]
	}
	return append([]seen{}, requests...)
}

func passOn(t *testing.T, got seen, opts *Options) {
	socket := newScript("", 1)
	req := request(t.Context(), "POST", atHand{strings.NewReader(got.Body)})
	req.Header, req.Trailer = maps.Clone(got.Header), got.Trailer
	delete(req.Header, "Expect")
	if len(got.Body) > 1000 || len(got.Header) > 20 {
		return // it might be sent by a goroutine, or pass a limit
	}
	_, _ = NewClientConn(socket, new(observer), opts).RoundTrip(req) // nobody answers
	if again := readAll(socket.output.String(), 1<<20, opts); len(again) != 1 {
		t.Errorf("%q is %d requests", socket.output.String(), len(again))
	} else if again[0].Fault == "" {
		same(t, "body passed on", again[0].Body, got.Body)
		same(t, "fields passed on", comparableFields(again[0].Header), comparableFields(req.Header))
	}
}

type answer struct {
	Status int
	Header http.Header
	Body   string
}

func readAnswer(resp *http.Response, err error) *answer {
	if err != nil || resp.StatusCode < http.StatusOK {
		return nil
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil
	}
	for _, values := range resp.Header { // folded lines may be joined by any amount of space
		for i, value := range values {
			values[i] = strings.Join(strings.Fields(value), " ")
		}
	}
	return &answer{resp.StatusCode, comparableFields(resp.Header), string(body)}
}

// FuzzClient does the like for responses.
func FuzzClient(f *testing.F) {
	for _, seed := range []string{
		ok + ok, "HTTP/1.0 404\nA: b\n c\n\nbody", "HTTP/1.1 103 Hints\r\n\r\n" + ok, "HTTP/1.1 304 Same\r\nContent-Length: 1\r\n\r\n",
		"HTTP/1.1 200 OK\r\nKeep-Alive: timeout=1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n",
	} {
		f.Add(seed, uint8(2), false)
	}
	f.Fuzz(func(t *testing.T, input string, piece uint8, head bool) {
		req := request(t.Context(), map[bool]string{false: "GET", true: "HEAD"}[head], nil)
		ask := func(piece int) *answer {
			conn := NewClientConn(newScript(input, piece), new(observer), &Options{Trailers: true})
			defer conn.Close()
			return readAnswer(conn.RoundTrip(req))
		}
		ours := ask(1 << 20)
		same(t, "in pieces", ask(int(piece)+1), ours)
		if theirs := readAnswer(http.ReadResponse(bufio.NewReader(strings.NewReader(input)), req)); ours != nil && theirs != nil {
			same(t, "beside net/http", ours, theirs)
		}
	})
}
