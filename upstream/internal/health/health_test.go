package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/prototext"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/canned"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/probe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const plainHTTP = `http_health_check {path: "/"} `

func parse(t testing.TB, fields string) (*Config, error) {
	t.Helper()
	var m corev3.HealthCheck
	text := "timeout {seconds: 1} interval {seconds: 10} healthy_threshold {value: 2} unhealthy_threshold {value: 2} " + fields
	if err := prototext.Unmarshal([]byte(text), &m); err != nil {
		t.Fatal(err)
	}
	r := config.NewReport(Fields, probe.Fields)
	r.Check(&m)
	x := extension.Context{Cluster: &clusterv3.Cluster{HealthChecks: []*corev3.HealthCheck{&m}}}
	build := map[string]func(extension.Context, config.Report) extension.Probe{HTTP: probe.HTTP, TCP: probe.TCP, GRPC: probe.GRPC}
	return Parse(x.Cluster.GetHealthChecks(), func(typeURL string, _ *anypb.Any, r config.Report) extension.Probe { return build[typeURL](x, r) }, r), r.Err()
}

// rig is a checker with one host, and the listener of that host's unbuffered connections.
type rig struct {
	*Checker
	session *Session
	traffic atomic.Bool
	refuse  atomic.Bool
	dials   atomic.Int32
	results chan Result
	conns   chan net.Conn
	done    chan struct{}
	close   func()
}

func (r *rig) Addr() net.Addr { return &net.TCPAddr{} }
func (r *rig) Close() error   { r.close(); return nil }

func (r *rig) Accept() (net.Conn, error) {
	select {
	case c := <-r.conns:
		return c, nil
	case <-r.done:
		return nil, net.ErrClosed
	}
}

func (r *rig) dial(ctx context.Context, _ tlsconf.Peer) (net.Conn, error) {
	if r.refuse.Load() {
		return nil, errors.New("refused")
	}
	r.dials.Add(1)
	near, far := net.Pipe()
	select {
	case r.conns <- far:
		return near, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func through(dial Dial) func() (net.Addr, string, Dial) {
	return func() (net.Addr, string, Dial) { return nil, "", dial }
}

func newRig(t *testing.T, fields string) *rig {
	cfg, err := parse(t, fields)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{results: make(chan Result, 2000), conns: make(chan net.Conn), done: make(chan struct{})}
	r.close = sync.OnceFunc(func() { close(r.done) })
	r.traffic.Store(true)
	r.Checker = NewChecker(cfg, Options{Loop: loop.New(), Cluster: "web", Stats: new(Stats), HadTraffic: r.traffic.Load})
	t.Cleanup(func() { r.Loop.Close(); r.close() })
	return r
}

func (r *rig) start(t *testing.T) *rig {
	var s *Session
	r.Loop.Do(func() {
		s = r.Start(Target{Locate: through(r.dial), OnResult: func(result Result) { r.results <- result }})
	})
	t.Cleanup(func() { r.Loop.Do(s.Stop) })
	r.session = s
	return r
}

func (r *rig) serve(t *testing.T, s *http.Server) *rig {
	s.Protocols = new(http.Protocols)
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.Serve(r) }()
	t.Cleanup(func() { s.Close() })
	return r
}

func (r *rig) handle(t *testing.T, f http.HandlerFunc) *rig {
	return r.serve(t, &http.Server{Handler: f})
}

func (r *rig) expect(t *testing.T, after time.Duration, want Result) {
	t.Helper()
	start := time.Now()
	got := <-r.results
	if (got.Reason == "") != got.Healthy {
		t.Errorf("the reason in %+v does not fit", got)
	}
	got.Reason = ""
	if got != want || time.Since(start) != after {
		t.Errorf("got %+v after %v, want %+v after %v", got, time.Since(start), want, after)
	}
}

var up = Result{Healthy: true, Passed: true}

func bothCodecs(t *testing.T, f func(t *testing.T, codec string)) {
	for _, codec := range []string{"HTTP1", "HTTP2"} {
		t.Run(codec, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) { f(t, ` path: "/hc?a" codec_client_type: `+codec+" ") })
		})
	}
}

