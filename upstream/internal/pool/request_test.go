package pool

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
)

func TestNothingIsAdded(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		p := onLoopback(t, version, handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.Header) }))
		req := request(t.Context(), "GET", "/", nil)
		req.URL.Host, req.URL.Scheme, req.Header["A"] = "", "", []string{"b"}
		expect(t, p, req, "web.testmap[A:[b]]")
		if len(req.Header) != 1 || req.URL.Host != "" {
			t.Errorf("the request was changed: %v", req)
		}
		expect(t, p, req, "web.testmap[A:[b]]")
		counts(t, p, map[Stat]int64{CxTotal: 1, RqTxReset: 0})
	})
}

func TestFullDuplexWithTrailers(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		p := onLoopback(t, cmp.Or(version, "http_protocol_options {enable_trailers: true}"), handle(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			control.Flush()
			for lines := bufio.NewScanner(r.Body); lines.Scan(); control.Flush() {
				fmt.Fprintln(w, strings.ToUpper(lines.Text()))
			}
			w.Header().Set(http.TrailerPrefix+"Out", r.Trailer.Get("In"))
		}))
		body, send := io.Pipe()
		req := request(t.Context(), "POST", "/", body)
		req.Trailer = http.Header{"In": {"sum"}}
		resp, err := p.RoundTrip(req, Downstream{})
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		in := bufio.NewReader(resp.Body)
		for _, word := range []string{"a\n", "b\n"} {
			_, _ = io.WriteString(send, word)
			if got, err := in.ReadString('\n'); got != strings.ToUpper(word) {
				t.Fatalf("got %q and %v", got, err)
			}
		}
		send.Close()
		if _, err := io.ReadAll(in); err != nil || resp.Trailer.Get("Out") != "sum" {
			t.Errorf("got trailers %v and %v", resp.Trailer, err)
		}
	})
}

func TestUpgrade(t *testing.T) {
	p := onLoopback(t, "protocol_selection: USE_DOWNSTREAM_PROTOCOL", handle(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: shout\r\n\r\nhello ")
		text, _ := io.ReadAll(conn)
		_, _ = conn.Write(bytes.ToUpper(text))
	}))
	req := request(t.Context(), "GET", "/", nil)
	req.ProtoMajor, req.Header = 2, http.Header{"Connection": {"upgrade"}, "Upgrade": {"shout"}}
	resp, err := p.RoundTrip(req, Downstream{})
	if err != nil {
		t.Fatal(err)
	}
	conn := resp.Body.(interface {
		io.ReadWriteCloser
		CloseWrite() error
	})
	_, _ = io.WriteString(conn, "there")
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(conn); string(got) != "hello THERE" {
		t.Errorf("got %q and %v", got, err)
	}
	counts(t, p, map[Stat]int64{CxActive: 1})
	conn.Close()
	counts(t, p, map[Stat]int64{CxActive: 0})
}

// tunnelHost accepts upgrades and CONNECT over HTTP/2, and sends back what it gets.
type tunnelHost struct{}

func (tunnelHost) ServeStream(s httpio.ServerStream) {
	tunnel, err := s.Tunnel(map[string]int{"GET": 101, "CONNECT": 200}[s.Request().Method], nil)
	if err != nil {
		return
	}
	if _, err := io.Copy(tunnel, tunnel); err == nil {
		_ = tunnel.CloseWrite()
	}
}

