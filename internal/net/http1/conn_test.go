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
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestWhichResponsesKeepTheConnection(t *testing.T) {
	for name, c := range map[string]struct {
		method, response, body string
		kept                   bool
	}{
		"known length":       {"GET", ok, "ok", true},
		"chunked":            {"GET", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", "ok", true},
		"no content":         {"GET", "HTTP/1.1 204 No Content\r\n\r\n", "", true},
		"HEAD":               {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", "", true},
		"body past the head": {"GET", "HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\n" + strings.Repeat("x", 5000), strings.Repeat("x", 5000), true},
		"close":              {"GET", "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		"HTTP/1.0":           {"GET", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		"a second response":  {"GET", ok + ok, "ok", false},
		"HEAD with a body":   {"HEAD", ok, "", false},
		"101 of no protocol": {"GET", "HTTP/1.1 101 Switching Protocols\r\n\r\n", "", false},
	} {
		run(t, name, func(r rig) {
			r.wantBody(r.answer(request(r.Context(), c.method, nil), c.response), c.body)
			r.wantKept(c.kept)
		})
	}
	run(t, "the request asks to close", func(r rig) {
		req := request(r.Context(), "GET", nil)
		req.Close = true
		r.wantBody(r.answer(req, ok), "ok")
		r.wantKept(false)
	})
	run(t, "body closed unread", func(r rig) {
		resp := r.answer(request(r.Context(), "GET", nil), ok)
		resp.Body.Close()
		if _, err := resp.Body.Read(make([]byte, 2)); !errors.Is(err, http.ErrBodyReadAfterClose) {
			r.Errorf("a closed body gave %v", err)
		}
		r.wantKept(false)
	})
	run(t, "old body used during the next request", func(r rig) {
		ctx, cancel := context.WithCancel(r.Context())
		old := r.answer(request(ctx, "GET", nil), ok)
		r.wantBody(old, "ok")
		next := r.answer(request(r.Context(), "GET", nil), ok)
		r.wantBody(old, "")
		old.Body.Close()
		cancel()
		r.wantBody(next, "ok")
		r.wantKept(true)
	})
}

func TestIdleConnectionEndsWhenTheServerSpeaks(t *testing.T) {
	for name, speak := range map[string]func(rig){
		"hang-up": func(r rig) { r.Close() },
		"408":     func(r rig) { r.say("HTTP/1.1 408 Timeout\r\n\r\n") },
		"200":     func(r rig) { r.say(ok) },
	} {
		for used := range 2 {
			run(t, fmt.Sprint(name, " after ", used), func(r rig) {
				for range used {
					r.wantKept(true)
				}
				speak(r)
				r.wantKept(false)
			})
		}
	}
}

func TestRefusedRequestsSendNothing(t *testing.T) {
	for want, spoil := range map[string]func(*http.Request){
		`invalid method "GET /x"`:           func(req *http.Request) { req.Method = "GET /x" },
		`invalid header name "A B"`:         func(req *http.Request) { req.Header["A B"] = []string{"c"} },
		`invalid value of header "Cookie"`:  func(req *http.Request) { req.Header.Set("Cookie", "a\r\nB: c") },
		`invalid value of header "Summary"`: func(req *http.Request) { req.Trailer = http.Header{"Summary": {"\x00"}} },
		"the request names no host":         func(req *http.Request) { req.Host, req.URL.Host = "", "" },
	} {
		run(t, want, func(r rig) {
			body := &source{Reader: strings.NewReader("data")}
			req := request(r.Context(), "POST", body)
			spoil(req)
			_, err := r.conn.RoundTrip(req)
			packets, _ := r.heard()
			same(r.T, "error", fmt.Sprint(err), want)
			same(r.T, "packets and closes", [2]int{len(packets), body.closes}, [2]int{0, 1})
			r.wantKept(true)
		})
	}
	run(t, "in use", func(r rig) {
		first := r.answer(request(r.Context(), "GET", nil), ok)
		if _, err := r.conn.RoundTrip(request(r.Context(), "GET", nil)); !errors.Is(err, ErrUnusable) {
			r.Errorf("a second request gave %v", err)
		}
		r.wantBody(first, "ok")
	})
}

func TestHeadLimit(t *testing.T) {
	head := func(size int) string { return strings.Replace(ok, "OK", strings.Repeat("K", size-len(ok)+4), 1) }
	run(t, "at the limit", func(r rig) {
		for range 3 {
			r.wantBody(r.answer(request(r.Context(), "GET", nil), head(headLimit)), "ok")
		}
	})
	for name, text := range map[string]string{"past it": head(headLimit + 1), "interim responses": strings.Repeat("HTTP/1.1 102 Wait\r\n\r\n", 50) + ok} {
		run(t, name, func(r rig) {
			result := start(r.conn, request(r.Context(), "GET", nil))
			r.say(text)
			_, err := result()
			same(r.T, "error", fmt.Sprint(err), "the response's headers exceed 1000 bytes")
			r.wantKept(false)
		})
	}
}

func TestCancellation(t *testing.T) {
	cause := errors.New("the caller has gone")
	ways := map[error]func(*http.Request) (*http.Request, func()){
		cause: func(req *http.Request) (*http.Request, func()) {
			ctx, cancel := context.WithCancelCause(req.Context())
			return req.WithContext(ctx), func() { cancel(cause) }
		},
		errCanceled: func(req *http.Request) (*http.Request, func()) {
			cancel := make(chan struct{})
			req.Cancel = cancel //nolint:staticcheck // deprecated, but still set
			return req, func() { close(cancel) }
		},
	}
	for want, way := range ways {
		for _, sent := range []int{0, 10, len(ok) - 1} {
			run(t, fmt.Sprint(want, " after ", sent), func(r rig) {
				req, cancel := way(request(context.Background(), "GET", nil))
				result := start(r.conn, req)
				r.say(ok[:sent])
				time.AfterFunc(time.Second, cancel)
				resp, err := result()
				if err == nil {
					_, err = io.ReadAll(resp.Body)
				}
				if !errors.Is(err, want) {
					r.Errorf("got %v", err)
				}
				r.wantKept(false)
			})
		}
	}
	t.Run("while the server does not read", func(t *testing.T) {
		bubble.Test(t, func(t *testing.T) {
			near, _ := net.Pipe()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := New(near, headLimit).RoundTrip(request(ctx, "GET", nil)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		})
	})
	run(t, "Close interrupts Read", func(r rig) {
		resp := r.answer(request(r.Context(), "GET", nil), ok[:len(ok)-1])
		time.AfterFunc(time.Second, func() { resp.Body.Close() })
		if _, err := io.ReadAll(resp.Body); err == nil {
			r.Error("half of a body passed for the whole")
		}
		r.wantKept(false)
	})
}

func TestUploads(t *testing.T) {
	run(t, "a short body shares the head's packet", func(r rig) {
		r.wantBody(r.answer(request(r.Context(), "POST", strings.NewReader("data")), ok), "ok")
		packets, _ := r.heard()
		same(r.T, "packets", len(packets), 1)
		same(r.T, "body", r.body(), "data")
		r.wantKept(true)
	})
	for length, first := range map[int64]string{4: "da", -1: "2\r\nda\r\n"} {
		run(t, fmt.Sprint("both ways at once, length ", length), func(r rig) {
			from, to := io.Pipe()
			req := request(r.Context(), "POST", from)
			req.ContentLength = length
			resp := r.answer(req, ok)
			fmt.Fprint(to, "da")
			same(r.T, "body so far", r.body(), first)
			fmt.Fprint(to, "ta")
			to.Close()
			r.wantBody(resp, "ok")
			r.wantKept(true)
		})
	}
	run(t, "the response ends first", func(r rig) {
		from, to := io.Pipe()
		defer to.Close()
		r.wantBody(r.answer(request(r.Context(), "POST", from), ok), "ok")
		r.wantKept(false)
	})
	run(t, "the body fails", func(r rig) {
		fault := errors.New("bad disk")
		body := &source{Reader: io.MultiReader(strings.NewReader("da"), iotest.ErrReader(fault))}
		if _, err := r.conn.RoundTrip(request(r.Context(), "POST", body)); !errors.Is(err, fault) {
			r.Errorf("got %v", err)
		}
		same(r.T, "body, which must not look complete", r.body(), "2\r\nda\r\n")
		same(r.T, "closes", body.closes, 1)
		r.wantKept(false)
	})
	run(t, "a bad response is not blamed on the body", func(r rig) {
		from, to := io.Pipe()
		result := start(r.conn, request(r.Context(), "POST", from))
		r.say("junk\r\n")
		to.CloseWithError(errors.New("a later fault"))
		_, err := result()
		same(r.T, "error", fmt.Sprint(err), `malformed HTTP response "junk"`)
	})
	run(t, "the body is shorter than its length", func(r rig) {
		req := request(r.Context(), "POST", strings.NewReader("da"))
		req.ContentLength = 4
		_, err := r.conn.RoundTrip(req)
		same(r.T, "error", fmt.Sprint(err), "http: ContentLength=4 with Body length 2")
		r.wantKept(false)
	})
}

// deaf is a socket whose peer has stopped reading.
type deaf struct{}

func (deaf) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestFailedWrite(t *testing.T) {
	run(t, "the server has answered", func(r rig) {
		r.conn.out.to = deaf{}
		resp := r.answer(request(r.Context(), "POST", strings.NewReader("data")), "HTTP/1.1 413 Large\r\nContent-Length: 2\r\n\r\n")
		time.Sleep(time.Minute)
		r.say("no")
		r.wantBody(resp, "no")
		r.wantKept(false)
	})
	run(t, "it stays silent", func(r rig) {
		r.conn.out.to = deaf{}
		if _, err := r.conn.RoundTrip(request(r.Context(), "GET", nil)); !errors.Is(err, syscall.EPIPE) {
			r.Errorf("got %v", err)
		}
		r.wantKept(false)
	})
}

func TestExpectContinue(t *testing.T) {
	const refusal = "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n"
	for name, c := range map[string]struct {
		first   string
		silence time.Duration
		sent    bool
		last    string
	}{
		"granted":          {first: "HTTP/1.1 100 Continue\r\n\r\n", sent: true, last: ok},
		"ignored":          {silence: continueTimeout, sent: true, last: ok},
		"refused":          {first: refusal + "\r\nok", sent: true}, // the server must skip a body to find the next request
		"refused for good": {first: refusal + "Connection: close\r\n\r\nok"},
	} {
		run(t, name, func(r rig) {
			req := request(r.Context(), "POST", strings.NewReader("data"))
			req.Header.Set("Expect", "100-continue")
			result := start(r.conn, req)
			packets, _ := r.heard()
			same(r.T, "packets before the verdict", len(packets), 1)
			same(r.T, "body before the verdict", r.body(), "")
			r.say(c.first)
			time.Sleep(c.silence)
			same(r.T, "body sent", r.body() == "data", c.sent)
			r.say(c.last)
			r.wantBody(r.must(result()), "ok")
			r.wantKept(c.sent)
		})
	}
}

func TestTraceHooks(t *testing.T) {
	run(t, "in order", func(r rig) {
		events := make(chan string, 10)
		req := request(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
			Wait100Continue:      func() { events <- "wait" },
			GotFirstResponseByte: func() { events <- "first byte" },
			Got100Continue:       func() { events <- "continue" },
			Got1xxResponse: func(code int, h textproto.MIMEHeader) error {
				events <- fmt.Sprint(code, h.Get("Link"))
				return nil
			},
		}), "POST", strings.NewReader("data"))
		req.Header.Set("Expect", "100-continue")
		r.wantBody(r.answer(req, "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n"+ok), "ok")
		synctest.Wait()
		var got []string
		for range len(events) {
			got = append(got, <-events)
		}
		same(r.T, "events", got, []string{"wait", "first byte", "103</a>", "continue", "100"})
	})
}

func TestUpgrade(t *testing.T) {
	run(t, "outlives the context", func(r rig) {
		ctx, cancel := context.WithCancel(r.Context())
		resp := r.answer(request(ctx, "GET", nil), "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\nearly")
		cancel()
		long := strings.Repeat("x", 2*headLimit) + "\n"
		r.say(long)
		same(r.T, "read", firstLine(resp.Body), "early"+long)
		fmt.Fprint(resp.Body.(io.Writer), "hello")
		same(r.T, "written", r.body(), "hello")
		same(r.T, "idle", r.conn.Idle(), false)
		resp.Body.Close()
		r.wantKept(false)
	})
}
