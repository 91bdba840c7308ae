package http2

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
)

// Each name starts with the section of RFC 9113. Stream 1 is open, and its request is not complete.
func TestFramesThatBothSidesJudgeAlike(t *testing.T) {
	const protocol, size, flow = "GOAWAY PROTOCOL_ERROR", "GOAWAY FRAME_SIZE_ERROR", "GOAWAY FLOW_CONTROL_ERROR"
	const calm, compression = "GOAWAY ENHANCE_YOUR_CALM", "GOAWAY COMPRESSION_ERROR"
	times := func(n int, f func(*peer)) func(*peer) {
		return func(p *peer) {
			for range n {
				f(p)
			}
		}
	}
	for name, c := range map[string]struct {
		play func(*peer)
		want string
	}{
		"4.1 unknown type":             {func(p *peer) { p.raw(0xee, 0xff, 1, 1, 2) }, ""},
		"4.1 unknown flags":            {func(p *peer) { p.raw(h2.FramePing, 0x16, 0, make([]byte, 8)...) }, "PING 0 ack"},
		"4.1 reserved bit":             {func(p *peer) { p.raw(h2.FramePing, 0, 1<<31, make([]byte, 8)...) }, "PING 0 ack"},
		"4.2 frame too large":          {func(p *peer) { p.raw(h2.FrameData, 0, 1, make([]byte, maxFrameLen+1)...) }, size},
		"4.3 truncated block":          {func(p *peer) { p.raw(h2.FrameHeaders, 5, 1, 0x40, 9) }, compression},
		"4.3 index out of range":       {func(p *peer) { p.raw(h2.FrameHeaders, 5, 1, 0xfe) }, compression},
		"4.3 table too large":          {func(p *peer) { p.raw(h2.FrameHeaders, 5, 1, 0x3f, 0xe2, 0x1f) }, compression},
		"4.3 frame within a block":     {func(p *peer) { p.raw(h2.FrameHeaders, 1, 1, 0x82); p.send(1, false, "x") }, protocol},
		"4.3 block of another stream":  {func(p *peer) { p.raw(h2.FrameHeaders, 1, 1, 0x82); p.raw(h2.FrameContinuation, 4, 3, 0x82) }, protocol},
		"5.1 DATA while idle":          {func(p *peer) { p.send(3, false, "x") }, protocol},
		"5.1 RST_STREAM while idle":    {func(p *peer) { _ = p.WriteRSTStream(3, 0) }, protocol},
		"5.1 WINDOW_UPDATE while idle": {func(p *peer) { _ = p.WriteWindowUpdate(3, 1) }, protocol},
		"5.1 PRIORITY while idle":      {func(p *peer) { _ = p.WritePriority(9, h2.PriorityParam{}) }, ""},
		"5.1 DATA after a reset":       {func(p *peer) { _ = p.WriteRSTStream(1, 8); p.send(1, false, "x") }, "GOAWAY STREAM_CLOSED"},
		"5.1 a reset after a reset":    {times(2, func(p *peer) { _ = p.WriteRSTStream(1, 0xff) }), ""},
		"5.1.1 even stream":            {func(p *peer) { p.get(2) }, protocol},
		"5.3 depends on itself":        {func(p *peer) { _ = p.WritePriority(1, h2.PriorityParam{StreamDep: 1}) }, protocol},
		"5.5 an extension's bad frame": {func(p *peer) { p.raw(h2.FramePriorityUpdate, 0, 1, 0) }, ""},
		"6.1 DATA on stream 0":         {func(p *peer) { p.send(0, false, "x") }, protocol},
		"6.1 padding too long":         {func(p *peer) { p.raw(h2.FrameData, 8, 1, 2, 0) }, protocol},
		"6.1 no pad length":            {func(p *peer) { p.raw(h2.FrameData, 8, 1) }, size},
		"6.2 HEADERS on stream 0":      {func(p *peer) { p.get(0) }, protocol},
		"6.2 padding too long":         {func(p *peer) { p.raw(h2.FrameHeaders, 0xd, 1, 2, 0x82) }, protocol},
		"6.2 priority cut short":       {func(p *peer) { p.raw(h2.FrameHeaders, 0x25, 1, 0, 0) }, size},
		"6.3 PRIORITY on stream 0":     {func(p *peer) { p.raw(h2.FramePriority, 0, 0, 0, 0, 0, 1, 0) }, protocol},
		"6.3 PRIORITY's length":        {func(p *peer) { p.raw(h2.FramePriority, 0, 1, 0) }, size},
		"6.4 RST_STREAM on stream 0":   {func(p *peer) { _ = p.WriteRSTStream(0, 0) }, protocol},
		"6.4 RST_STREAM's length":      {func(p *peer) { p.raw(h2.FrameRSTStream, 0, 1, 0) }, size},
		"6.5 ACK with a payload":       {func(p *peer) { p.raw(h2.FrameSettings, 1, 0, make([]byte, 6)...) }, size},
		"6.5 SETTINGS on a stream":     {func(p *peer) { p.raw(h2.FrameSettings, 0, 1) }, protocol},
		"6.5 SETTINGS' length":         {func(p *peer) { p.raw(h2.FrameSettings, 0, 0, 1) }, size},
		"6.5.2 ENABLE_PUSH":            {func(p *peer) { p.set(h2.SettingEnablePush, 2) }, protocol},
		"6.5.2 window too large":       {func(p *peer) { p.set(h2.SettingInitialWindowSize, 1<<31) }, flow},
		"6.5.2 frames too small":       {func(p *peer) { p.set(h2.SettingMaxFrameSize, maxFrameLen-1) }, protocol},
		"6.5.2 frames too large":       {func(p *peer) { p.set(h2.SettingMaxFrameSize, 1<<24) }, protocol},
		"6.5.2 unknown setting":        {func(p *peer) { p.set(0xff, 1) }, "SETTINGS 0 ack"},
		"6.6 PUSH_PROMISE":             {func(p *peer) { p.raw(h2.FramePushPromise, 4, 1, 0, 0, 0, 2) }, protocol},
		"6.7 PING's ACK":               {func(p *peer) { _ = p.WritePing(true, [8]byte{}) }, ""},
		"6.7 PING on a stream":         {func(p *peer) { p.raw(h2.FramePing, 0, 1, make([]byte, 8)...) }, protocol},
		"6.7 PING's length":            {func(p *peer) { p.raw(h2.FramePing, 0, 0, 1) }, size},
		"6.8 GOAWAY on a stream":       {func(p *peer) { p.raw(h2.FrameGoAway, 0, 1, make([]byte, 8)...) }, protocol},
		"6.9 by nothing":               {func(p *peer) { _ = p.WriteWindowUpdate(0, 0) }, protocol},
		"6.9 a stream's by nothing":    {func(p *peer) { _ = p.WriteWindowUpdate(1, 0) }, "RST_STREAM 1 PROTOCOL_ERROR"},
		"6.9 WINDOW_UPDATE's length":   {func(p *peer) { p.raw(h2.FrameWindowUpdate, 0, 0, 1) }, size},
		"6.9.1 overflow":               {func(p *peer) { _ = p.WriteWindowUpdate(0, maxWindow) }, flow},
		"6.9.1 a stream's overflow":    {func(p *peer) { _ = p.WriteWindowUpdate(1, maxWindow) }, "RST_STREAM 1 FLOW_CONTROL_ERROR"},
		"6.9.2 overflow by SETTINGS":   {func(p *peer) { _ = p.WriteWindowUpdate(1, 1); p.set(h2.SettingInitialWindowSize, maxWindow) }, flow},
		"6.10 stray CONTINUATION":      {func(p *peer) { p.raw(h2.FrameContinuation, 4, 1, 0x82) }, protocol},
		"10.5 empty frames":            {times(2, func(p *peer) { p.raw(h2.FrameData, 8, 1, 0) }), calm},
		"10.5 PRIORITY frames":         {times(201, func(p *peer) { _ = p.WritePriority(1, h2.PriorityParam{}) }), calm},
		"10.5 fewer PRIORITY frames":   {times(200, func(p *peer) { _ = p.WritePriority(1, h2.PriorityParam{}) }), ""},
		"10.5 WINDOW_UPDATE frames":    {times(8, func(p *peer) { _ = p.WriteWindowUpdate(0, 1) }), calm},
		"10.5 many settings":           {func(p *peer) { p.raw(h2.FrameSettings, 0, 0, make([]byte, 6*33)...) }, calm},
		"6.9.2 overflow by an earlier value": {func(p *peer) {
			_ = p.WriteWindowUpdate(1, 1)
			_ = p.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize, Val: maxWindow}, h2.Setting{ID: h2.SettingInitialWindowSize, Val: 1})
		}, flow},
		"6.5.3 the last value stays": {func(p *peer) {
			_ = p.WriteSettings(h2.Setting{ID: h2.SettingInitialWindowSize, Val: maxWindow}, h2.Setting{ID: h2.SettingInitialWindowSize, Val: 1})
			_ = p.WriteWindowUpdate(1, maxWindow-1)
		}, "SETTINGS 0 ack"},
		"10.5.1 endless block": {func(p *peer) {
			p.raw(h2.FrameHeaders, 1, 1, 0x82)
			times(20, func(p *peer) { p.raw(h2.FrameContinuation, 0, 1, make([]byte, maxFrameLen)...) })(p)
		}, calm},
	} {
		check := func(t *testing.T, p *peer, last string) {
			p.frames()
			c.play(p)
			equal(t, strings.Join(p.frames(), ", "), strings.Replace(c.want, "GOAWAY", "GOAWAY "+last, 1))
		}
		const confined = "override_stream_error_on_invalid_http_message {value: true}"
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, _, _ := playClient(t, confined, hang)
				p.post(1)
				check(t, p, "1")
			})
			bubble.Test(t, func(t *testing.T) {
				p, client, _ := playServer(t, confined)
				body, _ := io.Pipe()
				begin(client, request(t, "POST", "/", body))
				p.headers(1, false, ":status=200")
				check(t, p, "0")
			})
		})
	}
}