func TestTunnelsOverHTTP2(t *testing.T) {
	for method, status := range map[string]int{"GET": 101, "CONNECT": 200} {
		bubble.Test(t, func(t *testing.T) {
			o := http2.ReadOptions(config.NewReport(), &corev3.Http2ProtocolOptions{AllowConnect: true})
			p := newPool(t, overHTTP2+"common_http_protocol_options {max_stream_duration {seconds: 5}}", func(context.Context, tlsconf.Peer) (net.Conn, error) {
				near, far := net.Pipe()
				go func() { _ = http2.NewServerConn(far, nil, o).Serve(tunnelHost{}) }()
				return near, nil
			})
			ctx, cancel := context.WithCancel(t.Context())
			req := request(ctx, method, "/", nil)
			req.Host = "web.test:80"
			if method == "GET" {
				req.Header = http.Header{"Connection": {"upgrade"}, "Upgrade": {"websocket"}}
			}
			resp, err := p.RoundTrip(req, Downstream{})
			cancel()
			if err != nil || resp.StatusCode != status {
				t.Fatalf("%s got %v and %v", method, resp, err)
			}
			start, tunnel := time.Now(), resp.Body.(httpio.ClientTunnel)
			_, _ = io.WriteString(tunnel, "hi")
			if got, err := io.ReadAll(tunnel); string(got) != "hi" || err == nil || time.Since(start) != 5*time.Second {
				t.Errorf("got %q and %v after %v", got, err, time.Since(start))
			}
			if n := p.cfg.Limits.Requests.Load(); n != 1 {
				t.Errorf("%d requests are counted", n)
			}
			tunnel.Close()
			counts(t, p, map[Stat]int64{RqMaxDurationReached: 1, CxActive: 1})
		})
	}
}

func TestRequestsShareAConnectionOnlyIfTheyOfferTheSame(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, m := inMemory(t, overHTTP1, echo(nil))
		var offers []string
		p.cfg.Dial = func(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
			offers = append(offers, fmt.Sprint(peer.ALPN, peer.DefaultALPN))
			return m.dial(ctx, peer)
		}
		for _, alpn := range []string{"", "istio-http/1.1,istio", "", "istio", "istio-http/1.1,istio"} {
			if _, err := p.RoundTrip(request(t.Context(), "HEAD", "/", nil), Downstream{ALPN: ALPN{HTTP1: alpn, HTTP2: "istio-h2"}}); err != nil {
				t.Fatal(err)
			}
		}
		if got := strings.Join(offers, ", "); got != "[] [http/1.1], [istio-http/1.1 istio] [], [istio] []" {
			t.Errorf("the connections offered %s", got)
		}
	})
}

func TestProtocolOfTheDownstream(t *testing.T) {
	for _, options := range []string{"", "http_protocol_options {}", "http2_protocol_options {}"} {
		p := onLoopback(t, typed("use_downstream_protocol_config {"+options+"}"),
			handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.ProtoMajor) }))
		for _, major := range []int{1, 2, 1, 2} {
			req := request(t.Context(), "GET", "/", nil)
			req.ProtoMajor = major
			expect(t, p, req, fmt.Sprint(major))
		}
		counts(t, p, map[Stat]int64{CxHTTP1Total: 1, CxHTTP2Total: 1})
	}
}

func TestALPNAndAutoSNI(t *testing.T) {
	ca := testcert.NewCA()
	for accepted, want := range map[string]string{"h2": "HTTP/2.0", "http/1.1": "HTTP/1.1"} {
		ln, dial := listen(t)
		s := handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto, " ", r.TLS.ServerName) })
		go func() {
			_ = s.Serve(tls.NewListener(ln, &tls.Config{Certificates: []tls.Certificate{ca.Issue("*.test").TLS()}, NextProtos: []string{accepted}}))
		}()
		defer s.Close()
		p := newPool(t, typed("auto_config {} upstream_http_protocol_options {auto_sni: true}"), func(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
			conn, err := dial(ctx, peer)
			if err != nil {
				return nil, err
			}
			secure := tls.Client(conn, &tls.Config{RootCAs: ca.Pool(), ServerName: peer.ServerName, NextProtos: peer.DefaultALPN})
			return secure, secure.HandshakeContext(ctx)
		})
		for _, name := range []string{"a.test", "b.test", "a.test"} {
			req := request(t.Context(), "GET", "/", nil)
			req.Host = name + ":8443"
			expect(t, p, req, want+" "+name)
		}
		counts(t, p, map[Stat]int64{CxTotal: 2})
	}
}

