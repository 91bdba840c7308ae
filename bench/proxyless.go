package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/proxyless/meshgrpc"
	"github.com/hearth/hearth/server"
)

const envoyType = `"@type": type.googleapis.com/envoy.`

// proxyless measures a program's own requests and calls through a mesh's routes. The backends are other processes.
func (s *suite) proxyless(ctx context.Context) error {
	if err := s.routedRequests(ctx); err != nil {
		return err
	}
	return s.routedCalls(ctx)
}

// routedListener gives the fields of an api_listener named "service". Of its ten routes the last matches, and splits between
// the clusters stable and canary.
func routedListener() string {
	var routes strings.Builder
	for i := range 9 {
		fmt.Fprintf(&routes, "{match: {prefix: /other%d/}, route: {cluster: stable}}, ", i)
	}
	return `name: service, api_listener: {api_listener: {` + envoyType + `extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
  stat_prefix: service, http_filters: [{name: router, typed_config: {` + envoyType + `extensions.filters.http.router.v3.Router}}],
  route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [` + routes.String() + `
    {match: {prefix: /}, route: {weighted_clusters: {clusters: [{name: stable, weight: 9}, {name: canary, weight: 1}]}}}]}]}}}`
}

func quietMesh() proxyless.Options {
	return proxyless.Options{Server: server.Options{Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))}}
}

func (s *suite) routedRequests(ctx context.Context) error {
	b, err := s.helper(ctx, "backend", "")
	if err != nil {
		return err
	}
	boot := new(server.Bootstrap)
	if err := boot.Merge("bench.yaml", fmt.Appendf(nil, "static_resources: {clusters: [%s, %s], listeners: [{%s}]}",
		staticCluster("stable", b.address), staticCluster("canary", b.address), routedListener())); err != nil {
		return err
	}
	m, err := proxyless.New(boot, quietMesh())
	if err != nil {
		return err
	}
	s.atEnd(m.Close)
	liveHeap()
	var hearth, peer []float64
	plan := s.usualSampling()
	if err := s.takeTurns(ctx, plan,
		plan.step(ctx, m, "service", s.profiled, &hearth), plan.step(ctx, s.client(newTransport()), b.address, spent, &peer),
	); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "ProxylessHTTP", Work: "An HTTP/1.1 request through a mesh's routes, in the process: CPU", Unit: report.CPU,
		Hearth: hearth, Paired: true, Peer: report.Of("http.Transport", peer), Target: new(1.0),
	})
	return nil
}

// routedCalls gives Hearth and grpc-go the same resources, each from a control plane of its own.
func (s *suite) routedCalls(ctx context.Context) error {
	b, err := s.helper(ctx, "grpcbackend", "")
	if err != nil {
		return err
	}
	var bootstraps [2][]byte
	for i := range bootstraps {
		if bootstraps[i], err = s.serveRoutes(ctx, b.address); err != nil {
			return err
		}
	}
	m, err := proxyless.NewGRPC(bootstraps[0], quietMesh())
	if err != nil {
		return err
	}
	s.atEnd(m.Close)
	ours, err := meshgrpc.NewClient(m, "xds:///service")
	if err != nil {
		return err
	}
	defer ours.Close()
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(bootstraps[1])
	if err != nil {
		return err
	}
	theirs, err := grpc.NewClient("xds:///service", grpc.WithResolvers(resolver), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer theirs.Close()

	liveHeap()
	var hearth, peer []float64
	plan := s.usualSampling()
	plan.samples *= 2 // this row is near its target
	if err := s.takeTurns(ctx, plan,
		plan.step(ctx, unaryCaller{healthv1.NewHealthClient(ours)}, "service", s.profiled, &hearth),
		plan.step(ctx, unaryCaller{healthv1.NewHealthClient(theirs)}, "service", spent, &peer),
	); err != nil {
		return err
	}
	s.results.Add(report.Row{
		Name: "ProxylessGRPC", Work: "A unary gRPC call through the same routes: CPU", Unit: report.CPU,
		Hearth: hearth, Paired: true, Peer: report.Of("grpc-go's xDS", peer), Target: new(1.0),
	})
	return nil
}

// serveRoutes starts a control plane, and returns gRPC's bootstrap for it.
func (s *suite) serveRoutes(ctx context.Context, backend string) ([]byte, error) {
	var responses []*discoveryv3.DiscoveryResponse
	both := func(resource string) string {
		return strings.ReplaceAll(resource, "NAME", "stable") + ", " + strings.ReplaceAll(resource, "NAME", "canary")
	}
	for _, resources := range []string{
		"{" + envoyType + "config.listener.v3.Listener, " + routedListener() + "}",
		both("{" + envoyType + "config.cluster.v3.Cluster, name: NAME, type: EDS, eds_cluster_config: {eds_config: {ads: {}}}}"),
		both("{" + envoyType + `config.endpoint.v3.ClusterLoadAssignment, cluster_name: NAME,
  endpoints: [{locality: {zone: a}, load_balancing_weight: 1, lb_endpoints: [{endpoint: {address: ` + socketAddress(backend) + "}}]}]}"),
	} {
		var file discoveryv3.DiscoveryResponse
		if err := protoyaml.Unmarshal("routes.yaml", []byte("{resources: ["+resources+"]}"), &file); err != nil {
			return nil, err
		}
		responses = append(responses, mesh.Response(file.GetResources()...))
	}
	r, err := s.serveResponses(ctx, mesh.Mesh{}, responses)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `{"node": {"id": "bench"}, "xds_servers": [{"server_uri": "passthrough:///%s", "channel_creds": [{"type": "insecure"}]}]}`, r.address), nil
}