func TestServerRefusesWhatIsNotHTTP2(t *testing.T) {
	for _, greeting := range []string{"GET / HTTP/1.1\r\n\r\n", h2.ClientPreface + "\x00\x00\x08\x06\x00\x00\x00\x00\x00"} {
		bubble.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			_, result := serveSocket(t, far, options(t, ""), hang)
			p := newPeer(t, near, 0)
			_, _ = io.WriteString(near, greeting)
			if _, refused := errors.AsType[*httpio.Refusal](<-result); !refused || !slices.Contains(p.frames(), "GOAWAY 0 PROTOCOL_ERROR") {
				t.Errorf("%q is not refused", greeting)
			}
		})
	}
}

func TestServerJudgesTheStatesOfAStream(t *testing.T) {
	for name, c := range map[string]struct {
		play func(*peer)
		want string
	}{
		"DATA after the end":       {func(p *peer) { p.get(1); p.send(1, false, "x") }, "RST_STREAM 1 STREAM_CLOSED"},
		"HEADERS after the end":    {func(p *peer) { p.get(1); p.get(1) }, "RST_STREAM 1 STREAM_CLOSED"},
		"HEADERS after a reset":    {func(p *peer) { p.post(1); _ = p.WriteRSTStream(1, 8); p.headers(1, true, "a=b") }, "GOAWAY 1 PROTOCOL_ERROR"},
		"a lower stream":           {func(p *peer) { p.get(5); p.get(3) }, "GOAWAY 5 PROTOCOL_ERROR"},
		"frames after our refusal": {func(p *peer) { p.get(1); p.get(3); p.post(5); p.send(5, false, "x"); p.headers(5, true, "a=b") }, "RST_STREAM 5 REFUSED_STREAM"},
		"DATA beyond the window": {func(p *peer) {
			p.post(1)
			for range 4 {
				p.send(1, false, strings.Repeat("x", maxFrameLen))
			}
		}, "RST_STREAM 1 FLOW_CONTROL_ERROR"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, _, _ := playClient(t, "max_concurrent_streams {value: 2}", hang)
				c.play(p)
				p.expect(c.want)
			})
		})
	}
}

