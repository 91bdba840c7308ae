package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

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
	if err := s.roundTripOver(ctx, "HTTP/1.1", "RoundTrip", "backend", staticCluster, s.client(newTransport())); err != nil {
		return err
	}
	return s.roundTripOver(ctx, "HTTP/2", "RoundTripHTTP2", "http2backend", http2Cluster, s.client(newHTTP2Transport()))
}

func (s *suite) roundTripOver(ctx context.Context, version, row, role string, cluster func(name, address string) string, transport *http.Transport) error {
	b, err := s.helper(ctx, role, "")
	if err != nil {
		return err
	}
	srv, err := s.running(ctx, fmt.Sprintf("static_resources: {clusters: [%s]}", cluster("backend", b.address)), b.address)
	if err != nil {
		return err
	}
	liveHeap()
	var hearth, peer []float64
	if err := s.repeatRequests(ctx,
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
	alone, err := s.coreForProxies(ctx)
	if err != nil {
		return err
	}
	web, err := s.helper(ctx, "backend", "")
	if err != nil {
		return err
	}
	service, err := s.helper(ctx, "grpcbackend", "")
	if err != nil {
		return err
	}
	starts := []launcher{s.hearth(front{
		clusters: []string{staticCluster("web", web.address), http2Cluster("service", service.address)},
		routes:   []string{routeTo("prefix: /grpc.", "service"), routeTo("prefix: /", "web")},
	}.bootstrap)}
	var target *float64
	if installed("haproxy") {
		starts, target = append(starts, s.haproxyForHTTP2(web.address, service.address)), new(1.8)
	}

	transport := s.client(newHTTP2Transport())
	var requests, calls [2][]float64
	var steps []func() error
	for i, start := range starts {
		p, err := s.launch(ctx, alone(start))
		if err != nil {
			return err
		}
		conn, err := grpc.NewClient("passthrough:///"+p.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		if err != nil {
			return err
		}
		defer conn.Close()
		steps = append(steps, s.requestStep(ctx, transport, p.address, p.spent, &requests[i]),
			s.requestStep(ctx, unaryCaller{healthv1.NewHealthClient(conn)}, p.address, p.spent, &calls[i]))
	}
	if err := s.repeatRequests(ctx, steps...); err != nil {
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

func (s *suite) haproxyForHTTP2(web, service string) launcher {
	return s.configured(func(address string) string {
		return fmt.Sprintf(`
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
`, address, web, service)
	}, "haproxy", "-db", "-q", "-f")
}
