package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestGRPC(t *testing.T) {
	t.Run("without retries", func(t *testing.T) { testGRPC(t, toWeb) })
	t.Run("with retries", func(t *testing.T) { testGRPC(t, retrying("retry_on: connect-failure")) })
}

func testGRPC(t *testing.T, routes string) {
	l, hanging := listen(t), make(chan struct{}, 2)
	service := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		switch method, _ := grpc.MethodFromServerStream(s); method {
		case "/test/Refuse":
			return status.Error(codes.PermissionDenied, "trailers only")
		case "/test/Hang":
			hanging <- struct{}{}
			<-s.Context().Done()
		}
		for m := new(wrapperspb.StringValue); s.RecvMsg(m) == nil && s.SendMsg(m) == nil; {
		}
		s.SetTrailer(metadata.Pairs("x-last", "word"))
		return status.Error(codes.Aborted, "from the trailers")
	}))
	go func() { _ = service.Serve(l) }()
	defer service.Stop()
	f := setup{routes: routes, clusters: []string{cluster("web", useHTTP2, l.Addr().String())}}.start(t)
	conn, err := grpc.NewClient("passthrough:///"+f.addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	open := func(method string) grpc.ClientStream {
		s, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		must(t, err)
		return s
	}
	var got wrapperspb.StringValue

	chat := open("/test/Chat")
	for _, size := range []int{1, 100, 3 << 20, 1} {
		must(t, chat.SendMsg(wrapperspb.String(strings.Repeat("x", size))))
		must(t, chat.RecvMsg(&got))
		equal(t, "echo", len(got.GetValue()), size)
	}
	must(t, chat.CloseSend())
	equal(t, "end", chat.RecvMsg(&got).Error(), "rpc error: code = Aborted desc = from the trailers")
	equal(t, "trailer", chat.Trailer().Get("x-last"), []string{"word"})

	// In the rest, the client's side of the stream stays open and silent.
	equal(t, "refusal", open("/test/Refuse").RecvMsg(&got).Error(), "rpc error: code = PermissionDenied desc = trailers only")
	waiting, talking := open("/test/Hang"), open("/test/Chat")
	must(t, talking.SendMsg(&got))
	must(t, talking.RecvMsg(&got))
	receive(t, hanging)
	service.Stop()
	equal(t, "lost before the headers", status.Code(waiting.RecvMsg(&got)), codes.Unavailable)
	equal(t, "lost after them", status.Code(talking.RecvMsg(&got)), codes.Unavailable)
}

func TestGRPCMessageThatBreaksOffEndsWithUnavailable(t *testing.T) {
	const part = "\x00\x00\x00\x00\x09part"
	f := setup{clusters: []string{cluster("web", useHTTP2, backend(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		fmt.Fprint(w, part)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}))}}.start(t)
	resp, err := f.client(2).Post(f.url("/test/Call"), "application/grpc", nil)
	got := whole(t, resp, err)
	equal(t, "body and status", []string{got.body, got.Trailer.Get("Grpc-Status")}, []string{part, "14"})
}

func TestWebSocket(t *testing.T) {
	addr := backend(t, websocket.Handler(func(c *websocket.Conn) { _, _ = io.Copy(c, c) }).ServeHTTP)
	f := setup{
		manager:  "upgrade_configs: [{upgrade_type: websocket}]",
		routes:   `{match: {path: /off}, route: {cluster: web, upgrade_configs: [{upgrade_type: WebSocket, enabled: false}]}}, ` + toWeb,
		clusters: web(addr),
	}.start(t)
	c, err := websocket.Dial("ws://"+f.addr+"/", "", "http://site.test")
	must(t, err)
	for _, want := range []string{"one", "two"} {
		var got string
		must(t, websocket.Message.Send(c, want))
		must(t, websocket.Message.Receive(c, &got))
		equal(t, "echo", got, want)
	}
	c.Close()
	f.counts("http.test.downstream_cx_active", 0)
	f.counts("cluster.web.upstream_rq_active", 0)
	equal(t, "disabled", f.get("/off", "Connection: upgrade", "Upgrade: websocket").StatusCode, 403)
	equal(t, "unknown", f.get("/", "Connection: upgrade", "Upgrade: other").StatusCode, 403)
}

