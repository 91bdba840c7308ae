package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/bench/internal/report"
)

// newHTTP2Transport carries all callers on one cleartext connection.
func newHTTP2Transport() *http.Transport {
	transport := newTransport()
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetUnencryptedHTTP2(true)
	transport.MaxConnsPerHost = 1
	return transport
}

func serveHTTP2(l net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, Protocols: newHTTP2Transport().Protocols}
	go server.Serve(l) //nolint:errcheck // it ends with the process
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func serveGRPC(l net.Listener) error {
	server := grpc.NewServer()
	healthv1.RegisterHealthServer(server, health.NewServer())
	go server.Serve(l) //nolint:errcheck // it ends with the process
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// unaryCaller makes one gRPC call in place of each request.
type unaryCaller struct{ client healthv1.HealthClient }

func (c unaryCaller) RoundTrip(req *http.Request) (*http.Response, error) {
	if _, err := c.client.Check(req.Context(), new(healthv1.HealthCheckRequest)); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// http2Cluster is a static cluster that speaks HTTP/2.
func http2Cluster(name, address string) string {
	return `{typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {
  "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions,
  explicit_http_config: {http2_protocol_options: {}}}}, ` + staticCluster(name, address)[1:]
}

// roundTrip measures a cluster's RoundTripper in both versions of HTTP.
func (s *suite) roundTrip(ctx context.Context) error {
	if err := s.roundTripOver(ctx, "HTTP/1.1", "RoundTrip", "backend", staticCluster, newTransport()); err != nil {
		return err
	}
	return s.roundTripOver(ctx, "HTTP/2", "RoundTripHTTP2", "http2backend", http2Cluster, newHTTP2Transport())
}

func (s *suite) roundTripOver(ctx context.Context, version, row, role string, cluster func(name, address string) string, transport *http.Transport) error {
	b, err := startHelper(ctx, role, "")
	if err != nil {
		return err
	}
	defer b.stop()
	srv, err := s.newServer(fmt.Sprintf("static_resources: {clusters: [%s]}", cluster("backend", b.address)), b.address)
	if err != nil {
		return err
	}
	defer srv.Close()
	if err := srv.Start(ctx); err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	liveHeap()
	var hearth, peer []float64
	if err := s.repeat(ctx, report.Grouped(s.requests/turns)+" requests", s.count*turns,
		s.requestStep(ctx, srv.Cluster("backend"), b.address, s.profiled, &hearth), s.requestStep(ctx, transport, b.address, spent, &peer),
	); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: row, Work: "An " + version + " request through a cluster's RoundTripper: CPU", Unit: report.CPU,
		Hearth: hearth, Peer: report.Of("http.Transport", peer), Target: new(0.7),
	})
	return nil
}

// proxyHTTP2 measures HTTP/2 clients through the proxy: plain requests to an HTTP/1.1 host, and calls to a gRPC server.
// HAProxy is the peer, if it is installed.
func (s *suite) proxyHTTP2(ctx context.Context) error {
	if runtime.GOOS != "linux" {
		return errNeedsLinux
	}
	web, err := startHelper(ctx, "backend", "")
	if err != nil {
		return err
	}
	defer web.stop()
	service, err := startHelper(ctx, "grpcbackend", "")
	if err != nil {
		return err
	}
	defer service.stop()
	starts := []func(ctx context.Context, address, web, service string) (*child, error){s.startHearthForHTTP2}
	var target *float64
	if _, err := exec.LookPath("haproxy"); err == nil {
		starts, target = append(starts, s.startHAProxyForHTTP2), new(1.8)
	}

	transport := newHTTP2Transport()
	defer transport.CloseIdleConnections()
	var requests, calls [2][]float64
	var steps []func() error
	for i, start := range starts {
		address, err := freeAddress()
		if err != nil {
			return err
		}
		c, err := start(ctx, address, web.address, service.address)
		if err != nil {
			return err
		}
		defer c.stop()
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		if err != nil {
			return err
		}
		defer conn.Close()
		steps = append(steps, s.requestStep(ctx, transport, address, c.spent, &requests[i]),
			s.requestStep(ctx, unaryCaller{healthv1.NewHealthClient(conn)}, address, c.spent, &calls[i]))
	}
	if err := s.repeat(ctx, report.Grouped(s.requests/turns)+" requests", s.count*turns, steps...); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "ProxyHTTP2", Work: "An HTTP/2 request through the proxy: CPU", Unit: report.CPU,
		Hearth: requests[0], Peer: report.Of("HAProxy", requests[1]), Target: target,
	})
	s.results.Add(report.Row{
		Name: "ProxyGRPC", Work: "A unary gRPC call through the proxy: CPU", Unit: report.CPU,
		Hearth: calls[0], Peer: report.Of("HAProxy", calls[1]),
	})
	return nil
}

func (s *suite) startHearthForHTTP2(ctx context.Context, address, web, service string) (*child, error) {
	return s.startBinary(ctx, address, fmt.Sprintf(`
static_resources:
  clusters: [%s, %s]
  listeners:
  - name: front
    address: %s
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: front
          route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [
            {match: {prefix: /grpc.}, route: {cluster: service}}, {match: {prefix: /}, route: {cluster: web}}]}]}
          http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]
`, staticCluster("web", web), http2Cluster("service", service), socketAddress(address)))
}

func (s *suite) startHAProxyForHTTP2(ctx context.Context, address, web, service string) (*child, error) {
	path := filepath.Join(s.scratch, "haproxy-http2.cfg")
	if err := os.WriteFile(path, fmt.Appendf(nil, `
global
  maxconn 256
defaults
  mode http
  http-reuse always
  timeout connect 5s
  timeout client 5m
  timeout server 15s
listen front
  bind %s
  http-request set-header x-request-id %%[uuid()]
  http-request set-header x-forwarded-proto http
  use_backend service if { path_beg /grpc. }
  server web %s
backend service
  server service %s proto h2
`, address, web, service), 0o600); err != nil {
		return nil, err
	}
	return s.startProgram(ctx, address, "haproxy", "-db", "-q", "-f", path)
}
