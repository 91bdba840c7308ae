package http1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

type clientRig struct {
	*testing.T
	*peer
	conn     *ClientConn
	socket   *faulty
	opts     *Options
	observer *observer
}

// faulty is a socket whose writes can be made to fail.
type faulty struct {
	net.Conn
	err atomic.Pointer[error]
}

func (f *faulty) failWith(err error) { f.err.Store(&err) }

func (f *faulty) Write(p []byte) (int, error) {
	if err := f.err.Load(); err != nil {
		return 0, *err
	}
	return f.Conn.Write(p)
}

func withClient(t *testing.T, name string, f func(r clientRig)) {
	inBubble(t, name, func(t *testing.T) {
		near, p := newPeer(t)
		r := clientRig{T: t, peer: p, socket: &faulty{Conn: near}, opts: &Options{MaxHeaderBytes: 1000, MaxHeaders: 10}, observer: new(observer)}
		r.conn = NewClientConn(r.socket, r.observer, r.opts)
		defer r.conn.Close()
		f(r)
	})
}

// start begins a round trip, and returns a function that waits for its result.
func (r clientRig) start(req *http.Request) func() (*http.Response, error) {
	var resp *http.Response
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		resp, err = r.conn.RoundTrip(req)
	}()
	synctest.Wait()
	return func() (*http.Response, error) {
		<-done
		return resp, err
	}
}

// answer makes a round trip in which the host says text.
func (r clientRig) answer(req *http.Request, text string) *http.Response {
	r.Helper()
	result := r.start(req)
	r.say(text)
	resp, err := result()
	must(r, err)
	return resp
}

func (r clientRig) get() *http.Request { return request(r.Context(), "GET", nil) }

func (r clientRig) wantBody(resp *http.Response, want string) {
	r.Helper()
	got, err := io.ReadAll(resp.Body)
	must(r, err)
	same(r, "the response's body", string(got), want)
}

func (r clientRig) wantError(got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Errorf("got %v, want %v", got, want)
	}
}

// wantKept checks that the connection serves another request, or else that it is closed, has said so once, and sends none.
func (r clientRig) wantKept(kept bool) {
	r.Helper()
	_, hungUp := r.heard()
	_, open := r.conn.Capacity()
	same(r, "open, hung up and reported", [3]bool{open, hungUp, len(r.observer.causes) == 1}, [3]bool{kept, !kept, !kept})
	if kept {
		r.wantBody(r.answer(r.get(), ok), "ok")
		return
	}
	_, err := r.conn.RoundTrip(r.get())
	r.wantError(err, httpio.ErrUnusable)
}

// source is a request's body that counts how often it is closed.
type source struct {
	io.Reader
	closes int
}

func (s *source) Close() error {
	s.closes++
	return nil
}

// atHand is a body whose reads never wait.
type atHand struct{ io.Reader }

func (atHand) Close() error { return nil }
func (atHand) Ready() bool  { return true }
func (atHand) Wait()        {}