func TestUpgradeKeepsEarlyBytesAndHalfCloses(t *testing.T) {
	f := setup{manager: "upgrade_configs: [{upgrade_type: raw}]", clusters: web(tcpBackend(t, func(c *net.TCPConn) {
		in := bufio.NewReader(c)
		if _, err := http.ReadRequest(in); err == nil {
			fmt.Fprint(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\nhello ")
			fmt.Fprint(c, readAll(in))
		}
	}))}.start(t)
	w := f.dial().send(request("GET", "/", "Connection: upgrade", "Upgrade: raw") + "early ")
	equal(t, "status", w.answer().StatusCode, 101)
	must(t, w.send("late").CloseWrite())
	equal(t, "tunnel", w.rest(), "hello early late")
}

func TestUpgradeToH2CIsIgnored(t *testing.T) {
	addr, requests := recorder(t)
	got := setup{clusters: web(addr)}.start(t).get("/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA")
	h := receive(t, requests).Header
	equal(t, "what is left", got.String()+h.Get("Upgrade")+h.Get("Http2-Settings"), "200")
}

func TestResponsesStreamAndNeverLookCompleteWhenCutShort(t *testing.T) {
	bothVersions(t, func(t *testing.T, major int, fields string) {
		proceed := make(chan struct{})
		f := setup{clusters: []string{cluster("web", fields, backend(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/length" {
				w.Header().Set("Content-Length", "100")
			}
			fmt.Fprint(w, "start")
			w.(http.Flusher).Flush()
			<-proceed
			panic(http.ErrAbortHandler)
		}))}}.start(t)
		defer close(proceed)
		for _, path := range []string{"/length", "/chunks"} {
			resp, err := f.client(major).Get(f.url(path))
			must(t, err)
			_, err = io.ReadFull(resp.Body, make([]byte, len("start")))
			must(t, err)
			proceed <- struct{}{}
			if _, err := io.ReadAll(resp.Body); err == nil {
				t.Errorf("%s ended without an error", path)
			}
			resp.Body.Close()
		}
	})
}

func TestHTTP10ResponseCutShortIsReset(t *testing.T) {
	f := setup{
		manager:  "http_protocol_options: {accept_http_10: true, default_host_for_http_10: old.test}",
		clusters: web(scripted(t, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nstart\r\n")),
	}.start(t)
	if text, err := io.ReadAll(f.dial().send("GET / HTTP/1.0\r\n\r\n")); err == nil {
		t.Errorf("%q ended without an error", text)
	}
}

func TestTrailersAndBodilessResponses(t *testing.T) {
	bothVersions(t, func(t *testing.T, major int, fields string) {
		const enable = "http_protocol_options: {enable_trailers: true}"
		if fields == "" {
			fields = enable
		}
		f := setup{manager: enable, clusters: []string{cluster("web", fields, backend(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "HEAD" {
				w.Header().Set("Content-Length", "1234")
				return
			}
			fmt.Fprint(w, readAll(r.Body))
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"X-Sum", r.Trailer.Get("X-Sum"))
		}))}}.start(t)
		req, _ := http.NewRequest("POST", f.url("/"), io.MultiReader(strings.NewReader("body")))
		req.Trailer = http.Header{"X-Sum": {"42"}}
		resp, err := f.client(major).Do(req)
		equal(t, "trailer", whole(t, resp, err).body+resp.Trailer.Get("X-Sum"), "body42")
		resp, err = f.client(major).Head(f.url("/"))
		equal(t, "HEAD", whole(t, resp, err).ContentLength, 1234)
	})
}

func TestUpstreamMayAnswerOrFailBeforeTheRequestEnds(t *testing.T) {
	for response, want := range map[string]int{"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno": 413, "": 503} {
		for _, routes := range []string{toWeb, retrying("retry_on: connect-failure")} {
			f := setup{routes: routes, clusters: web(scripted(t, response))}.start(t)
			got := f.dial().send(request("PUT", "/", "Transfer-Encoding: chunked")).answer()
			equal(t, routes, fmt.Sprint(got.StatusCode, got.Close), fmt.Sprint(want, true))
		}
	}
}

func TestExpectContinue(t *testing.T) {
	addr, requests := recorder(t)
	w := setup{clusters: web(addr)}.start(t).dial().send(request("PUT", "/", "Expect: 100-continue", "Content-Length: 2"))
	equal(t, "interim", w.answer().StatusCode, 100)
	equal(t, "final", w.send("ok").answer().String()+receive(t, requests).Body, "200ok")
}

func TestClientThatLeavesCancelsItsRequest(t *testing.T) {
	events := make(chan string, 2)
	f := setup{routes: "{match: {prefix: /}, route: {cluster: web, timeout: 0s}}", clusters: web(backend(t, func(_ http.ResponseWriter, r *http.Request) {
		events <- "arrived" + readAll(r.Body)
		<-r.Context().Done()
		events <- "cancelled"
	}))}.start(t)
	for _, text := range []string{request("GET", "/"), request("POST", "/", "Content-Length: 1") + "x"} {
		w := f.dial().send(text)
		receive(t, events)
		w.Close()
		equal(t, "event", receive(t, events), "cancelled")
	}
	f.counts("http.test.downstream_rq_active", 0)
}