type watchedBody struct {
	io.Reader
	closed atomic.Int32
}

func (b *watchedBody) Close() error { b.closed.Add(1); return nil }

func TestStaleConnection(t *testing.T) {
	for name, c := range map[string]struct {
		fate   fate
		method string
		body   func(string) io.Reader
		want   error
	}{
		"unsent stream":       {writeFails, "POST", stream, nil},
		"unsent with GetBody": {writeFails, "POST", func(s string) io.Reader { return strings.NewReader(s) }, nil},
		"sent and idempotent": {writeVanishes, "PUT", stream, nil},
		"perhaps processed":   {writeVanishes, "POST", stream, ErrReset},
	} {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(t *testing.T, version string) {
				gate := make(chan struct{})
				p, m := inMemory(t, version, echo(gate))
				held := hold(t.Context(), p, 2*maxSetbacks)
				synctest.Wait()
				close(gate)
				all(t, held, nil)
				synctest.Wait()
				m.doom(c.fate)
				req := request(t.Context(), c.method, "/", c.body("payload"))
				body := &watchedBody{Reader: req.Body}
				req.Body = body
				if got, err := fetch(p, req); !errors.Is(err, c.want) || err == nil && got != "payload" {
					t.Errorf("got %q and %v, want %v", got, err, c.want)
				}
				if synctest.Wait(); body.closed.Load() != 1 {
					t.Errorf("the body was closed %d times", body.closed.Load())
				}
			})
		})
	}
}

func TestStaleConnectionDuringARead(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		p, m := inMemory(t, version, echo(nil))
		get(t, p)
		far := m.dialed[0].far
		time.AfterFunc(time.Millisecond, func() { far.Close() }) // by then the body is being read
		body, send := io.Pipe()
		time.AfterFunc(time.Minute, func() {
			_, _ = io.WriteString(send, "late")
			send.Close()
		})
		expect(t, p, request(t.Context(), "PUT", "/", body), "late")
	})
}

func TestRequestThatKillsItsConnectionIsRepeatedOnce(t *testing.T) {
	for method, want := range map[string]int32{"GET": 2, "DELETE": 2, "POST": 1} {
		inBubbles(t, func(t *testing.T, version string) {
			var kills atomic.Int32
			gate := make(chan struct{})
			s := echo(gate)
			s.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, s, c) }
			ordinary := s.Handler
			s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/kill" {
					kills.Add(1)
					r.Context().Value(s).(net.Conn).Close()
				}
				ordinary.ServeHTTP(w, r)
			})
			p, _ := inMemory(t, version, s)
			held := hold(t.Context(), p, 5)
			synctest.Wait()
			close(gate)
			all(t, held, nil)
			req := request(t.Context(), method, "/kill", nil)
			req.Header.Set("Idempotency-Key", "7")
			if _, err := fetch(p, req); !errors.Is(err, ErrReset) || errors.Is(err, ErrRefused) || kills.Load() != want {
				t.Errorf("%s was sent %d times, and gave %v", method, kills.Load(), err)
			}
			synctest.Wait()
			counts(t, p, map[Stat]int64{CxDestroyRemoteWithActiveRq: int64(want), RqRxReset: 1})
		})
	}
}

func TestServerClosesJustBeforeAPost(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		conns := make(chan net.Conn, 100)
		s := echo(nil)
		s.ConnContext = func(ctx context.Context, c net.Conn) context.Context { conns <- c; return ctx }
		p := onLoopback(t, version, s)
		for range 50 {
			expect(t, p, request(t.Context(), "POST", "/", stream("x")), "x")
			(<-conns).Close()
		}
	})
}

