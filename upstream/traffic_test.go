package upstream

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
)

func TestRoundTripKeepsConnectionsAcrossUpdates(t *testing.T) {
	first := backend(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/bad" {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, req.Host)
	})
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", eds)
	for i, path := range []string{"/", "/bad", "/"} {
		r.assign(v, groups(group(fmt.Sprint("load_balancing_weight: ", i+1), first)))
		body, err := get(t.Context(), r.Cluster("web"), path)
		must(t, err)
		wantEqual(t, "Host header", body, "shop.test")
	}
	r.wantStats("web", counts{"upstream_rq_total": 3, "upstream_rq_active": 0, "upstream_cx_total": 1})
	var page strings.Builder
	r.loop.Do(func() {
		_, _ = stats.WriteText(&page, r.Stats(), stats.Query{}), stats.WritePrometheus(&page, r.Stats(), stats.Query{})
	})
	for _, line := range []string{
		"cluster.web.upstream_rq_200: 2\n", `envoy_cluster_upstream_rq_xx{envoy_cluster_name="web",envoy_response_code_class="5"} 1`,
	} {
		wantEqual(t, "has "+line, strings.Contains(page.String(), line), true)
	}
	wantEqual(t, "host statistics", hostStats(r.status(v).GetHostStatuses()[0]),
		counts{"rq_total": 3, "rq_success": 2, "rq_error": 1, "cx_total": 1, "cx_active": 1})
}

// holding is a backend that sends its headers at once, and its body when released.
func holding(t *testing.T) (endpoint string, release func()) {
	t.Helper()
	released, release := context.WithCancel(t.Context())
	return backend(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/mute" {
			_ = http.NewResponseController(w).Flush()
		}
		select {
		case <-released.Done():
			fmt.Fprint(w, "done")
		case <-req.Context().Done():
		}
	}), release
}

func TestRemovedHostDrains(t *testing.T) {
	endpoint, release := holding(t)
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", eds)
	r.assign(v, hosts(endpoint))
	resp, err := send(t.Context(), r.Cluster("web"), "/")
	must(t, err)
	defer resp.Body.Close()
	r.assign(v)
	r.wantStats("web", counts{"upstream_rq_active": 1})
	release()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	wantEqual(t, "body", string(body), "done")
	eventually(t, "the connection closes", func() bool { return r.stat("web", "upstream_cx_active") == 0 })
}