func TestDraining(t *testing.T) {
	f := setup{
		filters: `{name: health, typed_config: {"@type": ` + extensions + `filters.http.health_check.v3.HealthCheck,
  pass_through_mode: false, headers: [{name: ":path", string_match: {exact: /ready}}]}}`,
		clusters: web(named(t, "web")),
	}.start(t)
	old := f.dial()
	got := old.send(request("GET", "/ready")).answer()
	equal(t, "before", fmt.Sprint(got, got.Close), "200 false")
	h2 := openHTTP2(f)
	h2.request(1, "GET", "/", "site.test")
	equal(t, "HTTP/2", h2.status(), "200")

	f.admin("POST", "/healthcheck/fail")
	got = old.send(request("GET", "/")).answer()
	equal(t, "while draining", fmt.Sprint(got, got.Close, old.rest()), "200 web true")
	equal(t, "health", f.get("/ready").StatusCode, 503)
	for {
		frame, err := h2.ReadFrame()
		must(t, err)
		if away, ok := frame.(*http2.GoAwayFrame); ok {
			equal(t, "GOAWAY", away.ErrCode, http2.ErrCodeNo)
			break
		}
	}

	f.admin("POST", "/healthcheck/ok")
	got = f.get("/ready")
	equal(t, "after", fmt.Sprint(got, got.Close), "200 false")
}

func TestConnectionLimits(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		clusters := web(named(t, "web"))
		w := setup{manager: "common_http_protocol_options: {max_requests_per_connection: 2}", clusters: clusters}.start(t).dial()
		equal(t, "closes", []bool{w.send(request("GET", "/")).answer().Close, w.send(request("GET", "/")).answer().Close}, []bool{false, true})
		for _, limit := range []string{"idle_timeout", "max_connection_duration"} {
			w := setup{manager: "common_http_protocol_options: {" + limit + ": 0.5s}", clusters: clusters}.start(t).dial()
			equal(t, limit, w.send(request("GET", "/")).answer().String()+w.rest(), "200 web")
		}

		f := setup{manager: "common_http_protocol_options: {max_connection_duration: 1s}", clusters: clusters}.start(t)
		start, silent, slow := time.Now(), f.dial(), f.dial().send(request("GET", "/")[:5])
		equal(t, "an unused connection", []string{silent.rest(), time.Since(start).String()}, []string{"", "1s"})
		time.Sleep(time.Second)
		last := slow.send(request("GET", "/")[5:]).answer()
		equal(t, "a first request that had begun", fmt.Sprint(last, " ", last.Close), "200 web true")
	})
}

// A request can cross the GOAWAY on the wire, and a client that does not retry would lose it.
func TestHTTP2RequestThatCrossesGoAwayIsServed(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		lastStream := func(c frames) uint32 { return next[*http2.GoAwayFrame](c).LastStreamID }
		for drain, manager := range map[bool]string{true: "", false: ", common_http_protocol_options: {max_connection_duration: 1s}"} {
			f := setup{manager: "drain_timeout: 1.5s" + manager, clusters: web(named(t, "web"))}.start(t)
			c := openHTTP2(f)
			c.request(1, "GET", "/", "site.test")
			equal(t, "before", c.status(), "200")
			if drain {
				f.admin("POST", "/healthcheck/fail")
			}
			equal(t, "first GOAWAY", lastStream(c), 1<<31-1)
			c.request(3, "GET", "/", "site.test")
			equal(t, "after", c.status(), "200")
			equal(t, "final GOAWAY", lastStream(c), 3)
		}
	})
}

func TestHeadOfAResponseDoesNotWaitForItsBody(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{clusters: web(backend(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "4")
			w.(http.Flusher).Flush()
			time.Sleep(10 * time.Second)
			fmt.Fprint(w, "late")
		}))}.start(t)
		start := time.Now()
		resp, err := http.ReadResponse(f.dial().send(request("GET", "/")).in, nil)
		must(t, err)
		equal(t, "the head's delay", time.Since(start), 0)
		body, err := io.ReadAll(resp.Body)
		must(t, err)
		equal(t, "body", string(body), "late")
	})
}

func TestRequestsOfOneConnectionKeepTheirOwnTimeoutsAndFates(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		cancelled := make(chan string, 3)
		f := setup{routes: "{match: {prefix: /}, route: {cluster: web, timeout: 10s}}", clusters: web(backend(t, func(_ http.ResponseWriter, r *http.Request) {
			delay, _ := time.ParseDuration(r.URL.Path[1:])
			select {
			case <-time.After(delay):
			case <-r.Context().Done():
				cancelled <- r.URL.Path
			}
		}))}.start(t)
		w := f.dial()
		must(t, w.SetDeadline(time.Time{}))
		for _, c := range [][2]string{{"/9s", "200 9s"}, {"/9s", "200 9s"}, {"/1m", "504 10s"}, {"/9s", "200 9s"}} {
			start := time.Now()
			equal(t, c[0], fmt.Sprint(w.send(request("GET", c[0])).answer().StatusCode, time.Since(start)), c[1])
		}
		w.send(request("GET", "/9s"))
		time.Sleep(time.Second)
		w.Close()
		equal(t, "cancelled", []string{receive(t, cancelled), receive(t, cancelled)}, []string{"/1m", "/9s"})
	})
}

func TestHTTP2StreamWithThePrefacesMethodIsNotTakenForHTTP1(t *testing.T) {
	c := openHTTP2(setup{routes: "{match: {prefix: /}, direct_response: {status: 200}}"}.start(t))
	c.request(1, "PRI", "/", "site.test")
	equal(t, "status", c.status(), "200")
}