func TestDataOnAClosedStreamEndsTheConnectionAfterItsOtherStreams(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, result := playClient(t, "", echo)
		p.post(1)
		p.get(3)
		p.frames()
		p.send(3, false, "x")
		p.send(3, false, "x")
		p.expect("GOAWAY 3 NO_ERROR")
		p.send(1, true, "whole")
		p.frames()
		equal(t, p.received(1), len("whole"))
		if refusal, _ := errors.AsType[*httpio.Refusal](<-result); refusal != &errDataAfterClose.Refusal {
			t.Errorf("got %v", refusal)
		}
	})
	bubble.Test(t, func(t *testing.T) {
		p, c, o := playServer(t, "")
		begin(c, request(t, "GET", "/", nil))
		other := begin(c, request(t, "GET", "/", nil))
		p.headers(1, true, ":status=200")
		p.frames()
		p.send(1, false, "x")
		p.expect()
		_, open := c.Capacity()
		equal(t, open, false)
		p.headers(3, false, ":status=200")
		p.send(3, true, "whole")
		p.expect("GOAWAY 0 STREAM_CLOSED")
		got := <-other
		must(t, got.err)
		equal(t, got.body, "whole")
		equal(t, errors.Is(<-o.closed, httpio.ErrProtocol), true)
	})
}