func TestMaxRequestsAndRetryBudget(t *testing.T) {
	endpoint, _ := holding(t)
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", static(endpoint), `circuit_breakers: {thresholds: [{max_requests: 4, track_remaining: true,
		retry_budget: {budget_percent: {value: 50}, min_retry_concurrency: 1}}]}`)
	web := r.Cluster("web")
	retry, err := web.BeginRetry(Hint{})
	must(t, err)
	_, err = web.BeginRetry(Hint{})
	wantError(t, err, ErrOverflow)

	for _, hint := range []Hint{{}, {}, {}, {}, {HighPriority: true}} {
		resp, err := send(WithHint(t.Context(), hint), web, "/")
		must(t, err)
		defer resp.Body.Close()
	}
	_, err = get(t.Context(), web, "/")
	wantError(t, err, ErrOverflow)
	_, err = web.BeginRetry(Hint{})
	must(t, err)
	r.wantStats("web", counts{"circuit_breakers.default.rq_open": 1, "circuit_breakers.default.rq_retry_open": 1, "circuit_breakers.high.rq_open": 0})
	retry.Done(true)
	r.wantStats("web", counts{
		"upstream_rq_pending_overflow": 0, "upstream_rq_retry": 2, "upstream_rq_retry_overflow": 1, "upstream_rq_retry_success": 1,
		"circuit_breakers.default.remaining_retries": 1, "upstream_rq_active_overflow": 1,
		"circuit_breakers.default.remaining_cx": 1019, // as in Envoy, a request is refused once it has a connection
	})
	wantEqual(t, "errors of the host", hostStats(r.status(v).GetHostStatuses()[0])["rq_error"], 0)
}

func TestCancellationCauses(t *testing.T) {
	endpoint, _ := holding(t)
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", static(endpoint))
	for _, cause := range []error{ErrTimeout, ErrPerTryTimeout, context.Canceled} {
		ctx, cancel := context.WithCancelCause(t.Context())
		sent, result := r.stat("web", "upstream_cx_tx_bytes_total"), make(chan error)
		go func() {
			_, err := get(ctx, r.Cluster("web"), "/mute")
			result <- err
		}()
		eventually(t, "the request is sent", func() bool { return r.stat("web", "upstream_cx_tx_bytes_total") > sent })
		cancel(cause)
		wantError(t, <-result, cause)
	}
	r.wantStats("web", counts{"upstream_rq_timeout": 1, "upstream_rq_per_try_timeout": 1, "upstream_rq_active": 0})
	got := hostStats(r.status(v).GetHostStatuses()[0])
	wantEqual(t, "timeouts and errors of the host", []uint64{got["rq_timeout"], got["rq_error"]}, []uint64{2, 2})
}

func TestTimeoutInTheQueueIsNotTheHostsFault(t *testing.T) {
	endpoint, _ := holding(t)
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", static(endpoint), "circuit_breakers: {thresholds: [{max_connections: 1, max_pending_requests: 1}]}")
	resp, err := send(t.Context(), r.Cluster("web"), "/")
	must(t, err)
	defer resp.Body.Close()
	ctx, cancel := context.WithCancelCause(t.Context())
	queued := make(chan error)
	go func() {
		_, err := get(ctx, r.Cluster("web"), "/")
		queued <- err
	}()
	eventually(t, "a full queue", func() bool { return r.stat("web", "circuit_breakers.default.rq_pending_open") == 1 })
	_, err = get(t.Context(), r.Cluster("web"), "/")
	wantError(t, err, ErrOverflow)
	cancel(ErrTimeout)
	wantError(t, <-queued, ErrTimeout)
	r.wantStats("web", counts{"upstream_rq_timeout": 1, "upstream_rq_pending_overflow": 1})
	wantEqual(t, "errors of the host", hostStats(r.status(v).GetHostStatuses()[0])["rq_error"], 0)
}

func TestNoPickFailsDuringUpdates(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serveFleet("web", 3)
	r.serve("all", aggregateOf("web"))
	ctx, stop := context.WithCancel(t.Context())
	var pickers sync.WaitGroup
	defer pickers.Wait()
	defer stop()
	for _, c := range []*Cluster{r.Cluster("web"), r.Cluster("all")} {
		pickers.Go(func() {
			for ; ctx.Err() == nil; runtime.Gosched() {
				p, err := c.Pick(Hint{})
				if err != nil {
					t.Error(err)
					return
				}
				p.Done(Result{Status: http.StatusInternalServerError})
			}
		})
	}
	for i := range 200 {
		next := r.build("web", eds, ejecting)
		r.loop.Do(func() {
			old := r.Cluster("web").serving.Load()
			_, _ = old.Assign(fleet(i, 3)), next.Assign(fleet(i+1, 3))
			next.Activate()
			old.Close()
			r.Stats()
		})
	}
}

func TestResetIsToldFromConnectFailure(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("web", static(backend(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })))
	_, err := get(t.Context(), r.Cluster("web"), "/")
	wantError(t, err, ErrReset)
	if !strings.HasPrefix(err.Error(), `cluster "web", host 127.0.0.1:`) {
		t.Errorf("%q does not say where", err)
	}
}

func TestUpgrade(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("web", static(backend(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, buffered.Reader)
	})))
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://shop.test/", nil)
	must(t, err)
	req.Header = http.Header{"Connection": {"upgrade"}, "Upgrade": {"websocket"}}
	resp, err := r.Cluster("web").RoundTrip(req)
	must(t, err)
	wantEcho(t, resp.Body)
	r.wantStats("web", counts{"upstream_rq_active": 1})
	must(t, resp.Body.Close())
	r.wantStats("web", counts{"upstream_rq_active": 0})
}

func wantEcho(t *testing.T, r io.Reader) {
	t.Helper()
	stream, ok := r.(interface {
		io.ReadWriter
		CloseWrite() error
	})
	if !ok {
		t.Fatalf("%T cannot be half closed", r)
	}
	_, err := io.Copy(stream, io.LimitReader(strings.NewReader("ping"), 4))
	must(t, err)
	must(t, stream.CloseWrite())
	var got strings.Builder
	_, err = io.Copy(&got, stream)
	must(t, err)
	wantEqual(t, "echo", got.String(), "ping")
}

func echoServer(t *testing.T, network, address string) net.Addr {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), network, address)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return l.Addr()
}

func TestDial(t *testing.T) {
	for name, fields := range map[string]string{
		"tcp": static(at(echoServer(t, "tcp", "127.0.0.1:0").String())) + ", circuit_breakers: {thresholds: [{max_connections: 1}]}",
		"unix": static("{endpoint: {address: {pipe: {path: "+echoServer(t, "unix", filepath.Join(t.TempDir(), "s")).String()+"}}}}") +
			", circuit_breakers: {per_host_thresholds: [{max_connections: 1}]}",
	} {
		r := newRig(t, ManagerOptions{})
		r.serve(name, fields, "upstream_connection_options: {tcp_keepalive: {keepalive_time: 30}}")
		conn, err := r.Cluster(name).Dial(t.Context())
		must(t, err)
		_, err = r.Cluster(name).Dial(t.Context())
		wantError(t, err, ErrOverflow)
		wantEcho(t, conn)
		must(t, conn.Close())
		_ = conn.Close()
		r.wantStats(name, counts{"upstream_cx_total": 1, "upstream_cx_overflow": 1, "upstream_cx_active": 0, "upstream_rq_active": 0,
			"upstream_cx_rx_bytes_total": 4, "upstream_cx_tx_bytes_total": 4, "upstream_cx_destroy_remote": 1})

		conn, err = r.Cluster(name).Dial(t.Context())
		must(t, err)
		r.loop.Do(r.Close)
		_, err = conn.Read(make([]byte, 1))
		wantError(t, err, net.ErrClosed)
	}
}

func TestSourceAddress(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127/8 on loopback")
	}
	r := newRig(t, ManagerOptions{})
	r.serve("web", static(backend(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.RemoteAddr) })),
		`upstream_bind_config: {source_address: {address: "::1", port_value: 0}, extra_source_addresses: [{address: {address: 127.0.0.6, port_value: 0}}]}`)
	if from, err := get(t.Context(), r.Cluster("web"), "/"); !strings.HasPrefix(from, "127.0.0.6:") {
		t.Errorf("came from %q, error %v", from, err)
	}
}

func TestTransportSocketMatches(t *testing.T) {
	ca := testcert.NewCA()
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "secure") }))
	s.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue("web.test").TLS()}, NextProtos: []string{"custom", "http/1.1"}}
	s.StartTLS()
	defer s.Close()
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", eds, fmt.Sprintf(`transport_socket_matches: [{name: mesh, match: {tlsMode: istio}, transport_socket: {name: tls, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
		common_tls_context: {validation_context: {trusted_ca: {inline_string: %q}}}}}}]`, ca.PEM))
	const label = "metadata: {filter_metadata: {envoy.transport_socket_match: {tlsMode: istio}}}"
	address := s.Listener.Addr().String()
	for _, step := range []struct {
		list   string
		secure bool
	}{{hosts(at(address, label)), true}, {hosts(at(address)), false}, {groups(group(label, at(address))), true}} {
		r.assign(v, step.list)
		body, _ := get(t.Context(), r.Cluster("web"), "/")
		wantEqual(t, "TLS for "+step.list, body == "secure", step.secure)
	}

	c, err := r.Cluster("web").Dial(WithHint(t.Context(), Hint{ALPN: []string{"custom"}}))
	must(t, err)
	defer c.Close()
	wantEqual(t, "protocol", c.(*Conn).NetConn().(*tls.Conn).ConnectionState().NegotiatedProtocol, "custom")
}

func TestRetryBudgetCountsTheRequestsOfItsInterval(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, ManagerOptions{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }})
		r.serve("web", static(at("127.0.0.1:1")), `circuit_breakers: {thresholds: [{
			track_remaining: true, retry_budget: {budget_percent: {value: 50}, min_retry_concurrency: 1, budget_interval: 10s}}]}`)
		web := r.Cluster("web")
		admitted := func() (n int) {
			for ; ; n++ {
				retry, err := web.BeginRetry(Hint{})
				if err != nil {
					return n
				}
				defer retry.Done(false)
			}
		}
		for _, requests := range []int{6, 4} {
			for range requests {
				_, err := get(t.Context(), web, "/")
				wantError(t, err, ErrConnect)
			}
			time.Sleep(4 * time.Second)
		}
		r.wantStats("web", counts{"circuit_breakers.default.remaining_retries": 5})
		for _, want := range []int{5, 2, 1} {
			wantEqual(t, "retries", admitted(), want)
			time.Sleep(4 * time.Second)
		}
	})
}
