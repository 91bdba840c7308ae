package http1

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// seen is a request as a handler got it.
type seen struct {
	Line            string // method, scheme, host and target
	Header, Trailer http.Header
	Body            string
	Fault           string // the status and details of a refusal, or else the body's error
}

// readAll serves input that comes in pieces of a size, and answers each request once it has read it.
func readAll(input string, piece int, opts *Options) (requests []seen) {
	_ = NewServerConn(newScript(input, piece), nil, opts, new(httpio.HeadTimeouts)).Serve(handlerFunc(func(s httpio.ServerStream) {
		req := s.Request()
		body, err := io.ReadAll(req.Body)
		got := seen{Line: fmt.Sprint(req.Method, " ", req.Scheme, " ", req.Host, " ", req.RequestURI), Header: req.Header, Trailer: req.Trailer, Body: string(body)}
		if req.Refusal != nil {
			got, err = seen{}, req.Refusal
		}
		if refusal, ok := errors.AsType[*httpio.Refusal](err); ok {
			got = seen{Fault: fmt.Sprint(refusal.Status, " ", refusal.Details)}
		} else if err != nil {
			got = seen{Fault: err.Error()}
		}
		requests = append(requests, got)
		_ = s.WriteHead(http.StatusNotFound, nil, true)
	}))
	return requests
}

const (
	post        = "POST / HTTP/1.1\r\nHost: a\r\n"
	postChunked = post + "Transfer-Encoding: chunked\r\n\r\n"
)