// scriptedHTTP2 answers the first request on each connection, and leaves the second to the script.
func scriptedHTTP2(t *testing.T, second func(f *h2.Framer, stream uint32) error) *Pool {
	ln, dial := listen(t)
	var ok bytes.Buffer
	_ = hpack.NewEncoder(&ok).WriteField(hpack.HeaderField{Name: ":status", Value: "200"})
	speak := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.ReadFull(conn, make([]byte, len(h2.ClientPreface)))
		f, body := h2.NewFramer(conn, conn), []byte{}
		for err := errors.Join(f.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize, Val: 1 << 20}), f.WriteWindowUpdate(0, 1<<20)); err == nil; {
			var frame h2.Frame
			frame, err = f.ReadFrame()
			data, isData := frame.(*h2.DataFrame)
			if !isData {
				continue
			}
			if body = append(body, data.Data()...); data.StreamEnded() && data.StreamID == 1 {
				err = errors.Join(f.WriteHeaders(h2.HeadersFrameParam{StreamID: 1, BlockFragment: ok.Bytes(), EndHeaders: true}), f.WriteData(1, true, body))
			} else if data.StreamEnded() {
				err = second(f, data.StreamID)
			}
		}
	}
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go speak(conn)
		}
	}()
	p := newPool(t, overHTTP2, dial)
	expect(t, p, request(t.Context(), "POST", "/", stream("first")), "first")
	return p
}

func TestGoAwayCrossesARequest(t *testing.T) {
	goAway := func(f *h2.Framer, _ uint32) error { return f.WriteGoAway(1, h2.ErrCodeNo, nil) }
	expect(t, scriptedHTTP2(t, goAway), request(t.Context(), "POST", "/", stream("second")), "second")

	long := stream(strings.Repeat("x", maxKeptBytes+1))
	if _, err := fetch(scriptedHTTP2(t, goAway), request(t.Context(), "POST", "/", long)); !errors.Is(err, ErrRefused) {
		t.Errorf("a body that cannot be repeated got %v", err)
	}
}

func TestStreamReset(t *testing.T) {
	for code, want := range map[h2.ErrCode]int32{h2.ErrCodeRefusedStream: 1 + maxSetbacks, h2.ErrCodeInternal: 1} {
		var attempts atomic.Int32
		p := scriptedHTTP2(t, func(f *h2.Framer, stream uint32) error {
			attempts.Add(1)
			return f.WriteRSTStream(stream, code)
		})
		_, err := fetch(p, request(t.Context(), "POST", "/", stream("x")))
		if !errors.Is(err, ErrReset) || errors.Is(err, ErrRefused) != (want > 1) || attempts.Load() != want {
			t.Errorf("%v gave %v after %d attempts", code, err, attempts.Load())
		}
		counts(t, p, map[Stat]int64{RqRxReset: 1, CxActive: 1})
	}
}

func TestWhoIsToBlame(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		p := onLoopback(t, version, handle(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			switch r.URL.Path {
			case "/many":
				w.Header()["A"] = make([]string, 101)
			case "/big":
				w.Header().Set("A", strings.Repeat("a", 81<<10))
			case "/during":
				_, _ = io.WriteString(w, "half")
				http.NewResponseController(w).Flush()
				fallthrough
			case "/before":
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(w, "ok")
		}))
		try := func(name string, req *http.Request, host bool) {
			get(t, p)
			if _, err := fetch(p, req); err == nil || errors.Is(err, ErrReset) != host {
				t.Errorf("%s gave %v", name, err)
			}
		}
		for _, path := range []string{"/before", "/during", "/many", "/big"} {
			try(path, request(t.Context(), "GET", path, nil), true)
		}
		try("a failing body", request(t.Context(), "POST", "/", iotest.ErrReader(io.ErrUnexpectedEOF)), false)
		req := request(t.Context(), "GET", "/", nil)
		req.Header.Set("A", "b\r\nC: d")
		try("a bad header", req, false)
		counts(t, p, map[Stat]int64{RqRxReset: 4, CxProtocolError: map[string]int64{overHTTP1: 2, overHTTP2: 1}[version]})
	})
}

