package http2

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
)

func details(err error) string {
	if r, ok := errors.AsType[*httpio.Refusal](err); ok {
		return r.Details
	}
	return ""
}

func TestGreetingFollowsTheOptions(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, `max_concurrent_streams {value: 7} initial_stream_window_size {value: 100000} allow_connect: true
			initial_connection_window_size {value: 65536} hpack_table_size {value: 0}
			custom_settings_parameters {identifier {value: 6} value {value: 9}}`, echo)
		equal(t, p.greeting, []string{"SETTINGS 0 [MAX_CONCURRENT_STREAMS = 7] [HEADER_TABLE_SIZE = 0] [INITIAL_WINDOW_SIZE = 100000] " +
			"[ENABLE_CONNECT_PROTOCOL = 1] [MAX_HEADER_LIST_SIZE = 9]", "WINDOW_UPDATE 0 1", "SETTINGS 0 ack"})
		p.encoder.SetMaxDynamicTableSize(0)
		p.get(1)
		p.expect("HEADERS 1 :status=200 end")
	})
}

func TestAReducedTableMustBeConfirmed(t *testing.T) {
	for size, want := range map[uint32]string{0: "HEADERS 1 :status=200 end", 100: "HEADERS 1 :status=200 end", 101: "GOAWAY 0 COMPRESSION_ERROR"} {
		bubble.Test(t, func(t *testing.T) {
			p, _, _ := playClient(t, "hpack_table_size {value: 100}", echo)
			p.encoder.SetMaxDynamicTableSize(size)
			p.get(1)
			p.expect(want)
		})
	}
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "hpack_table_size {value: 100}", echo)
		p.get(1)
		p.expect("GOAWAY 0 COMPRESSION_ERROR")
	})
}

func TestCustomSettingsThatCannotHold(t *testing.T) {
	for text, lack := range map[string]bool{
		"custom_settings_parameters {identifier {value: 8} value {value: 1}}":                                                                     false,
		"custom_settings_parameters {identifier {value: 3} value {value: 1}} max_concurrent_streams {value: 1}":                                   false,
		"custom_settings_parameters [{identifier {value: 99} value {value: 1}}, {identifier {value: 99} value {value: 2}}] allow_metadata: false": false,
		"custom_settings_parameters {identifier {value: 5} value {value: 20000}}":                                                                 true,
		"allow_metadata: true": true,
	} {
		if _, r := parseOptions(t, text); r.Err() == nil || errors.Is(r.Err(), errors.ErrUnsupported) != lack {
			t.Errorf("%s gives %v", text, r.Err())
		}
	}
}

func TestRequestTakesTheFormOfHTTP1(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "", func(s httpio.ServerStream) {
			r := s.Request()
			body, err := io.ReadAll(r.Body)
			equal(t, []any{r.Method, r.RequestURI, r.Host, r.Scheme, r.ContentLength, string(body), err},
				[]any{"POST", "//a|b/100%?", "shop", "https", int64(2), "hi", nil})
			equal(t, r.Header, http.Header{"Cookie": {"a=1; b=2"}, "X-Two": {"1", "2"}, "Empty": {""}, "Content-Length": {"2"}, "Te": {"trailers"}})
			equal(t, r.Trailer, http.Header{"Sum": {"3"}})
			_ = s.WriteHead(204, nil, true)
		})
		p.headers(1, false, ":method=POST", ":scheme=HTTPS", ":path=//a|b/100%?", "host=shop", "cookie=a=1", "x-two=1", "empty=",
			"cookie=b=2", "x-two=2", "content-length=2", "te=trailers")
		_ = p.WriteDataPadded(1, false, []byte("hi"), make([]byte, 9))
		p.headers(1, true, "sum=3", "host=other", "content-length=9")
		p.expect("HEADERS 1 :status=204 end")
	})
}