func TestWhichResponsesKeepTheConnection(t *testing.T) {
	long := strings.Repeat("x", 50_000)
	for name, c := range map[string]struct {
		method, response, body string
		kept                   bool
	}{
		"known length":      {"GET", ok, "ok", true},
		"chunked":           {"GET", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", "ok", true},
		"no content":        {"GET", "HTTP/1.1 204 No Content\r\n\r\n", "", true},
		"not modified":      {"GET", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", "", true},
		"no reason":         {"GET", "HTTP/1.1 200\nContent-Length: 0\n\n", "", true},
		"HEAD":              {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", "", true},
		"long body":         {"GET", "HTTP/1.1 200 OK\r\nContent-Length: 50000\r\n\r\n" + long, long, true},
		"HTTP/1.0, kept":    {"GET", "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok", "ok", true},
		"close":             {"GET", "HTTP/1.1 200 OK\r\nConnection: x, Close\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		"HTTP/1.0":          {"GET", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		"no time to idle":   {"GET", "HTTP/1.1 200 OK\r\nKeep-Alive: timeout=0\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		"a second response": {"GET", ok + ok, "ok", false},
		"HEAD with a body":  {"HEAD", ok, "", false},
		"refused CONNECT":   {"CONNECT", "HTTP/1.1 403 No\r\nContent-Length: 2\r\n\r\nno", "no", false},
	} {
		withClient(t, name, func(r clientRig) {
			r.wantBody(r.answer(request(r.Context(), c.method, nil), c.response), c.body)
			same(r, "bytes read and written", [2]int{r.observer.read, r.observer.written}, [2]int{len(c.response), len(r.text())})
			r.wantKept(c.kept)
		})
	}
	withClient(t, "the request asks to close", func(r clientRig) {
		req := r.get()
		req.Close = true
		r.wantBody(r.answer(req, ok), "ok")
		r.wantKept(false)
	})
	withClient(t, "body closed unread", func(r clientRig) {
		resp := r.answer(r.get(), ok)
		resp.Body.Close()
		_, err := resp.Body.Read(make([]byte, 2))
		r.wantError(err, http.ErrBodyReadAfterClose)
		r.wantKept(false)
	})
	withClient(t, "old body used during the next request", func(r clientRig) {
		ctx, cancel := context.WithCancel(r.Context())
		old := r.answer(request(ctx, "GET", nil), ok)
		r.wantBody(old, "ok")
		next := r.answer(r.get(), ok)
		r.wantBody(old, "")
		old.Body.Close()
		cancel()
		r.wantBody(next, "ok")
		r.wantKept(true)
	})
}

func TestErrorsSayWhatTheHostHasDone(t *testing.T) {
	const start = "HTTP/1.1 200 OK\r\n"
	for text, want := range map[string]error{
		"":                              httpio.ErrNoResponse,
		"HTT":                           httpio.ErrReset,
		ok[:len(ok)-1]:                  httpio.ErrReset,
		"220 mail ready":                httpio.ErrProtocol,
		"HTTP/1.1 100 Continue\r\n\r\n": httpio.ErrReset,
		"HTTP/2.0 200 OK\r\n\r\n":       httpio.ErrProtocol,
		"HTTP/1.1 099 Low\r\n\r\n":      httpio.ErrProtocol,
		"HTTP/1.1 2000 OK\r\n\r\n":      httpio.ErrProtocol,
		"HTTP/1.1 204 None\r\nContent-Length: 1\r\n\r\n":                           httpio.ErrProtocol,
		"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n":           httpio.ErrProtocol,
		"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n":          httpio.ErrProtocol,
		strings.Repeat("HTTP/1.1 102 Wait\r\n\r\n", 101) + ok:                      httpio.ErrProtocol,
		start + "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n":                    httpio.ErrReset,
		start + "Transfer-Encoding: chunked\r\n\r\n2\r\nokay":                      httpio.ErrProtocol,
		start + "Transfer-Encoding: gzip\r\n\r\n":                                  httpio.ErrProtocol,
		start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": httpio.ErrProtocol,
		start + "Content-Length:\r\n 0\r\n\r\n":                                    httpio.ErrProtocol,
		start + "Content-Length : 0\r\n\r\n":                                       httpio.ErrProtocol,
		start + strings.Repeat("A: b\r\n", 11) + "\r\n":                            httpio.ErrProtocol,
		start + "A: " + strings.Repeat("b", 1000) + "\r\n\r\n":                     httpio.ErrProtocol,
		start + "A:" + strings.Repeat(" ", 2000):                                   httpio.ErrProtocol,
	} {
		withClient(t, fmt.Sprintf("%.70q", text), func(r clientRig) {
			result := r.start(r.get())
			r.say(text)
			r.Close()
			resp, err := result()
			if err == nil {
				_, err = io.ReadAll(resp.Body)
			}
			for _, kind := range []error{httpio.ErrUnprocessed, httpio.ErrNoResponse, httpio.ErrReset, httpio.ErrProtocol, io.EOF} {
				if errors.Is(err, kind) != errors.Is(want, kind) {
					r.Errorf("got %v, want %v", err, want)
				}
			}
			r.wantKept(false)
			same(r, "reported as a protocol error", errors.Is(r.observer.causes[0], httpio.ErrProtocol), errors.Is(want, httpio.ErrProtocol))
		})
	}
	withClient(t, "nothing was written", func(r clientRig) {
		r.socket.failWith(syscall.EPIPE)
		_, err := r.conn.RoundTrip(r.get())
		r.wantError(err, httpio.ErrUnprocessed)
		r.wantKept(false)
	})
	withClient(t, "the host answers and stops reading", func(r clientRig) {
		r.socket.failWith(syscall.EPIPE)
		resp := r.answer(request(r.Context(), "POST", strings.NewReader("data")), "HTTP/1.1 413 Large\r\nContent-Length: 2\r\n\r\n")
		time.Sleep(time.Minute)
		r.say("no")
		r.wantBody(resp, "no")
		r.wantKept(false)
	})
}

func TestResponseHeadPassesAsSent(t *testing.T) {
	withClient(t, "", func(r clientRig) {
		r.opts.Trailers = true
		resp := r.answer(r.get(), "HTTP/1.1 200 Fine\r\nPragma: no-cache\r\nset-cookie: a\r\nFolded: x\r\n\t y\r\nSet-Cookie: b\r\n"+
			"Connection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nsum: 1\r\nHost: b\r\n\r\n")
		same(r, "header", resp.Header, http.Header{"Pragma": {"no-cache"}, "Set-Cookie": {"a", "b"}, "Folded": {"x y"}, "Connection": {"keep-alive"}})
		r.wantBody(resp, "")
		same(r, "status", resp.Status, "200 Fine")
		same(r, "trailer", resp.Trailer, http.Header{"Sum": {"1"}})
	})
}

func TestRequestOnTheWire(t *testing.T) {
	fields := httpio.NewHeader([]httpio.Field{{Name: "Z", Value: "1"}, {Name: "Content-Length", Value: "9"}, {Name: "X-A_b", Value: "2"}, {Name: "Z", Value: "3"}}, 0)
	for want, prepare := range map[string]func(*http.Request, *Options){
		"GET / HTTP/1.1\r\nhost: shop.test\r\n\r\n":                      func(*http.Request, *Options) {},
		"GET http://shop.test/ HTTP/1.1\r\nhost: shop.test\r\n\r\n":      func(_ *http.Request, o *Options) { o.SendAbsoluteURL = true },
		"GET //100%|? HTTP/1.1\r\nhost: shop.test\r\n\r\n":               func(req *http.Request, _ *Options) { httpio.SetTarget(req, "//100%|?") },
		"PUT / HTTP/1.1\r\nhost: shop.test\r\ncontent-length: 0\r\n\r\n": func(req *http.Request, _ *Options) { req.Method = "PUT" },
		"GET / HTTP/1.1\r\nhost: shop.test\r\nz: 1\r\nz: 3\r\ncontent-length: 0\r\nx-a_b: 2\r\n\r\n": func(req *http.Request, _ *Options) {
			req.Header = fields
		},
		"GET / HTTP/1.1\r\nHost: shop.test\r\nZ: 1\r\nZ: 3\r\nContent-Length: 2\r\nX-A_B: 2\r\n\r\nhi": func(req *http.Request, o *Options) {
			req.Header, req.Body, req.ContentLength, o.ProperCase = fields, atHand{strings.NewReader("hi")}, 2, true
		},
		"GET / HTTP/1.1\r\nHOST: shop.test\r\nSOAPAction: buy\r\n\r\n": func(req *http.Request, _ *Options) {
			req.Header = http.Header{"Soapaction": {"buy"}, "Empty": nil, "host": {"b"}, httpio.SpellingKey: {"HOST", "SOAPAction"}}
		},
		"GET / HTTP/1.1\r\nhost: shop.test\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n": func(req *http.Request, _ *Options) {
			req.Header = http.Header{"content-length": {"1"}, "Content-Length": {"1"}, "Transfer-Encoding": {"gzip"}}
			req.Body, req.Trailer = atHand{strings.NewReader("hi")}, http.Header{"Sum": {"1"}}
		},
		"GET / HTTP/1.1\r\nhost: shop.test\r\ntransfer-encoding: chunked\r\n\r\n0\r\nsum: 1\r\n\r\n": func(req *http.Request, o *Options) {
			req.Body, req.Trailer, o.Trailers = atHand{http.NoBody}, http.Header{"Sum": {"1", "\r\n"}, "content-length": {"1"}}, true
		},
	} {
		withClient(t, fmt.Sprintf("%q", want), func(r clientRig) {
			req := r.get()
			prepare(req, r.opts)
			r.wantBody(r.answer(req, ok), "ok")
			packets, _ := r.heard()
			same(r, "packets", packets, []string{want})
			r.wantKept(true)
		})
	}
}

func TestIdleConnectionEndsWhenTheHostSpeaks(t *testing.T) {
	for name, speak := range map[string]func(clientRig){
		"hang-up": func(r clientRig) { r.Close() },
		"408":     func(r clientRig) { r.say("HTTP/1.1 408 Timeout\r\n\r\n") },
	} {
		for used := range 3 {
			withClient(t, fmt.Sprint(name, " after ", used), func(r clientRig) {
				for range used {
					r.wantKept(true)
					time.Sleep(time.Second)
				}
				speak(r)
				time.Sleep(watchDelay)
				r.wantKept(false)
			})
		}
	}
}

func TestKeepAliveTimeout(t *testing.T) {
	for header, keep := range map[string]time.Duration{
		"timeout=5, max=100": 4 * time.Second, "max=9,Timeout=1": 750 * time.Millisecond, "timeout=5\r\nKeep-Alive: max=100": 4 * time.Second,
	} {
		withClient(t, header, func(r clientRig) {
			for range 2 {
				r.answer(r.get(), "HTTP/1.1 204 OK\r\nKeep-Alive: "+header+"\r\n\r\n")
				time.Sleep(keep - 1)
			}
			time.Sleep(time.Nanosecond)
			r.wantKept(false)
			same(r, "cause", r.observer.causes, []error{nil})
		})
	}
}

func TestRefusedRequestsSendNothing(t *testing.T) {
	for want, spoil := range map[string]func(*http.Request){
		`invalid method "GET /x"`:                                 func(req *http.Request) { req.Method = "GET /x" },
		`invalid header name "A B"`:                               func(req *http.Request) { req.Header["A B"] = []string{"c"} },
		`invalid value of header "Cookie"`:                        func(req *http.Request) { req.Header.Set("Cookie", "a\r\nB: c") },
		`invalid host ""`:                                         func(req *http.Request) { req.Host, req.URL.Host = "", "" },
		"a CONNECT request has a body":                            func(req *http.Request) { req.Method = "CONNECT" },
		"the request's target has a space or a control character": func(req *http.Request) { req.URL.RawQuery = "a b" },
	} {
		withClient(t, want, func(r clientRig) {
			body := &source{Reader: strings.NewReader("data")}
			req := request(r.Context(), "POST", body)
			spoil(req)
			_, err := r.conn.RoundTrip(req)
			same(r, "error, output and closes", fmt.Sprint(err, r.text(), body.closes), want+"1")
			r.wantKept(true)
		})
	}
	withClient(t, "in use", func(r clientRig) {
		first := r.answer(r.get(), ok)
		_, err := r.conn.RoundTrip(r.get())
		r.wantError(err, httpio.ErrUnusable)
		r.wantBody(first, "ok")
		r.wantKept(true)
	})
}

func TestCancellation(t *testing.T) {
	gone := errors.New("the caller has gone")
	for cause, want := range map[error]error{gone: gone, io.EOF: context.Canceled} {
		for _, sent := range []string{"", ok[:10], ok[:len(ok)-1], "HTTP/1.1 200 OK\r\n\r\nunframed"} {
			withClient(t, fmt.Sprint(cause, " after ", len(sent)), func(r clientRig) {
				ctx, cancel := context.WithCancelCause(r.Context())
				result := r.start(request(ctx, "GET", nil))
				r.say(sent)
				time.AfterFunc(time.Second, func() { cancel(cause) })
				resp, err := result()
				if err == nil {
					_, err = io.ReadAll(resp.Body)
				}
				r.wantError(err, want)
				r.wantKept(false)
			})
		}
	}
	inBubble(t, "while the host does not read", func(t *testing.T) {
		near, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := NewClientConn(near, new(observer), new(Options)).RoundTrip(request(ctx, "GET", nil)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
	withClient(t, "Close interrupts Read", func(r clientRig) {
		resp := r.answer(r.get(), ok[:len(ok)-1])
		time.AfterFunc(time.Second, func() { resp.Body.Close() })
		_, err := io.ReadAll(resp.Body)
		r.wantError(err, http.ErrBodyReadAfterClose)
		r.wantKept(false)
	})
}

func TestUploads(t *testing.T) {
	for length, first := range map[int64]string{4: "da", -1: "2\r\nda\r\n"} {
		withClient(t, fmt.Sprint("both ways at once, length ", length), func(r clientRig) {
			from, to := io.Pipe()
			req := request(r.Context(), "POST", from)
			req.ContentLength = length
			resp := r.answer(req, ok)
			fmt.Fprint(to, "da")
			same(r, "body so far", r.body(), first)
			fmt.Fprint(to, "ta")
			to.Close()
			synctest.Wait()
			r.wantBody(resp, "ok")
			r.wantKept(true)
		})
	}
	withClient(t, "the response ends first", func(r clientRig) {
		from, _ := io.Pipe()
		r.wantBody(r.answer(request(r.Context(), "POST", from), ok), "ok")
		r.wantKept(false)
	})
	fault := errors.New("bad disk")
	for name, c := range map[string]struct {
		length int64
		body   io.Reader
		sent   string
		want   error
	}{
		"fails":                     {-1, io.MultiReader(strings.NewReader("da"), iotest.ErrReader(fault)), "2\r\nda\r\n", fault},
		"fails after its last byte": {2, io.MultiReader(strings.NewReader("da"), iotest.ErrReader(fault)), "", fault},
		"is too short":              {4, strings.NewReader("da"), "da", errBodyLength},
		"is too long":               {2, iotest.OneByteReader(strings.NewReader("data")), "d", errBodyLength},
	} {
		withClient(t, "the body "+name, func(r clientRig) {
			body := &source{Reader: c.body}
			req := request(r.Context(), "POST", body)
			req.ContentLength = c.length
			_, err := r.conn.RoundTrip(req)
			r.wantError(err, c.want)
			same(r, "body, which must not look complete", r.body(), c.sent)
			same(r, "closes", body.closes, 1)
			r.wantKept(false)
		})
	}
	withClient(t, "a bad response does not wait for the body", func(r clientRig) {
		from, _ := io.Pipe()
		result := r.start(request(r.Context(), "POST", from))
		r.say("junk\r\n")
		_, err := result()
		r.wantError(err, httpio.ErrProtocol)
	})
	// EPIPE says that the host had closed in good order first.
	for written, want := range map[error]error{syscall.ECONNRESET: httpio.ErrReset, syscall.EPIPE: nil} {
		withClient(t, fmt.Sprint("an unframed response, and the upload meets ", written), func(r clientRig) {
			from, to := io.Pipe()
			resp := r.answer(request(r.Context(), "POST", from), "HTTP/1.1 200 OK\r\n\r\nsome")
			r.socket.failWith(written)
			fmt.Fprint(to, "data")
			synctest.Wait()
			r.Close()
			_, err := io.ReadAll(resp.Body)
			r.wantError(err, want)
		})
	}
}

func TestExpectContinue(t *testing.T) {
	for name, c := range map[string]struct {
		first   string
		silence time.Duration
		sent    bool
		last    string
	}{
		"granted": {first: "HTTP/1.1 100 Continue\r\n\r\n", sent: true, last: ok},
		"ignored": {silence: httpio.ContinueTimeout, sent: true, last: ok},
		"refused": {first: "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nok"},
	} {
		withClient(t, name, func(r clientRig) {
			req := request(r.Context(), "POST", strings.NewReader("data"))
			req.Header.Set("Expect", "100-continue")
			result := r.start(req)
			packets, _ := r.heard()
			same(r, "packets before the verdict", len(packets), 1)
			same(r, "body before the verdict", r.body(), "")
			r.say(c.first)
			time.Sleep(c.silence)
			same(r, "body sent", r.body() == "data", c.sent)
			r.say(c.last)
			resp, err := result()
			must(r, err)
			r.wantBody(resp, "ok")
			r.wantKept(c.sent)
		})
	}
}

func TestInterimResponsesReachTheHook(t *testing.T) {
	withClient(t, "", func(r clientRig) {
		var got []string
		ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{Got1xxResponse: func(code int, h textproto.MIMEHeader) error {
			got = append(got, fmt.Sprint(code, h.Get("Link")))
			return nil
		}})
		r.wantBody(r.answer(request(ctx, "GET", nil), "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n"+ok), "ok")
		same(r, "interim responses", got, []string{"103</a>", "100"})
	})
}

func TestWritingReachesTheHooks(t *testing.T) {
	for name, c := range map[string]struct {
		body io.Reader
		want string
	}{
		"no body":    {nil, "<nil>"},
		"a body":     {strings.NewReader("text"), "<nil>"},
		"a bad body": {iotest.ErrReader(errors.New("it broke")), "it broke"},
	} {
		withClient(t, name, func(r clientRig) {
			var got []string
			ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
				WroteHeaders: func() { got = append(got, "head") },
				WroteRequest: func(info httptrace.WroteRequestInfo) { got = append(got, fmt.Sprint(info.Err)) },
			})
			r.start(request(ctx, "POST", c.body))
			same(r, "calls", got, []string{"head", c.want})
		})
	}
}

func TestATraceHearsOfAWriteBeforeItsAnswerComes(t *testing.T) {
	near, far := sockets(t, false)
	conn := NewClientConn(near, new(observer), new(Options))
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { _, _ = io.WriteString(far, ok) }})
	for range 2 { // a kept connection sends in another way
		resp, err := conn.RoundTrip(request(ctx, "GET", nil))
		must(t, err)
		body, err := io.ReadAll(resp.Body)
		must(t, err)
		must(t, resp.Body.Close())
		same(t, "the body", string(body), "ok")
	}
}

func TestClientTunnelOutlivesTheContext(t *testing.T) {
	for method, answer := range map[string]string{
		"GET":     "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n",
		"CONNECT": "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n",
	} {
		withClient(t, method, func(r clientRig) {
			ctx, cancel := context.WithCancel(r.Context())
			req := request(ctx, method, nil)
			req.Header.Set("Upgrade", "chat")
			tunnel := r.answer(req, answer+"early").Body.(httpio.ClientTunnel)
			cancel()
			r.say(" and late\n")
			same(r, "read", firstLine(tunnel), "early and late\n")
			fmt.Fprint(tunnel, "hello")
			same(r, "written", r.body(), "hello")
			tunnel.Close()
			r.wantKept(false)
		})
	}
}
