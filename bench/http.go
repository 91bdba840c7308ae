package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth/hearth/bench/internal/report"
)

// callers is how many requests are in flight, each on an HTTP/1.1 connection that is kept alive.
const callers = 16

func serveHTTP(l net.Listener, handler http.Handler) error {
	go http.Serve(l, handler) //nolint:errcheck,gosec // it ends with the process, and serves only the harness
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func backend() http.Handler {
	body := []byte(strings.Repeat("x", 1024))
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(body)
	})
}

func newTransport() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 2 * callers, DisableCompression: true, IdleConnTimeout: time.Hour}
}

const bufferSize = 32 << 10

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[bufferSize]byte); ok {
		return b[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferSize]byte)(b)) }

func reverseProxy(backend string) http.Handler {
	target := &url.URL{Scheme: "http", Host: backend}
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: newTransport(), BufferPool: new(bufferPool)}
}

func get(ctx context.Context, transport http.RoundTripper, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func drive(ctx context.Context, transport http.RoundTripper, address string, requests int) error {
	var g errgroup.Group
	var sent atomic.Int64
	url := "http://" + address + "/items/42"
	for range callers {
		g.Go(func() error {
			ctx, cancel := context.WithCancel(ctx) // so that callers share no lock
			defer cancel()
			for sent.Add(1) <= int64(requests) {
				if err := get(ctx, transport, url); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

// turns is how many parts a sample of requests has. A shared machine's speed drifts within the time of a whole one.
const turns = 10

// requestStep returns a step that makes one part of a sample of the CPU of a request, after a warm-up.
func (s *suite) requestStep(ctx context.Context, transport http.RoundTripper, address string, measure func(func() error) (cost, error), samples *[]float64) func() error {
	requests, made := max(s.requests/turns, 1), 0
	return func() error {
		if err := drive(ctx, transport, address, requests/10); err != nil {
			return err
		}
		if made++; made%turns == 1 {
			*samples = append(*samples, 0)
		}
		c, err := measure(func() error { return drive(ctx, transport, address, requests) })
		(*samples)[len(*samples)-1] += c.cpu / float64(requests*turns)
		return err
	}
}

// proxy measures each proxy in a process of its own. HAProxy, if it is installed, stands as the floor.
func (s *suite) proxy(ctx context.Context) error {
	if runtime.GOOS != "linux" {
		return errNeedsLinux
	}
	b, err := startHelper(ctx, "backend", "")
	if err != nil {
		return err
	}
	defer b.stop()
	starts := []func(ctx context.Context, backend string) (*child, error){
		s.startHearthProxy,
		func(ctx context.Context, backend string) (*child, error) {
			return startHelper(ctx, "reverseproxy", backend)
		},
	}
	if _, err := exec.LookPath("haproxy"); err == nil {
		starts = append(starts, s.startHAProxy)
	}
	transport := newTransport()
	defer transport.CloseIdleConnections()
	var samples [3][]float64
	var steps []func() error
	for i, start := range starts {
		c, err := start(ctx, b.address)
		if err != nil {
			return err
		}
		defer c.stop()
		steps = append(steps, s.requestStep(ctx, transport, c.address, func(work func() error) (cost, error) {
			before := processCPU(c.cmd.Process.Pid)
			err := work()
			return cost{cpu: processCPU(c.cmd.Process.Pid) - before}, err
		}, &samples[i]))
	}
	if err := s.repeat(ctx, report.Grouped(s.requests/turns)+" requests", s.count*turns, steps...); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "Proxy", Work: "A request through the HTTP proxy: CPU", Unit: report.CPU,
		Hearth: samples[0], Peer: report.Of("ReverseProxy", samples[1]), Floor: report.Of("HAProxy", samples[2]), Target: new(1.0),
	})
	return nil
}

func (s *suite) startHearthProxy(ctx context.Context, backend string) (*child, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	return s.startBinary(ctx, address, proxyBootstrap(address, backend))
}

// proxyBootstrap keeps Envoy's defaults: a request ID, a route timeout, an idle timeout and statistics.
func proxyBootstrap(address, backend string) string {
	return fmt.Sprintf(`
static_resources:
  clusters: [%s]
  listeners:
  - name: front
    address: %s
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: front
          route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: backend}}]}]}
          http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]
`, staticCluster("backend", backend), socketAddress(address))
}

func (s *suite) startHAProxy(ctx context.Context, backend string) (*child, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(s.scratch, "haproxy.cfg")
	if err := os.WriteFile(path, fmt.Appendf(nil, `
global
  maxconn 256
listen front
  mode http
  bind %s
  timeout connect 5s
  timeout client 5m
  timeout server 15s
  server backend %s
`, address, backend), 0o600); err != nil {
		return nil, err
	}
	return s.startProgram(ctx, address, "haproxy", "-db", "-q", "-f", path)
}
