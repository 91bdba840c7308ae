package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/stats"
)

// slowHost takes 1 ms to connect, 20 ms to answer and 300 ms more for the body. It hangs up within the body of /cut.
func slowHost(context.Context, string, string) (net.Conn, error) {
	time.Sleep(time.Millisecond)
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		head := make([]byte, 1<<10)
		if _, err := far.Read(head); err != nil {
			return
		}
		time.Sleep(20 * time.Millisecond)
		_, _ = io.WriteString(far, "HTTP/1.1 201 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n")
		time.Sleep(300 * time.Millisecond)
		if string(head[:len("GET /cut")]) != "GET /cut" {
			_, _ = io.WriteString(far, "ok")
		}
	}()
	return near, nil
}

func TestEachAttemptIsReportedAndTimed(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var seen []string
		start := time.Now()
		r := newRig(t, ManagerOptions{Dial: slowHost, OnAttempt: func(a Attempt) {
			seen = append(seen, fmt.Sprintln(a.Cluster, a.Host.Addr(), a.Request != nil, a.Began.Sub(start), a.ToResponse, a.Duration, a.Status,
				errors.Is(a.Err, ErrReset), errors.Is(a.Err, context.Canceled)))
			panic("it costs the request nothing")
		}})
		r.serve("web", static(at("10.0.0.1")))
		web := r.Cluster("web")

		ctx, answered := TrackHost(t.Context())
		wantEqual(t, "a host has answered", answered() != nil, false)
		_, err := get(ctx, web, "/")
		must(t, err)
		wantEqual(t, "the host", ipOf(answered()), "10.0.0.1")
		_, err = get(ctx, web, "/cut")
		wantError(t, err, ErrReset)
		resp, err := send(ctx, web, "/")
		must(t, err)
		resp.Body.Close()
		conn, err := web.Dial(ctx)
		must(t, err)
		time.Sleep(time.Second)
		conn.Close()
		wantEqual(t, "attempts", seen, []string{
			"web 10.0.0.1:80 true 0s 21ms 321ms 201 false false\n",
			"web 10.0.0.1:80 true 321ms 21ms 321ms 201 true false\n",
			"web 10.0.0.1:80 true 642ms 21ms 21ms 201 false true\n",
			"web 10.0.0.1:80 false 663ms 0s 1ms 0 false false\n",
		})

		got := map[string][2]uint64{}
		r.loop.Do(func() {
			table := r.Stats()[0]
			for i, name := range table.Histograms {
				var d stats.Distribution
				d.Add(table.Rows[0].Histograms[i])
				got[name] = [2]uint64{d.Count, d.Sum}
			}
		})
		wantEqual(t, "counts and sums", got, map[string][2]uint64{
			"upstream_rq_time": {1, 321}, "upstream_cx_connect_ms": {4, 4}, "upstream_cx_length_ms": {4, 321 + 321 + 21 + 1001},
		})
	})
}

func TestHandshakesAreCountedWhileTheClusterLasts(t *testing.T) {
	s := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }))
	defer s.Close()
	registry := new(stats.Registry)
	r := newRig(t, ManagerOptions{Stats: registry})
	host := static(at(s.Listener.Addr().String()))
	r.serve("web", host, "transport_socket: {name: tls}")
	for range 2 {
		_, err := get(t.Context(), r.Cluster("web"), "/")
		must(t, err)
	}
	v := r.serve("web", host, fmt.Sprintf(`transport_socket: {name: tls, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
		common_tls_context: {validation_context: {trusted_ca: {inline_string: %q}}}}}`, testcert.NewCA().PEM))
	_, err := get(t.Context(), r.Cluster("web"), "/")
	wantError(t, err, ErrConnect)

	probe := registry.NewScope()
	for name, want := range (counts{"handshake": 2, "session_reused": 1, "connection_error": 1, "fail_verify_error": 1}) {
		wantEqual(t, name, probe.Counter("cluster.{envoy_cluster_name}.ssl."+name, "web").Load(), want)
	}
	probe.Close()
	r.loop.Do(v.Close)
	wantEqual(t, "statistics that are left", len(registry.Snapshot()), 0)
}
