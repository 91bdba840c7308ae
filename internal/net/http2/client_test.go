package http2

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
)

const postHead = "HEADERS 1 :method=POST :authority=a :scheme=http :path=/"

// kind returns the contract's errors that err wraps.
func kind(err error) string {
	var kinds []string
	for _, k := range []error{httpio.ErrUnusable, httpio.ErrUnprocessed, httpio.ErrNoResponse, httpio.ErrReset, httpio.ErrProtocol, io.EOF} {
		if errors.Is(err, k) {
			kinds = append(kinds, k.Error())
		}
	}
	return strings.Join(kinds, ", ")
}

func TestRequestIsSentAsItIs(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "")
		req := request(t, "GET", "", nil)
		httpio.SetTarget(req, "//a|b/100%")
		req.Host, req.URL.Scheme = "shop", ""
		req.Header = http.Header{"User-Agent": {"one", "two"}, "Accept": nil, "Connection": {"close"}, "Te": {"gzip"}, httpio.SpellingKey: {"x"}}
		result := begin(c, req)
		p.expect("HEADERS 1 :method=GET :authority=shop :scheme=http :path=//a|b/100% user-agent=one user-agent=two end")
		p.headers(1, true, ":status=304", "content-length=9")
		got := <-result
		must(t, got.err)
		equal(t, []any{got.resp.Status, got.resp.Body, got.resp.Header}, []any{"304 Not Modified", http.NoBody, http.Header{"Content-Length": {"9"}}})
	})
}

func TestInvalidRequestsAreNotSent(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "")
		for name, change := range map[string]func(*http.Request){
			"method":   func(r *http.Request) { r.Method = "G T" },
			"host":     func(r *http.Request) { r.Host = "a/b" },
			"query":    func(r *http.Request) { r.URL.RawQuery = "a b" },
			"name":     func(r *http.Request) { r.Header["a b"] = []string{"c"} },
			"value":    func(r *http.Request) { r.Header.Set("A", "\r\n") },
			"length":   func(r *http.Request) { r.ContentLength = 1 },
			"asterisk": func(r *http.Request) { httpio.SetTarget(r, "*") },
			"no port":  func(r *http.Request) { r.Method = "CONNECT" },
			"no host":  func(r *http.Request) { r.Method, r.Host = "CONNECT", ":1" },
			"upgrade":  func(r *http.Request) { r.Header = http.Header{"Upgrade": {"websocket"}, "Connection": {"upgrade"}} },
		} {
			req := request(t, "GET", "/", nil)
			change(req)
			if err := fetch(c, req).err; err == nil || kind(err) != "" {
				t.Errorf("%s: %v", name, err)
			}
		}
		p.expect()
	})
}

func TestErrorSaysWhetherTheHostMayHaveActed(t *testing.T) {
	answer := func(p *peer) { p.headers(1, false, ":status=200") }
	for name, c := range map[string]struct {
		play func(*peer)
		want error
	}{
		"refused":              {func(p *peer) { _ = p.WriteRSTStream(1, h2.ErrCodeRefusedStream) }, httpio.ErrUnprocessed},
		"passed over":          {func(p *peer) { _ = p.WriteGoAway(0, h2.ErrCodeInternal, nil) }, httpio.ErrUnprocessed},
		"closed":               {func(p *peer) { p.socket.Close() }, httpio.ErrNoResponse},
		"closed after GOAWAY":  {func(p *peer) { _ = p.WriteGoAway(1, h2.ErrCodeNo, nil); p.socket.Close() }, httpio.ErrNoResponse},
		"reset":                {func(p *peer) { _ = p.WriteRSTStream(1, h2.ErrCodeNo) }, httpio.ErrReset},
		"answered and closed":  {func(p *peer) { answer(p); p.socket.Close() }, httpio.ErrReset},
		"answered and reset":   {func(p *peer) { answer(p); _ = p.WriteRSTStream(1, h2.ErrCodeNo) }, httpio.ErrReset},
		"answered and refused": {func(p *peer) { answer(p); _ = p.WriteRSTStream(1, h2.ErrCodeRefusedStream) }, httpio.ErrReset},
		"answered and passed":  {func(p *peer) { answer(p); _ = p.WriteGoAway(0, h2.ErrCodeNo, nil) }, httpio.ErrReset},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, client, _ := playServer(t, "")
				result := begin(client, request(t, "GET", "/", nil))
				c.play(p)
				equal(t, kind((<-result).err), c.want.Error())
			})
		})
	}
}