func TestFramesThatCrossThisSidesResetAreDropped(t *testing.T) {
	late := func(p *peer) {
		p.frames()
		p.send(1, false, "x")
		_ = p.WriteWindowUpdate(1, 1)
		p.headers(1, true, "a=b")
		_ = p.WriteRSTStream(1, h2.ErrCodeCancel)
		_ = p.WritePing(false, [8]byte{})
		p.expect("PING 0 ack")
	}
	for name, h := range map[string]handler{
		"a handler's reset": httpio.ServerStream.Reset,
		"an early answer":   func(s httpio.ServerStream) { _ = s.WriteHead(http.StatusOK, nil, true) },
		"no answer":         func(httpio.ServerStream) {},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, _, _ := playClient(t, "", h)
				p.post(1)
				late(p)
			})
		})
	}
	t.Run("a caller that gives up", func(t *testing.T) {
		bubble.Test(t, func(t *testing.T) {
			p, c, _ := playServer(t, "")
			ctx, cancel := context.WithCancel(t.Context())
			result := begin(c, request(t, "GET", "/", nil).WithContext(ctx))
			cancel()
			<-result
			p.headers(1, false, ":status=200")
			late(p)
		})
	})
}

func TestServerResetsMalformedRequests(t *testing.T) {
	whole := func(fields ...string) func(*peer) { return func(p *peer) { p.headers(1, true, fields...) } }
	with := func(fields ...string) func(*peer) { return whole(head("GET", fields...)...) }
	changed := func(i int, field string) func(*peer) { return whole(slices.Replace(head("GET"), i, i+1, field)...) }
	for name, play := range map[string]func(*peer){
		"upper case":                   with("Accept=x"),
		"space in a name":              with("a b=x"),
		"colon in a name":              with("a:b=x"),
		"empty name":                   with("=x"),
		"line break in a value":        with("a=x\r\nb: y"),
		"NUL in a value":               with("a=x\x00"),
		"space before a value":         with("a= x"),
		"tab after a value":            with("a=x\t"),
		"obs-text":                     with("a=\xe9"),
		"connection":                   with("connection=close"),
		"transfer-encoding":            with("transfer-encoding=chunked"),
		"upgrade":                      with("upgrade=websocket"),
		"te":                           with("te=trailers, gzip"),
		"unknown pseudo-header":        with(":a=b"),
		":status":                      with(":status=200"),
		"two paths":                    with(":path=/b"),
		"late pseudo-header":           whole(":method=GET", ":scheme=http", ":path=/", "cookie=a", ":authority=a"),
		"no method":                    whole(head("GET")[1:]...),
		"no path":                      whole(head("GET")[:3]...),
		"no scheme":                    whole(":method=GET", ":authority=a", ":path=/"),
		"no authority":                 whole(":method=GET", ":scheme=http", ":path=/"),
		"no pseudo-header":             whole("a=b"),
		"space in the method":          changed(0, ":method=GET /x"),
		"URL as the scheme":            changed(1, ":scheme=http://b/?"),
		"userinfo":                     changed(2, ":authority=u@a"),
		"path in the authority":        changed(2, ":authority=a/b"),
		"empty path":                   changed(3, ":path="),
		"space in the path":            changed(3, ":path=/ HTTP/1.1"),
		"URL as the path":              changed(3, ":path=http://b/"),
		"asterisk without OPTIONS":     changed(3, ":path=*"),
		"another Host":                 with("host=b"),
		"Host with another port":       with("host=a:443"),
		"space around grpc-message":    with("grpc-message= a "),
		"CONNECT without a host":       whole(":method=CONNECT", ":authority=:1"),
		"two Hosts":                    with("host=a", "host=a"),
		"signed length":                with("content-length=+0"),
		"two lengths":                  with("content-length=0", "content-length=0"),
		"length without a body":        with("content-length=1"),
		"CONNECT with a path":          whole(head("CONNECT")...),
		"CONNECT without a port":       whole(":method=CONNECT", ":authority=a"),
		":protocol that is not agreed": whole(head("CONNECT", ":protocol=websocket")...),
		"body too long":                func(p *peer) { p.post(1, "content-length=1"); p.send(1, false, "xy") },
		"body too short":               func(p *peer) { p.post(1, "content-length=2"); p.send(1, true, "x") },
		"too short before trailers":    func(p *peer) { p.post(1, "content-length=2"); p.headers(1, true, "a=b") },
		"trailers that do not end":     func(p *peer) { p.post(1); p.headers(1, false, "a=b") },
		"pseudo-header in trailers":    func(p *peer) { p.post(1); p.headers(1, true, ":path=/") },
		"HEADERS in a tunnel":          func(p *peer) { p.headers(1, false, ":method=CONNECT", ":authority=a:1"); p.headers(1, true, "a=b") },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				told := make(chan error, 1)
				p, _, result := playClient(t, "disallow_obs_text {value: true}", func(s httpio.ServerStream) { told <- aborted(s) })
				play(p)
				p.expect("RST_STREAM 1 PROTOCOL_ERROR", "GOAWAY 1 NO_ERROR")
				for _, err := range []error{<-told, <-result} {
					if _, ok := errors.AsType[*httpio.Refusal](err); !ok {
						t.Errorf("got %v, want a refusal", err)
					}
				}
			})
		})
	}
}