// An errgroup, for one, ends its context with whatever error came first.
func TestCancellationByEOFIsNoEndOfTheBody(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		p, _ := inMemory(t, version, handle(func(w http.ResponseWriter, r *http.Request) {
			http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}))
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(io.EOF) })
		if _, err := fetch(p, request(ctx, "GET", "/", nil)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLocalFaultIsNoConnectFailure(t *testing.T) {
	for _, fault := range []error{secret.ErrAbsent, syscall.EMFILE} {
		p := newPool(t, overHTTP1, func(context.Context, tlsconf.Peer) (net.Conn, error) { return nil, fmt.Errorf("dial: %w", fault) })
		if _, err := fetch(p, request(t.Context(), "GET", "/", nil)); !errors.Is(err, ErrConnect) || !errors.Is(err, fault) {
			t.Errorf("got %v", err)
		}
		p.Close()
		counts(t, p, map[Stat]int64{CxConnectFail: 0, CxDestroyLocal: 1, CxDestroyRemote: 0})
		if n := p.cfg.Host.ConnectFail.Load(); n != 0 {
			t.Errorf("%v counts %d times against the host", fault, n)
		}
	}
}

// Requests that end in every way share a few connections, and each must get its own answer.
func TestMixedTrafficOnFewConnections(t *testing.T) {
	p := onLoopback(t, overHTTP1, handle(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/early" {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		text := strings.Repeat(r.URL.RawQuery, 3000)
		if r.URL.Path != "/chunked" {
			w.Header().Set("Content-Length", fmt.Sprint(len(text)))
		}
		if r.URL.Path == "/close" {
			w.Header().Set("Connection", "close")
		}
		_, _ = io.WriteString(w, text)
	}))
	p.cfg.Limits.MaxConnections.Store(3)
	paths := []string{"/sized", "/chunked", "/close", "/early", "/cancel"}
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			for i := range 60 {
				path, id := paths[(client+i)%len(paths)], fmt.Sprint(client, "-", i)
				ctx, cancel := context.WithCancel(t.Context())
				if path == "/cancel" {
					go cancel()
				}
				body := []io.Reader{nil, strings.NewReader(id), stream(id)}[i%3]
				got, err := fetch(p, request(ctx, "POST", path+"?"+id, body))
				if err == nil && got != strings.Repeat(id, 3000) || err != nil && ctx.Err() == nil {
					t.Errorf("%s?%s got %.20q and %v", path, id, got, err)
				}
				cancel()
			}
		})
	}
	clients.Wait()
	counts(t, p, map[Stat]int64{RqRxReset: 0, CxProtocolError: 0})
}

func TestParseOptions(t *testing.T) {
	if o, _ := parse(t, `name: "plain"`); o != nil || o.HashPolicy() != nil {
		t.Errorf("a plain cluster got %v", o)
	}
	o, r := parse(t, typed(`use_downstream_protocol_config {http2_protocol_options {max_concurrent_streams {value: 7}}
		http_protocol_options {enable_trailers: true}} common_http_protocol_options {idle_timeout {} max_headers_count {value: 9}}`))
	if o.idleTimeout != 0 || o.http2.MaxStreams() != 7 || !o.http1.Trailers || o.http1.MaxHeaders != 9 || o.http2.MaxHeaders != 9 || r.Err() != nil {
		t.Errorf("got %+v and %v", o, r.Err())
	}
	for cluster, want := range map[string]string{
		"http_protocol_options {} http2_protocol_options {}":        "protocol_selection: must be",
		"common_http_protocol_options {idle_timeout {seconds: -1}}": "common_http_protocol_options.idle_timeout: -1s is negative",
		typed("explicit_http_config {http3_protocol_options {}}"):   "explicit_http_config.http3_protocol_options: unsupported",
		typed(`auto_config {} http_filters {name: "signer"}`):       "http_filters[0]: unsupported: signer",
		`typed_extension_protocol_options {key: "thrift" value {}}`: "typed_extension_protocol_options[thrift]: unsupported",
	} {
		if _, r := parse(t, cluster); r.Err() == nil || !strings.Contains(r.Err().Error(), want) {
			t.Errorf("%s gave %v, want %s", cluster, r.Err(), want)
		}
	}
}