func TestRequestThatNeverLeftIsUnprocessed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "")
		p.stopReading()
		var results []<-chan outcome
		for range 3 { // read, stuck in a write, and queued
			results = append(results, begin(c, request(t, "GET", "/", nil)))
		}
		if _, err := p.socket.Read(make([]byte, 1)); err != nil { // or the second may count as never having left
			t.Fatal(err)
		}
		p.socket.Close()
		equal(t, kind((<-results[0]).err), httpio.ErrNoResponse.Error())
		equal(t, kind((<-results[1]).err), httpio.ErrNoResponse.Error())
		equal(t, kind((<-results[2]).err), httpio.ErrUnprocessed.Error())
	})
}

func TestCapacityFollowsTheHost(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, o := playServer(t, "max_concurrent_streams {value: 5}")
		changed := func(want int, wantOpen bool) {
			t.Helper()
			<-o.changes
			n, open := c.Capacity()
			equal(t, []any{n, open}, []any{want, wantOpen})
		}
		changed(5, true)
		p.set(h2.SettingMaxConcurrentStreams, 1)
		changed(1, true)
		result := begin(c, request(t, "GET", "/", nil))
		equal(t, kind(fetch(c, request(t, "GET", "/", nil)).err), httpio.ErrUnusable.Error())
		_ = p.WriteGoAway(maxStreamID, h2.ErrCodeNo, nil)
		changed(0, false)
		p.headers(1, true, ":status=200")
		must(t, (<-result).err)
		must(t, <-o.closed)
	})
}

func TestLastStreamNumberRetiresTheConnection(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, o := playServer(t, "")
		c.mu.Lock()
		c.lastID = maxStreamID - 2
		c.mu.Unlock()
		result := begin(c, request(t, "GET", "/", nil))
		p.headers(maxStreamID, true, ":status=200")
		must(t, (<-result).err)
		must(t, <-o.closed)
	})
}

func TestUploadThatGoesWrongIsNeverComplete(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"it fails":        func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)) },
		"it is too short": func(r *http.Request) { r.ContentLength = 3 },
		"it is too long":  func(r *http.Request) { r.ContentLength = 1 },
		"a bad trailer":   func(r *http.Request) { r.Trailer = http.Header{"A": {"\n"}} },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, c, _ := playServer(t, "")
				req := request(t, "POST", "/", strings.NewReader("hi"))
				change(req)
				if err := fetch(c, req).err; err == nil || kind(err) != "" {
					t.Errorf("got %v", err)
				}
				if frames := strings.Join(p.frames(), ","); strings.Contains(frames, " end") || !strings.HasSuffix(frames, "RST_STREAM 1 CANCEL") {
					t.Errorf("the host got %s", frames)
				}
			})
		})
	}
}

func TestCancelEndsBothDirections(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "")
		body, source := io.Pipe()
		ctx, cancel := context.WithCancelCause(t.Context())
		result := begin(c, request(t, "POST", "/", body).WithContext(ctx))
		p.headers(1, false, ":status=200")
		p.expect(postHead)
		cancel(io.EOF)
		p.expect("RST_STREAM 1 CANCEL")
		if err := (<-result).err; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		if _, err := source.Write([]byte("x")); err == nil {
			t.Error("the body is still open")
		}
	})
}

func TestCompleteResponseOutlivesItsStream(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "")
		body, _ := io.Pipe()
		go func() {
			time.Sleep(time.Second)
			p.headers(1, false, ":status=413")
			p.send(1, false, "too large")
			p.headers(1, true, "sum=3")
			_ = p.WriteRSTStream(1, h2.ErrCodeNo)
			p.socket.Close()
		}()
		resp, err := c.RoundTrip(request(t, "POST", "/", body))
		must(t, err)
		synctest.Wait()
		text, err := io.ReadAll(resp.Body)
		equal(t, []any{string(text), err, resp.Trailer}, []any{"too large", nil, http.Header{"Sum": {"3"}}})
	})
}