func TestResponses(t *testing.T) {
	length := http.Header{"Content-Length": {"2"}}
	const sized, reset = "HEADERS 1 :status=200 content-length=2", "RST_STREAM 1 INTERNAL_ERROR"
	write := func(s httpio.ServerStream, h http.Header, body string) {
		_ = s.WriteHead(200, h, false)
		_, _ = io.WriteString(s, body)
	}
	for name, c := range map[string]struct {
		method string
		serve  handler
		want   []string
	}{
		"the last DATA ends it": {"GET", func(s httpio.ServerStream) { write(s, length, "hi"); _ = s.End(nil) }, []string{sized, `DATA 1 "hi" end`}},
		"to HEAD":               {"HEAD", func(s httpio.ServerStream) { write(s, length, "hi"); _ = s.End(nil) }, []string{sized, `DATA 1 "" end`}},
		"too short":             {"GET", func(s httpio.ServerStream) { write(s, length, "h"); _ = s.End(nil) }, []string{sized, `DATA 1 "h"`, reset}},
		"too long":              {"GET", func(s httpio.ServerStream) { write(s, length, "hi!"); _ = s.End(nil) }, []string{sized, reset}},
		"left unfinished":       {"GET", func(s httpio.ServerStream) { write(s, length, "hi") }, []string{sized, `DATA 1 "hi"`, reset}},
		"reset":                 {"GET", func(s httpio.ServerStream) { s.Reset(); write(s, length, "hi") }, []string{reset}},
		"reset too late":        {"GET", func(s httpio.ServerStream) { _ = s.WriteHead(304, nil, true); s.Reset() }, []string{"HEADERS 1 :status=304 end"}},
		"interim and trailers": {"GET", func(s httpio.ServerStream) {
			_ = s.WriteInterim(103, http.Header{"Link": {"a"}})
			write(s, nil, "")
			_ = s.End(http.Header{"Sum": {"3"}, "Host": {"b"}})
		}, []string{"HEADERS 1 :status=103 link=a", "HEADERS 1 :status=200", "HEADERS 1 sum=3 end"}},
		"fields that HTTP/2 forbids": {"GET", func(s httpio.ServerStream) {
			_ = s.WriteHead(200, http.Header{"connection": {"close"}, ":reason": {"x"}, "A b": {"c"}, "A": {"x\n", " y "}}, true)
		}, []string{"HEADERS 1 :status=200 a=y end"}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, _, _ := playClient(t, "", c.serve)
				p.headers(1, true, head(c.method)...)
				p.expect(c.want...)
			})
		})
	}
}

func TestEarlyResponseStopsTheUpload(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "", func(s httpio.ServerStream) { _ = s.WriteHead(401, nil, true) })
		p.post(1)
		p.expect("HEADERS 1 :status=401 end", "RST_STREAM 1 NO_ERROR")
		p.send(1, false, "crossed")
		p.expect()
	})
}

func TestHeadBeyondTheLimitsCostsOnlyItsStream(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "", echo)
		p.get(1, "a="+strings.Repeat("x", 61<<10), "b=indexed")
		p.expect("HEADERS 1 :status=431 end")
		p.get(3, slices.Repeat([]string{"cookie=a"}, 97)...)
		p.expect("HEADERS 3 :status=431 end")
		p.get(5, "a="+strings.Repeat("x", 59<<10), "b=indexed")
		p.expect("HEADERS 5 :status=200 end")
	})
}

func TestMalformedRequestSparesTheOthers(t *testing.T) {
	for text, after := range map[string][]string{
		"": {"GOAWAY 3 NO_ERROR", "RST_STREAM 5 REFUSED_STREAM"},
		"override_stream_error_on_invalid_http_message {value: true}": {"HEADERS 5 :status=200 end"},
	} {
		bubble.Test(t, func(t *testing.T) {
			p, _, _ := playClient(t, text, echo)
			p.post(1)
			p.expect("HEADERS 1 :status=200")
			p.get(3, "A=b")
			p.get(5)
			p.expect(append([]string{"RST_STREAM 3 PROTOCOL_ERROR"}, after...)...)
			p.send(1, true, "hi")
			p.expect(`DATA 1 "hi" end`)
		})
	}
}

func TestDrainThenShutdown(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, c, result := playClient(t, "", echo)
		c.Drain()
		p.post(1) // has crossed the GOAWAY
		p.expect("GOAWAY 2147483647 NO_ERROR", "HEADERS 1 :status=200")
		c.Shutdown()
		c.Drain()
		p.get(3)
		p.expect("GOAWAY 1 NO_ERROR", "RST_STREAM 3 REFUSED_STREAM")
		p.send(1, true, "hi")
		p.expect(`DATA 1 "hi" end`)
		must(t, <-result)
	})
}

func TestHandlerLearnsWhyAStreamEnded(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		causes := make(chan [2]error)
		p, _, result := playClient(t, "", func(s httpio.ServerStream) {
			_, err := io.ReadAll(s.Request().Body)
			causes <- [2]error{err, aborted(s)}
		})
		for id, want := range []error{httpio.ErrClientReset, httpio.ErrClientGone} {
			p.post(uint32(2*id + 1))
			if id == 0 {
				_ = p.WriteRSTStream(1, h2.ErrCodeNo)
			} else {
				p.socket.Close()
			}
			for _, err := range <-causes {
				if !errors.Is(err, want) || errors.Is(err, io.EOF) {
					t.Errorf("got %v, want %v", err, want)
				}
			}
		}
		if err := <-result; !errors.Is(err, httpio.ErrClientGone) {
			t.Errorf("Serve returns %v", err)
		}
	})
}