func TestThresholdsAndIntervals(t *testing.T) {
	bothCodecs(t, func(t *testing.T, codec string) {
		const hang, leave = 1, 2
		var status atomic.Int32
		status.Store(200)
		r := newRig(t, `healthy_edge_interval {seconds: 3} unhealthy_interval {seconds: 20} unhealthy_edge_interval {seconds: 5}
			http_health_check {`+codec+`retriable_statuses {start: 200 end: 430}}`).handle(t, func(w http.ResponseWriter, req *http.Request) {
			switch code := int(status.Load()); code {
			case hang:
				<-req.Context().Done()
			case leave:
				w.Header().Set("X-Envoy-Immediate-Health-Check-Fail", "true")
				w.WriteHeader(503)
			default:
				w.WriteHeader(code)
			}
		}).start(t)
		r.expect(t, 0, up) // the first pass needs no threshold
		for _, step := range []struct {
			status  int32
			seconds time.Duration
			want    Result
		}{
			{429, 10, Result{Healthy: true}},
			{200, 5, up},
			{hang, 11, Result{Healthy: true}},
			{hang, 6, Result{TimedOut: true}},
			{200, 20, Result{TimedOut: true, Passed: true}},
			{429, 3, Result{}},
			{200, 20, Result{Passed: true}},
			{200, 3, up},
			{500, 10, Result{}},
			{leave, 20, Result{Excluded: true}},
			{200, 20, Result{Excluded: true, Passed: true}},
			{200, 3, up},
		} {
			status.Store(step.status)
			r.expect(t, step.seconds*time.Second, step.want)
		}
		r.Loop.Do(r.session.Fail)
		r.expect(t, 0, Result{Excluded: true})
		if diff := cmp.Diff([]uint64{13, 7, 7, 1, 2, 0, 0, 0}, r.Stats.AppendValues(nil)); diff != "" || r.dials.Load() != 3 {
			t.Errorf("%d connections\n%s", r.dials.Load(), diff)
		}
	})
}

func TestWithoutTraffic(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, plainHTTP+"no_traffic_healthy_interval {seconds: 100}").handle(t, func(http.ResponseWriter, *http.Request) {})
		r.traffic.Store(false)
		r.refuse.Store(true)
		r.start(t).expect(t, 0, Result{})
		r.refuse.Store(false)
		r.expect(t, time.Minute, Result{Passed: true})
		r.expect(t, time.Minute, up)
		r.expect(t, 100*time.Second, up)
		r.traffic.Store(true)
		r.Loop.Do(r.TrafficStarted)
		r.expect(t, 10*time.Second, up)
	})
}

func TestJitter(t *testing.T) {
	cfg, _ := parse(t, plainHTTP+"initial_jitter {seconds: 4} interval_jitter {seconds: 1} interval_jitter_percent: 20")
	least, most := time.Hour, time.Duration(0)
	for range 2000 {
		d := cfg.pause(true, true, false)
		least, most = min(least, d), max(most, d)
	}
	if least < 10*time.Second || least > 11*time.Second || most < 12*time.Second || most >= 13*time.Second || cfg.FirstResultWithin() != 5*time.Second {
		t.Errorf("pauses are from %v to %v; the first result comes within %v", least, most, cfg.FirstResultWithin())
	}
}

func TestRequestAndResponse(t *testing.T) {
	bothCodecs(t, func(t *testing.T, codec string) {
		var answer atomic.Pointer[[2]string]
		answer.Store(&[2]string{"web-1", "..o..k" + strings.Repeat(".", 100<<10)})
		r := newRig(t, `http_health_check {`+codec+`host: "h.test" method: POST send {text: "6869"} receive {binary: "o"} receive {text: "6b"}
			service_name_matcher {prefix: "web"} request_headers_to_remove: "user-agent" request_headers_to_add {header {key: "a" value: "1%%"}}}`)
		r.handle(t, func(w http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body)
			req.Header.Del("Content-Length")
			if got := fmt.Sprintln(req.Method, req.Host, req.RequestURI, req.Header, string(body)); got != "POST h.test /hc?a map[A:[1%]] hi\n" {
				t.Errorf("the request is %s", got)
			}
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("X-Envoy-Degraded", "")
			w.Header().Set("X-Envoy-Upstream-Healthchecked-Cluster", answer.Load()[0])
			_, _ = io.WriteString(w, answer.Load()[1])
		}).start(t)
		r.expect(t, 0, Result{Healthy: true, Passed: true, Degraded: true})
		for _, wrong := range [][2]string{{"api", "ok"}, {"web", "ko"}, {"web", strings.Repeat(".", 1023) + "ok"}} {
			answer.Store(&wrong)
			r.expect(t, 10*time.Second, Result{Degraded: true})
		}
		if r.dials.Load() != 1 || r.Stats.networkFailure.Load() != 0 {
			t.Errorf("%d connections and %d network failures", r.dials.Load(), r.Stats.networkFailure.Load())
		}
	})
}