func TestClientRefusesMalformedResponses(t *testing.T) {
	whole := func(fields ...string) func(*peer) { return func(p *peer) { p.headers(1, true, fields...) } }
	for name, play := range map[string]func(*peer){
		"no status":             whole("a=b"),
		"short status":          whole(":status=20"),
		"signed status":         whole(":status=+20"),
		"a request's field":     whole(":status=200", ":path=/"),
		"connection":            whole(":status=200", "connection=close"),
		"line break in a value": whole(":status=200", "a=x\nb: y"),
		"te":                    whole(":status=200", "te=trailers"),
		"too many fields":       whole(append([]string{":status=200"}, slices.Repeat([]string{"a=b"}, 100)...)...),
		"too large":             whole(":status=200", "a="+strings.Repeat("x", 61<<10)),
		"length without a body": whole(":status=200", "content-length=1"),
		"interim that ends":     whole(":status=103"),
		"101":                   func(p *peer) { p.headers(1, false, ":status=101") },
		"DATA before the head":  func(p *peer) { p.send(1, true, "x") },
		"body too short":        func(p *peer) { p.headers(1, false, ":status=200", "content-length=2"); p.send(1, true, "x") },
		"body after 204":        func(p *peer) { p.headers(1, false, ":status=204"); p.send(1, true, "x") },
		"two heads":             func(p *peer) { p.headers(1, false, ":status=200"); p.headers(1, true, ":status=200") },
		"ENABLE_PUSH":           func(p *peer) { p.set(h2.SettingEnablePush, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, c, _ := playServer(t, "")
				result := begin(c, request(t, "GET", "/", nil))
				play(p)
				if err := (<-result).err; !errors.Is(err, httpio.ErrProtocol) {
					t.Errorf("got %v", err)
				}
			})
		})
	}
}

