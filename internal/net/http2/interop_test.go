package http2

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/internal/net/httpio"
)

func listen(t testing.TB) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func dial(t testing.TB, address string) *ClientConn {
	socket, err := net.Dial("tcp", address)
	must(t, err)
	return clientOn(t, socket, "")
}

// serveTCP returns a server's address.
func serveTCP(t testing.TB, h handler) string {
	ln, o := listen(t), options(t, "")
	var all sync.WaitGroup
	all.Go(func() {
		for socket, err := ln.Accept(); err == nil; socket, err = ln.Accept() {
			all.Go(func() {
				defer socket.Close()
				defer context.AfterFunc(t.Context(), func() { socket.Close() })()
				if err := NewServerConn(socket, nil, o).Serve(h); details(err) != "" {
					t.Errorf("the client is refused: %v", err)
				}
			})
		}
	})
	t.Cleanup(func() {
		ln.Close()
		all.Wait()
	})
	return ln.Addr().String()
}

// forward is a proxy.
func forward(to *ClientConn) handler {
	return func(s httpio.ServerStream) {
		req := &s.Request().Request
		req.URL = new(url.URL)
		httpio.SetTarget(req, req.RequestURI)
		resp, err := to.RoundTrip(req)
		if err != nil {
			return
		}
		defer resp.Body.Close()
		body, more := resp.Body.(httpio.Body)
		if s.WriteHead(resp.StatusCode, resp.Header, !more) == nil && more && copyBody(s, body) == nil {
			_ = s.End(resp.Trailer)
		}
	}
}

func cleartext() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}

func TestBetweenTwoOfNetHTTP(t *testing.T) {
	ln := listen(t)
	server := &http.Server{Protocols: cleartext(), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Long"] = r.Header["Long"]
		_, _ = io.Copy(w, r.Body)
		w.Header().Set(http.TrailerPrefix+"Sum", r.Trailer.Get("Sum"))
	})}
	go func() { _ = server.Serve(ln) }()
	defer server.Close()
	address := serveTCP(t, forward(dial(t, ln.Addr().String())))
	client, err := (&http.Transport{Protocols: cleartext()}).NewClientConn(t.Context(), "http", address)
	must(t, err)
	defer client.Close()

	var all sync.WaitGroup
	for i := range 22 {
		all.Go(func() {
			body, long := strings.Repeat("x", 1<<i), strings.Repeat("\xfe", 1+i*1500)
			req := request(t, "POST", "/", io.MultiReader(strings.NewReader(body)))
			req.Header.Set("Long", long)
			req.Trailer = http.Header{"Sum": {fmt.Sprint(i)}}
			got := fetch(client, req)
			if got.err != nil || got.body != body || got.resp.Header.Get("Long") != long || got.resp.Trailer.Get("Sum") != fmt.Sprint(i) {
				t.Errorf("request %d came back changed: %v", i, got.err)
			}
		})
	}
	all.Wait()
}

func TestBetweenTwoOfGRPC(t *testing.T) {
	ln, server, checks := listen(t), grpc.NewServer(), health.NewServer()
	healthv1.RegisterHealthServer(server, checks)
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///"+serveTCP(t, forward(dial(t, ln.Addr().String()))), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	client := healthv1.NewHealthClient(conn)

	_, err = client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: strings.Repeat("x", 1<<20)})
	equal(t, status.Code(err), codes.NotFound)
	watch, err := client.Watch(t.Context(), &healthv1.HealthCheckRequest{})
	must(t, err)
	for _, want := range []healthv1.HealthCheckResponse_ServingStatus{healthv1.HealthCheckResponse_SERVING, healthv1.HealthCheckResponse_NOT_SERVING} {
		got, err := watch.Recv()
		must(t, err)
		equal(t, got.GetStatus(), want)
		checks.Shutdown()
	}
}

func tool(t *testing.T, name string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(name); err != nil {
		t.Skip(name, "is not installed")
	}
	return exec.CommandContext(t.Context(), name, args...)
}

func freeAddress(t *testing.T) *net.TCPAddr {
	reserved := listen(t)
	defer reserved.Close()
	return reserved.Addr().(*net.TCPAddr)
}

// startServer returns when the program accepts.
func startServer(t *testing.T, server *exec.Cmd, at net.Addr) {
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		probe, err := net.Dial("tcp", at.String())
		if err == nil {
			probe.Close()
			return
		} else if time.Since(start) > time.Minute {
			t.Fatal(err)
		}
	}
}

func TestBetweenH2loadAndNginx(t *testing.T) {
	const requests, size = 400, 70_000
	dir, backend := t.TempDir(), freeAddress(t)
	must(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, size), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, `daemon off; master_process off; pid pid; events {}
		http { access_log off; client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
		server { listen %s http2; root .; } }`, backend), 0o600))
	startServer(t, tool(t, "nginx", "-e", "stderr", "-p", dir, "-c", "nginx.conf"), backend)
	target := "http://" + serveTCP(t, forward(dial(t, backend.String()))) + "/file"

	out, err := tool(t, "h2load", "-n", fmt.Sprint(requests), "-c4", "-m16", "--window-bits=14", "--connection-window-bits=16", target).Output()
	if err != nil || !bytes.Contains(out, fmt.Appendf(nil, "status codes: %d 2xx", requests)) || !bytes.Contains(out, fmt.Appendf(nil, "(%d) data", requests*size)) {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestBetweenTwoOfNghttp2(t *testing.T) {
	dir, content := t.TempDir(), bytes.Repeat([]byte("0123456789"), 100_000)
	file := filepath.Join(dir, "file")
	must(t, os.WriteFile(file, content, 0o600))
	backend := freeAddress(t)
	server := tool(t, "nghttpd", "--no-tls", "--echo-upload", "--padding=7", "--trailer=sum: 3", "-a", "127.0.0.1", "-d", dir, fmt.Sprint(backend.Port))
	startServer(t, server, backend)
	target := "http://" + serveTCP(t, forward(dial(t, backend.String()))) + "/file"

	for _, args := range [][]string{
		{"nghttp", target},
		{"nghttp", "--window-bits=10", "--padding=255", "--continuation", "--header-table-size=0", target},
		{"nghttp", "--data=" + file, "--expect-continue", "--trailer=sum: 3", target},
		{"curl", "--silent", "--noproxy", "*", "--http2-prior-knowledge", "--data-binary", "@" + file, target},
	} {
		if got, err := tool(t, args[0], args[1:]...).Output(); err != nil || !bytes.Equal(got, content) {
			t.Errorf("%s: %d bytes, %v", args, len(got), err)
		}
	}
}