func TestClosedIdleConnectionFailsNoCheck(t *testing.T) {
	bothCodecs(t, func(t *testing.T, codec string) {
		s := &http.Server{IdleTimeout: 3 * time.Second, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
		r := newRig(t, `http_health_check {`+codec+`}`).serve(t, s).start(t)
		r.expect(t, 0, up)
		r.expect(t, 10*time.Second, up)
		if r.dials.Load() != 2 {
			t.Errorf("%d connections", r.dials.Load())
		}
	})
}

func TestGRPC(t *testing.T) {
	for reuse, dials := range map[bool]int32{true: 1, false: 3} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t, fmt.Sprintf(`reuse_connection {value: %t} grpc_health_check {service_name: "shop"}`, reuse))
			s, service := grpc.NewServer(), grpchealth.NewServer()
			healthpb.RegisterHealthServer(s, service)
			go func() { _ = s.Serve(r) }()
			defer s.Stop()
			r.start(t).expect(t, 0, Result{}) // the service is unknown
			service.SetServingStatus("shop", healthpb.HealthCheckResponse_SERVING)
			r.expect(t, 10*time.Second, Result{Passed: true})
			service.SetServingStatus("shop", healthpb.HealthCheckResponse_NOT_SERVING)
			r.expect(t, 10*time.Second, Result{})
			if r.dials.Load() != dials || r.Stats.networkFailure.Load() != 0 {
				t.Errorf("%d connections and %d network failures", r.dials.Load(), r.Stats.networkFailure.Load())
			}
		})
	}
}

func TestTCP(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, `tcp_health_check {send {binary: "?"} receive {binary: "po"} receive {binary: "ng"}}`).start(t)
		conn, _ := r.Accept()
		answer := func(parts ...string) {
			_, _ = conn.Read([]byte{0})
			for _, part := range parts {
				_, _ = io.WriteString(conn, part)
			}
		}
		answer("xp", "o..n", "g")
		r.expect(t, 0, up)
		answer("ng", "po")
		r.expect(t, time.Second, Result{Healthy: true}) // wrong bytes only time out

		bare := newRig(t, "tcp_health_check {}").start(t)
		conn, _ = bare.Accept()
		bare.expect(t, 0, up)
		if _, err := conn.Read([]byte{0}); !errors.Is(err, io.EOF) {
			t.Errorf("the connection was kept: %v", err)
		}
	})
}

func TestStopDuringACheck(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, plainHTTP).start(t)
		conn, _ := r.Accept()
		start := time.Now()
		r.Loop.Do(r.session.Stop)
		_, _ = io.Copy(io.Discard, conn)
		took := time.Since(start)
		if time.Sleep(time.Hour); took != 0 || len(r.results) != 0 {
			t.Errorf("closed after %v, with %d results", took, len(r.results))
		}
	})
}