func TestExpectContinue(t *testing.T) {
	const sent = `DATA 1 "hi" end`
	for name, c := range map[string]struct {
		play     func(*peer)
		want     string
		interims []int
	}{
		"100":     {func(p *peer) { p.headers(1, false, ":status=103"); p.headers(1, false, ":status=100") }, sent, []int{103, 100}},
		"silence": {func(*peer) { time.Sleep(httpio.ContinueTimeout) }, sent, nil},
		"refusal": {func(p *peer) { p.headers(1, true, ":status=401") }, "RST_STREAM 1 CANCEL", nil},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, client, _ := playServer(t, "")
				var interims []int
				req := request(t, "POST", "/", iotest.DataErrReader(strings.NewReader("hi")))
				req.Header.Set("Expect", "100-continue")
				result := begin(client, req.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
					Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
						interims = append(interims, status)
						return nil
					},
				})))
				p.expect(postHead + " expect=100-continue")
				c.play(p)
				p.expect(c.want)
				p.headers(1, true, ":status=200")
				must(t, (<-result).err)
				equal(t, interims, c.interims)
			})
		})
	}
}

func TestQuietConnectionIsPingedAheadOfAStream(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "connection_keepalive {connection_idle_interval {seconds: 10} timeout {seconds: 1}}")
		time.Sleep(time.Minute)
		p.expect()
		result := begin(c, request(t, "POST", "/", nil))
		p.expect("PING 0", postHead+" end")
		equal(t, kind((<-result).err), httpio.ErrNoResponse.Error())
	})
}

func TestTunnels(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"CONNECT": func(r *http.Request) { r.Method, r.Host = "CONNECT", "a:1" },
		"WebSocket": func(r *http.Request) {
			r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, keyHeader: {"dGhlIHNhbXBsZSBub25jZQ=="}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				ends := make(chan error, 1)
				c := pair(t, "allow_connect: true", func(s httpio.ServerStream) {
					tunnel, err := s.Tunnel(map[string]int{"CONNECT": 200, "GET": 101}[s.Request().Method], nil)
					must(t, err)
					got, err := io.ReadAll(tunnel)
					ends <- err
					_, _ = tunnel.Write(got)
					if string(got) == "hi" {
						_ = tunnel.CloseWrite()
					}
				})
				open := func(text string) httpio.ClientTunnel {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					req := request(t, "GET", "/", nil).WithContext(ctx)
					change(req)
					resp, err := c.RoundTrip(req)
					must(t, err)
					if name == "WebSocket" { // the example of RFC 6455
						equal(t, []any{resp.StatusCode, resp.Header.Get(acceptHeader)}, []any{101, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="})
					}
					_, _ = io.WriteString(resp.Body.(io.Writer), text)
					return resp.Body.(httpio.ClientTunnel)
				}
				for text, whole := range map[string]bool{"hi": true, "cut": false} {
					tunnel := open(text)
					must(t, tunnel.CloseWrite())
					must(t, <-ends)
					got, err := io.ReadAll(tunnel)
					equal(t, []any{string(got), err == nil}, []any{text, whole})
				}
				open("hi").Abort()
				if err := <-ends; !errors.Is(err, httpio.ErrClientReset) {
					t.Errorf("after Abort the server read %v", err)
				}
			})
		})
	}
}

// atHand is a body that is ready, and ends with its last bytes.
type atHand struct {
	io.Reader
	closed chan struct{}
}

func (atHand) Ready() bool    { return true }
func (atHand) Wait()          {}
func (b atHand) Close() error { close(b.closed); return nil }

func TestBodyAtHandNeverHoldsUpTheResponse(t *testing.T) {
	for name, c := range map[string]struct {
		window uint32
		length int64
		sent   int
		fails  bool
	}{
		"it fits":            {initialWindow, 5, 5, false},
		"the window is less": {2, 5, 2, false},
		"it is too short":    {initialWindow, 6, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, client, _ := playServer(t, "")
				p.set(h2.SettingInitialWindowSize, c.window)
				p.frames()
				req, body := request(t, "POST", "/", nil), atHand{iotest.DataErrReader(strings.NewReader("hello")), make(chan struct{})}
				req.Body, req.ContentLength = body, c.length
				result := begin(client, req)
				frames := strings.Join(p.frames(), ",")
				equal(t, strings.Contains(frames, " end"), c.sent == 5)
				if !c.fails {
					equal(t, strings.Contains(frames, "hello"[:c.sent]), true)
					p.headers(1, true, ":status=413")
				}
				equal(t, (<-result).err != nil, c.fails)
				<-body.closed
			})
		})
	}
}