func TestRapidResets(t *testing.T) {
	for pause, want := range map[time.Duration]string{0: "too_many_premature_resets", 500 * time.Millisecond: ""} {
		bubble.Test(t, func(t *testing.T) {
			p, c, result := playClient(t, "stream_reset_burst {value: 5} stream_reset_rate {value: 2}", hang)
			for id := uint32(1); id < 20; id += 2 {
				p.get(id)
				_ = p.WriteRSTStream(id, h2.ErrCodeCancel)
				time.Sleep(pause)
			}
			c.Shutdown()
			equal(t, details(<-result), want)
		})
	}
}

func TestResetsDoNotPileUpHandlers(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var running atomic.Int64
		p, _, _ := playClient(t, "max_concurrent_streams {value: 3}", func(httpio.ServerStream) {
			running.Add(1)
			<-t.Context().Done()
		})
		for id := uint32(1); id < 40; id += 2 {
			p.get(id)
			_ = p.WriteRSTStream(id, h2.ErrCodeCancel)
		}
		p.frames()
		equal(t, running.Load(), 6)
	})
}

func TestPeerThatProvokesAnswersAndReadsNone(t *testing.T) {
	for name, provoke := range map[string]func(*peer, uint32){
		"PING":     func(p *peer, _ uint32) { _ = p.WritePing(false, [8]byte{}) },
		"SETTINGS": func(p *peer, _ uint32) { _ = p.WriteSettings() },
		"refusals": func(p *peer, i uint32) { p.get(2*i + 1) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				p, _, result := playClient(t, "max_outbound_control_frames {value: 10} max_concurrent_streams {value: 1}", hang)
				p.stopReading()
				for i := range uint32(50) {
					provoke(p, i)
				}
				equal(t, details(<-result), "http2.outbound_control_flood")
			})
		})
	}
}

func TestKeepalive(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, result := playClient(t, "connection_keepalive {interval {seconds: 10} timeout {seconds: 3} interval_jitter {}}", hang)
		start := time.Now()
		time.Sleep(10 * time.Second)
		p.expect("PING 0")
		_ = p.WritePing(true, pingPayload)
		time.Sleep(12 * time.Second)
		p.expect("PING 0")
		p.raw(0xee, 0, 0) // any frame extends the wait
		if err := <-result; !errors.Is(err, httpio.ErrClientGone) || time.Since(start) != 25*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestUpgradeThatTheHostIgnoresIsNotAccepted(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "allow_connect: true", echo)
		p.headers(1, false, head("CONNECT", ":protocol=websocket")...)
		p.expect("HEADERS 1 :status=502 end", "RST_STREAM 1 NO_ERROR")
	})
}

func TestWebSocketGetsAKeyForHTTP1(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "allow_connect: true", func(s httpio.ServerStream) {
			r := s.Request()
			equal(t, []any{r.Method, r.Header.Get("Upgrade"), len(r.Header.Get(keyHeader))}, []any{"GET", "websocket", 24})
			_, _ = s.Tunnel(101, http.Header{acceptHeader: {"x"}, "Upgrade": {"websocket"}})
		})
		p.headers(1, false, head("CONNECT", ":protocol=websocket")...)
		p.expect("HEADERS 1 :status=200", "RST_STREAM 1 CONNECT_ERROR")
	})
}

func TestBurstThatIsAnsweredAtOnceNeedsFewGoroutines(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that handlers do not overlap of themselves
	bubble.Test(t, func(t *testing.T) {
		const streams = 500
		var burst bytes.Buffer
		p, c, _ := playClient(t, "", func(s httpio.ServerStream) { _ = s.WriteHead(http.StatusServiceUnavailable, nil, true) })
		framer := h2.NewFramer(&burst, nil)
		for i := range uint32(streams) {
			must(t, framer.WriteHeaders(h2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: p.block(head("GET")...), EndHeaders: true, EndStream: true}))
		}
		_, _ = p.socket.Write(burst.Bytes())
		equal(t, len(p.frames()), streams)
		c.mu.Lock()
		defer c.mu.Unlock()
		if n := len(c.workers.idle); n > streams/10 {
			t.Errorf("%d goroutines served %d streams", n, streams)
		}
	})
}

func TestShutWindowHoldsFewHandlers(t *testing.T) {
	for _, reopened := range []bool{true, false} {
		bubble.Test(t, func(t *testing.T) {
			const streams = 3 * maxStalled
			var begun atomic.Int32
			p, _, result := playClient(t, "", func(s httpio.ServerStream) {
				begun.Add(1)
				_ = s.WriteHead(http.StatusOK, nil, false)
				_, _ = s.Write(make([]byte, initialWindow))
				_ = s.End(nil)
			})
			for i := range uint32(streams) {
				p.get(2*i + 1)
				p.frames()
			}
			equal(t, begun.Load(), 1+maxStalled)
			if reopened {
				must(t, p.WriteWindowUpdate(0, 1))
				p.frames()
			} else {
				p.socket.Close()
				<-result //nolint:errcheck // only its end matters
			}
			equal(t, begun.Load(), streams)
		})
	}
}