var refusedRequests = map[string][]string{
	"400 http1.codec_error": {
		"\x16\x03\x01", "GET /\r\n", "GET / HTTP/1.1 \r\n", "GET / http/1.1\r\n", "GET\t/ HTTP/1.1\r\n", " GET / HTTP/1.1\r\n",
		"BREW / HTTP/1.1\r\n", "get / HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n\r\n", "GET / HTTP/1.1\r\r\n",
		post + "A : b\r\n\r\n", post + "A: b\r\n c\r\n\r\n", post + ": b\r\n\r\n", post + "A\r\n\r\n", post + "\rA: b\r\n\r\n",
		post + "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx", post + "Content-Length: 1, 1\r\n\r\nx", post + "Content-Length: +1\r\n\r\nx",
		post + "Content-Length:\r\n\r\n", post + "Content-Length: 0x1\r\n\r\nx", post + "Content-Length: 9223372036854775808\r\n\r\n",
		postChunked + "1\nx\r\n0\r\n\r\n", postChunked + "1\r\nx\n0\r\n\r\n", postChunked + "1\r\nxy\r\n0\r\n\r\n", postChunked + "0\r\n\n",
		postChunked + "0\r\nA: b\n\r\n", postChunked + "0\r\n A: b\r\n\r\n", postChunked + "\r\n", postChunked + " 0\r\n\r\n", postChunked + "0x0\r\n\r\n",
		postChunked + "-0\r\n\r\n", postChunked + "8000000000000000\r\n", postChunked + "0 1\r\n\r\n", postChunked + "0;\r\n\r\n",
		postChunked + "0;a\rb\r\n\r\n", postChunked + "0;a=\"\r\n\r\n", postChunked + "0;a=\"\\\"\r\n\r\n", postChunked + "0;" + strings.Repeat("a", maxChunkLine),
	},
	"400 http1.invalid_characters":                     {post + "A: b\rC: d\r\n\r\n", post + "A: \x00\r\n\r\n", post + "Transfer-Encoding: \vchunked\r\n\r\n"},
	"400 http1.content_length_and_chunked_not_allowed": {post + "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"},
	"400 http1.invalid_transfer_encoding":              {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"},
	"501 http1.invalid_transfer_encoding": {
		post + "Transfer-Encoding: gzip, chunked\r\n\r\n", post + "Transfer-Encoding: identity\r\n\r\n", post + "Transfer-Encoding:\r\n\r\n",
		post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", post + "Transfer-Encoding: chun\u212aed\r\n\r\n",
	},
	"400 http1.invalid_url": {
		"GET  / HTTP/1.1\r\n", "GET /\x7f HTTP/1.1\r\n", "GET * HTTP/1.1\r\nHost: a\r\n\r\n", "GET a HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET ftp://a/ HTTP/1.1\r\nHost: a\r\n\r\n", "GET http://u@a/ HTTP/1.1\r\nHost: a\r\n\r\n", "GET http:///a HTTP/1.1\r\nHost: a\r\n\r\n",
		"CONNECT / HTTP/1.1\r\nHost: a\r\n\r\n", "CONNECT a HTTP/1.1\r\nHost: a\r\n\r\n", "CONNECT :1 HTTP/1.1\r\nHost: a\r\n\r\n",
	},
	"400 http1.body_disallowed":   {"CONNECT a:1 HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx"},
	"400 missing_host_header":     {"GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost:\r\n\r\n", "GET http://a/ HTTP/1.1\r\n\r\n"},
	"400 http.invalid_authority":  {post + "Host: a\r\n\r\n", "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n"},
	"426 low_version":             {"GET / HTTP/1.0\r\n\r\n"},
	"505 http1.codec_error":       {"GET / HTTP/2.0\r\n"},
	"431 http1.too_many_headers":  {post + strings.Repeat("A: b\r\n", 100) + "\r\n", postChunked + "0\r\n" + strings.Repeat("A: b\r\n", 101) + "\r\n"},
	"431 http1.headers_too_large": {post + "A: " + strings.Repeat("b", 60<<10-6) + "\r\n\r\n", "GET /" + strings.Repeat("a", 64<<10), postChunked + "0\r\n" + strings.Repeat("a", 64<<10)},
}

func TestRefusedRequestsEndTheConnection(t *testing.T) {
	for want, inputs := range refusedRequests {
		for _, input := range inputs {
			for _, piece := range []int{1, 1 << 20} {
				same(t, fmt.Sprintf("%.80q in pieces of %d", input, piece), readAll(input+get, piece, new(Options)), []seen{{Fault: want}})
			}
		}
	}
}

func TestAcceptedRequests(t *testing.T) {
	none, big := http.Header{}, strings.Repeat("b", 60<<10-7)
	for _, c := range []struct {
		input string
		opts  Options
		want  seen
		last  bool
	}{
		{input: "\r\n\r\nGET //100%|é? HTTP/1.1\nHost: a:1\n\n", want: seen{Line: "GET  a:1 //100%|é?", Header: none}},
		{input: "OPTIONS http://a HTTP/1.1\r\nHost: a\r\n\r\n", want: seen{Line: "OPTIONS http a *", Header: none}},
		{input: "OPTIONS * HTTP/1.2\r\nHost: a\r\n\r\n", want: seen{Line: "OPTIONS  a *", Header: none}},
		{input: "GET HTTPS://b?q HTTP/1.1\r\nHost: a\r\n\r\n", want: seen{Line: "GET https b /?q", Header: none}},
		{input: "CONNECT [::1]:443 HTTP/1.1\r\nHost: a\r\n\r\n", want: seen{Line: "CONNECT  [::1]:443 [::1]:443", Header: none}, last: true},
		{input: "BREW / HTTP/1.1\r\nHost: a\r\n\r\n", opts: Options{CustomMethods: true}, want: seen{Line: "BREW  a /", Header: none}},
		{input: "GET / HTTP/1.0\r\n\r\n", opts: Options{HTTP10: true, HTTP10Host: "old"}, want: seen{Line: "GET  old /", Header: none}, last: true},
		{input: post + "A: " + big + "\r\n\r\n", want: seen{Line: "POST  a /", Header: http.Header{"A": {big}}}},
		{
			input: post + "pragma:no-cache \t\r\nUser-Agent: 1\r\nE:\r\nUSER-AGENT: 2\r\nContent-Length: 03\r\n\r\nGET",
			want:  seen{Line: "POST  a /", Body: "GET", Header: http.Header{"Pragma": {"no-cache"}, "User-Agent": {"1", "2"}, "E": {""}, "Content-Length": {"03"}}},
		},
		{
			input: postChunked + "1 ; a = \"\\\";\" ;b;c=d\r\nx\r\n00A  \r\n0123456789\r\n0\r\nA: b\r\n\r\n",
			want:  seen{Line: "POST  a /", Header: none, Body: "x0123456789"},
		},
		{
			input: postChunked + "0\r\nsum: 1\r\nHost: b\r\nContent-Length: 1\r\n\r\n", opts: Options{Trailers: true},
			want: seen{Line: "POST  a /", Header: none, Trailer: http.Header{"Sum": {"1"}}},
		},
		{
			input: post + "Content-Length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", opts: Options{AllowChunkedLength: true},
			want: seen{Line: "POST  a /", Header: none, Body: "x"}, last: true,
		},
	} {
		want := []seen{c.want, {Line: "GET  a /", Header: none}}
		if c.last {
			want = want[:1]
		}
		for _, piece := range []int{1, 7, 1 << 20} {
			same(t, fmt.Sprintf("%.80q in pieces of %d", c.input, piece), readAll(c.input+get, piece, &c.opts), want)
		}
	}
}

func TestABodyCutShortIsAnError(t *testing.T) {
	for _, input := range []string{post + "Content-Length: 2\r\n\r\nx", postChunked + "1\r\nx\r\n", postChunked + "0\r\n"} {
		same(t, input, readAll(input, 100, new(Options)), []seen{{Fault: httpio.ErrClientGone.Error()}})
	}
}

func TestResponseOnTheWire(t *testing.T) {
	sized := http.Header{"Content-Length": {"2"}}
	const start, old, oldKept = "HTTP/1.1 200 OK\r\n", "GET / HTTP/1.0\r\nHost: a\r\n\r\n", "GET / HTTP/1.0\r\nHost: a\r\nConnection: keep-alive\r\n\r\n"
	for name, c := range map[string]struct {
		request string
		status  int
		header  http.Header
		body    string // or "-" for a head that ends the response
		want    string
		kept    bool
	}{
		"sized":         {get, 200, sized, "ok", start + "content-length: 2\r\n\r\nok", true},
		"chunked":       {get, 200, http.Header{"Transfer-Encoding": {"gzip"}}, "ok", start + "transfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nsum: 1\r\n\r\n", true},
		"empty":         {get, 200, nil, "-", start + "content-length: 0\r\n\r\n", true},
		"bad fields":    {get, 200, http.Header{"A B": {"c"}, "A": {"\r\n"}, "Content-Length": {"x"}, "content-length": {"1"}}, "-", start + "content-length: 0\r\n\r\n", true},
		"HEAD":          {"HEAD" + get[3:], 200, sized, "ok", start + "content-length: 2\r\n\r\n", true},
		"no content":    {get, 204, sized, "ok", "HTTP/1.1 204 No Content\r\n\r\n", true},
		"not modified":  {get, 304, http.Header{"Content-Type": {"a/b"}}, "-", "HTTP/1.1 304 Not Modified\r\ncontent-type: a/b\r\n\r\n", true},
		"notes":         {get, 204, http.Header{"Etag": {"1"}, httpio.SpellingKey: {"ETag"}, httpio.ReasonKey: {"Fine"}}, "-", "HTTP/1.1 204 Fine\r\nETag: 1\r\n\r\n", true},
		"told to close": {get, 204, http.Header{"Connection": {"Close"}}, "-", "HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n", false},
		"unread body":   {post + "Content-Length: 27\r\n\r\n", 200, sized, "ok", start + "content-length: 2\r\nconnection: close\r\n\r\nok", false},
		"HTTP/1.0":      {old, 200, sized, "ok", "HTTP/1.0 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok", false},
		"1.0, kept":     {oldKept, 200, sized, "ok", "HTTP/1.0 200 OK\r\ncontent-length: 2\r\nconnection: keep-alive\r\n\r\nok", true},
		"1.0, unframed": {oldKept, 200, nil, "ok", "HTTP/1.0 200 OK\r\nconnection: close\r\n\r\nok", false},
		"too short":     {get, 200, sized, "o", "", false},
		"too long":      {get, 200, sized, "okay", "", false},
	} {
		socket, served := newScript(c.request+get, 1000), 0
		_ = NewServerConn(socket, nil, &Options{Trailers: true, HTTP10: true}, new(httpio.HeadTimeouts)).Serve(handlerFunc(func(s httpio.ServerStream) {
			served++
			if served == 1 && s.WriteHead(c.status, c.header, c.body == "-") == nil && c.body != "-" {
				if _, err := io.WriteString(s, c.body); err == nil {
					_ = s.End(http.Header{"Sum": {"1"}})
				}
			}
		}))
		same(t, name, socket.output.String(), c.want)
		same(t, name+" kept", served == 2, c.kept)
	}
}

type serverRig struct {
	*testing.T
	*peer
	conn    *ServerConn
	streams chan httpio.ServerStream
	release chan struct{} // lets a handler return
	result  chan error
}

var errWhole, errIdle = &httpio.Refusal{Status: 408, Details: "whole"}, &httpio.Refusal{Status: 408, Details: "idle"}

func withServer(t *testing.T, name string, f func(r serverRig)) {
	inBubble(t, name, func(t *testing.T) {
		near, p := newPeer(t)
		timeouts := &httpio.HeadTimeouts{Whole: httpio.Timeout{After: time.Minute, Refusal: errWhole}, Idle: httpio.Timeout{After: 40 * time.Second, Refusal: errIdle}}
		r := serverRig{t, p, NewServerConn(near, nil, new(Options), timeouts), make(chan httpio.ServerStream, 9), make(chan struct{}), make(chan error, 1)}
		defer close(r.release)
		go func() {
			r.result <- r.conn.Serve(handlerFunc(func(s httpio.ServerStream) {
				r.streams <- s
				<-r.release
			}))
		}()
		f(r)
	})
}

func (r serverRig) ask(text string) httpio.ServerStream {
	r.say(text)
	return <-r.streams
}

func (r serverRig) answer(s httpio.ServerStream) {
	must(r, s.WriteHead(http.StatusNoContent, nil, true))
	r.release <- struct{}{}
	synctest.Wait()
}

func (r serverRig) wantEnd(want error) {
	r.Helper()
	if err := <-r.result; !errors.Is(err, want) {
		r.Errorf("Serve gave %v, want %v", err, want)
	}
}

func TestAClientThatGoesIsNoticed(t *testing.T) {
	for name, pieces := range map[string][]string{
		"without a body":       {get},
		"with an unread body":  {post + "Content-Length: 2\r\n\r\n", "hi"},
		"after a next request": {get, get},
	} {
		withServer(t, name, func(r serverRig) {
			r.answer(r.ask(get))
			s, aborted := r.ask(pieces[0]), make(chan error, 2)
			s.Watch(watcherFunc(func(cause error) { aborted <- cause }))
			for _, piece := range pieces[1:] {
				time.Sleep(time.Second)
				r.say(piece)
			}
			r.Close()
			time.Sleep(watchDelay)
			synctest.Wait()
			same(r, "aborts", len(aborted), 1)
			r.release <- struct{}{}
			r.wantEnd(httpio.ErrClientGone)
		})
	}
}

func TestWhatIsReadAheadIsNotLost(t *testing.T) {
	withServer(t, "", func(r serverRig) {
		s := r.ask(post + "Content-Length: 40000\r\n\r\n")
		time.Sleep(time.Second)
		r.say(strings.Repeat("x", 40000) + get[:5])
		body, err := io.ReadAll(s.Request().Body)
		must(r, err)
		same(r, "body", string(body), strings.Repeat("x", 40000))
		time.Sleep(time.Second)
		r.answer(s)
		same(r, "next target", r.ask(get[5:]).Request().RequestURI, "/")
	})
}

func TestSlowHeads(t *testing.T) {
	for pieces, want := range map[int]struct {
		refusal *httpio.Refusal
		after   time.Duration
	}{1: {errIdle, 40 * time.Second}, 2: {errWhole, time.Minute}} {
		withServer(t, want.refusal.Details, func(r serverRig) {
			time.Sleep(time.Hour) // nothing has begun
			began := time.Now()
			for i := range pieces {
				r.say(get[i : i+1])
				time.Sleep(30 * time.Second)
			}
			s := <-r.streams
			same(r, "refusal", s.Request().Refusal, want.refusal)
			same(r, "time", time.Since(began), want.after)
			r.answer(s)
			r.wantEnd(nil)
		})
	}
}

func TestShutdownServesWhatHasBegun(t *testing.T) {
	const last = "HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n"
	withServer(t, "idle", func(r serverRig) {
		r.say("\r\n")
		r.conn.Shutdown()
		r.wantEnd(nil)
	})
	withServer(t, "half a head", func(r serverRig) {
		r.say(get[:5])
		r.conn.Shutdown()
		time.Sleep(time.Second)
		r.answer(r.ask(get[5:]))
		same(r, "response", r.text(), last)
		r.wantEnd(nil)
	})
	withServer(t, "half a response", func(r serverRig) {
		s := r.ask(get)
		must(r, s.WriteHead(http.StatusOK, nil, false))
		time.Sleep(time.Second)
		r.conn.Shutdown()
		must(r, s.End(nil))
		r.release <- struct{}{}
		same(r, "body", r.body(), "0\r\n\r\n")
		r.wantEnd(nil)
	})
	withServer(t, "draining", func(r serverRig) {
		r.conn.Drain()
		time.Sleep(time.Hour)
		r.answer(r.ask(get))
		same(r, "response", r.text(), last)
		r.wantEnd(nil)
	})
}

func TestClosingTheBodyLeavesTheResponseAlone(t *testing.T) {
	withServer(t, "", func(r serverRig) {
		s := r.ask(postChunked)
		time.AfterFunc(time.Second, func() { s.Request().Body.Close() })
		if _, err := io.ReadAll(s.Request().Body); !errors.Is(err, httpio.ErrStreamClosed) {
			r.Errorf("got %v", err)
		}
		must(r, s.WriteInterim(http.StatusEarlyHints, http.Header{"Link": {"a"}}))
		r.answer(s)
		same(r, "response", r.text(), "HTTP/1.1 103 Early Hints\r\nlink: a\r\n\r\nHTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
		r.wantEnd(nil)
	})
}

func TestServerTunnel(t *testing.T) {
	withServer(t, "", func(r serverRig) {
		s := r.ask("CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\nearly")
		time.Sleep(time.Second)
		tunnel, err := s.Tunnel(http.StatusOK, http.Header{"Content-Length": {"0"}})
		must(r, err)
		r.say(" and late\n")
		same(r, "read", firstLine(tunnel), "early and late\n")
		fmt.Fprint(tunnel, "hello")
		same(r, "written", r.text(), "HTTP/1.1 200 OK\r\n\r\nhello")
	})
}