// oldTLS poses as a connection in TLS 1.1.
type oldTLS struct{ net.Conn }

func (oldTLS) ConnectionState() tls.ConnectionState {
	return tls.ConnectionState{HandshakeComplete: true, Version: tls.VersionTLS11}
}

// layered is a socket as a network filter passes it on.
type layered struct{ net.Conn }

func (l layered) NetConn() net.Conn { return l.Conn }

func TestTLSBefore12IsInadequate(t *testing.T) {
	for _, wrapped := range []bool{false, true} {
		bubble.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			far = oldTLS{far}
			if wrapped {
				far = layered{far}
			}
			_, result := serveSocket(t, far, options(t, ""), hang)
			p := newPeer(t, near, 0)
			if _, refused := errors.AsType[*httpio.Refusal](<-result); !refused || !slices.Contains(p.frames(), "GOAWAY 0 INADEQUATE_SECURITY") {
				t.Error("the connection is not refused")
			}
		})
	}
}

func TestHostIsNormalizedBeforeItIsCompared(t *testing.T) {
	for _, c := range [][3]string{{"http", "a", "A:80"}, {"https", "a:443", "a"}, {"http", "[::1]:", "[::1]:80"}, {"http", "a", "%61"}} {
		bubble.Test(t, func(t *testing.T) {
			p, _, _ := playClient(t, "", func(s httpio.ServerStream) {
				equal(t, s.Request().Host, c[1])
				echo(s)
			})
			p.headers(1, true, ":method=GET", ":scheme="+c[0], ":authority="+c[1], ":path=/", "host="+c[2])
			p.expect("HEADERS 1 :status=200 end")
		})
	}
}

func TestResponseHasNoTEAndAConnectedStreamNoTrailers(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "", func(s httpio.ServerStream) {
			h := http.Header{"Te": {"trailers"}}
			_ = s.WriteInterim(http.StatusEarlyHints, h)
			_ = s.WriteHead(http.StatusOK, h, false)
			_ = s.End(http.Header{"A": {"b"}})
		})
		p.headers(1, true, ":method=CONNECT", ":authority=a:1")
		p.expect("HEADERS 1 :status=103", "HEADERS 1 :status=200", `DATA 1 "" end`)
	})
}

func TestOptionsWithoutAPathAsksForTheAsterisk(t *testing.T) {
	for path, want := range map[string]string{"": "*", "/": "/", "?a": "/?a"} {
		bubble.Test(t, func(t *testing.T) {
			p, c, _ := playServer(t, "")
			begin(c, request(t, "OPTIONS", path, nil))
			p.expect("HEADERS 1 :method=OPTIONS :authority=a :scheme=http :path=" + want + " end")
		})
	}
}

func TestSpacesAroundAHostsGRPCMessageAreEscaped(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, _ := playServer(t, "")
		result := begin(c, request(t, "POST", "/", nil))
		p.headers(1, false, ":status=200")
		p.headers(1, true, "grpc-message= a ")
		got := <-result
		must(t, got.err)
		equal(t, got.resp.Trailer, http.Header{"Grpc-Message": {"%20a%20"}})
	})
}

func TestClosedStreamsLeaveNoAllowanceForPriorities(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "max_inbound_priority_frames_per_stream {value: 2}", hang)
		for id := uint32(1); id < 10; id += 2 {
			p.post(id)
			_ = p.WriteRSTStream(id, h2.ErrCodeCancel)
		}
		p.frames()
		for range 2 {
			_ = p.WritePriority(1, h2.PriorityParam{})
		}
		p.expect()
		_ = p.WritePriority(1, h2.PriorityParam{})
		p.expect("GOAWAY 9 ENHANCE_YOUR_CALM")
	})
}
