package main

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/bench/internal/report"
)

// http2Cluster is a static cluster that speaks HTTP/2.
func http2Cluster(name, address string) string {
	return `{typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {
  "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions,
  explicit_http_config: {http2_protocol_options: {}}}}, ` + staticCluster(name, address)[1:]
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
	plan := s.usualSampling()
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
		steps = append(steps, plan.step(ctx, transport, p.address, p.spent, &requests[i]),
			plan.step(ctx, unaryCaller{healthv1.NewHealthClient(conn)}, p.address, p.spent, &calls[i]))
	}
	if err := s.takeTurns(ctx, plan, steps...); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "ProxyHTTP2", Work: "An HTTP/2 request through the proxy: CPU", Unit: report.CPU,
		Hearth: requests[0], Paired: true, Peer: report.Of("HAProxy", requests[1]), Target: target,
	})
	s.results.Add(report.Row{
		Name: "ProxyGRPC", Work: "A unary gRPC call through the proxy: CPU", Unit: report.CPU,
		Hearth: calls[0], Paired: true, Peer: report.Of("HAProxy", calls[1]),
	})
	return nil
}