func TestBetweenChecksOnlyAnHTTP2ConnectionHasAGoroutine(t *testing.T) {
	const hosts = 10_000
	bothCodecs(t, func(t *testing.T, codec string) {
		r, greeting, reply, readers := newRig(t, "http_health_check {"+codec+"}"), "", canned.OKInHTTP1, 0
		if strings.Contains(codec, "HTTP2") {
			greeting, reply, readers = canned.HTTP2Greeting, canned.OKInHTTP2, hosts
		}
		dial := func(context.Context, tlsconf.Peer) (net.Conn, error) {
			return canned.New(greeting, reply), nil
		}
		before, sessions := runtime.NumGoroutine(), make([]*Session, hosts)
		r.Loop.Do(func() {
			for i := range sessions {
				sessions[i] = r.Start(Target{Locate: through(dial), OnResult: func(Result) {}})
			}
		})
		time.Sleep(time.Second)
		if more := runtime.NumGoroutine() - before; more > readers+10 || r.Stats.healthy.Load() != hosts {
			t.Errorf("%d more goroutines for %d healthy hosts", more, r.Stats.healthy.Load())
		}
		r.Loop.Do(func() {
			if sessions[0].link == nil {
				t.Error("the connection was not kept")
			}
			for _, s := range sessions {
				s.Stop()
			}
		})
	})
}

func TestHTTP2ConnectionIsReadBetweenChecks(t *testing.T) {
	const http2Check = `http_health_check {path: "/" codec_client_type: HTTP2}`
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, http2Check).serve(t, &http.Server{
			Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
			HTTP2:   &http.HTTP2Config{SendPingTimeout: time.Second, PingTimeout: time.Second},
		}).start(t)
		r.expect(t, 0, up)
		r.expect(t, 10*time.Second, up)
		if r.dials.Load() != 1 {
			t.Errorf("a host that pings needed %d connections", r.dials.Load())
		}
	})
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, http2Check).start(t)
		conn, _ := r.Accept()
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		host := http2.NewFramer(conn, conn)
		await := func(kind http2.FrameType, flags http2.Flags) {
			t.Helper()
			for {
				if f, err := host.ReadFrame(); err != nil {
					t.Fatalf("waiting for %v: %v", kind, err)
				} else if f.Header().Type == kind && f.Header().Flags.Has(flags) {
					return
				}
			}
		}
		_ = host.WriteSettings()
		await(http2.FrameHeaders, 0)
		_, _ = io.WriteString(conn, canned.OKInHTTP2)
		r.expect(t, 0, up)

		start := time.Now()
		_ = host.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 7})
		await(http2.FrameSettings, http2.FlagSettingsAck)
		_ = host.WriteGoAway(1, http2.ErrCodeNo, nil)
		await(http2.FrameGoAway, 0)
		if _, err := host.ReadFrame(); !errors.Is(err, io.EOF) || time.Since(start) != 0 {
			t.Errorf("got %v after %v, want the connection's end at once", err, time.Since(start))
		}
		r.handle(t, func(http.ResponseWriter, *http.Request) {}).expect(t, 10*time.Second, up)
	})
}

func TestRejections(t *testing.T) {
	for fields, want := range map[string]string{
		`tcp_health_check {send {text: "xyz"}}`:                                      "health_checks[0].tcp_health_check.send.text: not hex",
		`http_health_check {path: "/a b"}`:                                           "path: contains",
		`http_health_check {send {binary: "x"}}`:                                     "send: a GET request",
		`http_health_check {codec_client_type: HTTP3}`:                               "codec_client_type: unsupported",
		`http_health_check {expected_statuses {start: 300 end: 200}}`:                "expected_statuses[0]: [300, 200)",
		`http_health_check {receive {binary: "ab"} response_buffer_size {value: 1}}`: "receive: 2 bytes",
		`grpc_health_check {initial_metadata {header {key: "a" value: "%X%"}}}`:      "initial_metadata[0].header.value: unsupported",
		`custom_health_check {name: "redis"}`:                                        "custom_health_check: unsupported",
	} {
		if _, err := parse(t, fields); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v, want %s", fields, err, want)
		}
	}
}

func TestReconnect(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, plainHTTP).handle(t, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second / 2) }).start(t)
		time.Sleep(time.Second / 4)
		r.Loop.Do(r.session.Reconnect) // during a check
		r.expect(t, time.Second/4, up)
		r.expect(t, 10*time.Second+time.Second/2, up)
		r.Loop.Do(r.session.Reconnect) // between two
		r.expect(t, 10*time.Second+time.Second/2, up)
		r.expect(t, 10*time.Second+time.Second/2, up)
		if r.dials.Load() != 3 {
			t.Errorf("%d connections", r.dials.Load())
		}
	})
}
