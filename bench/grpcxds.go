package main

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
)

// grpc loads the same plaintext clusters into Hearth and into one grpc-go channel.
func (s *suite) grpc(ctx context.Context) error {
	if s.small < s.peerClusters {
		if _, _, err := s.loadBesideGRPC(ctx, s.small); err != nil { // for the chart
			return err
		}
	}
	hearth, peer, err := s.loadBesideGRPC(ctx, s.peerClusters)
	if err != nil {
		return err
	}
	work := "Cold load, " + describe(sized(s.peerClusters, s.hosts)) + ", no TLS: CPU"
	s.results.Add(report.Row{Name: "GRPC", Work: work, Unit: report.CPU, Hearth: hearth.cpu, Peer: report.Of("grpc-go", peer.cpu), Target: new(1.0 / 30)})
	s.results.Add(report.Row{Name: "GRPC", Work: "… retained heap", Unit: report.Bytes, Hearth: hearth.heap, Peer: report.Of("grpc-go", peer.heap), Target: new(0.1)})
	s.results.Add(report.Row{Name: "GRPC", Work: "… goroutines", Unit: report.Count, Hearth: hearth.goroutines, Peer: report.Of("grpc-go", peer.goroutines)})
	return nil
}

func (s *suite) loadBesideGRPC(ctx context.Context, clusters int) (hearth, peer loads, err error) {
	m := sized(clusters, s.hosts)
	m.Plaintext = true
	r, err := s.serve(ctx, m, mesh.Response(mesh.Pack(apiListener(clusters))))
	if err != nil {
		return hearth, peer, err
	}
	err = s.repeat(ctx, describe(m), min(s.count, 3), s.loadStep(ctx, r, &hearth), func() error { return s.loadGRPC(ctx, r, &peer) })
	if err == nil {
		s.plot("grpc-go (no TLS)", m, peer)
	}
	return hearth, peer, err
}

// apiListener routes to every cluster, since grpc-go asks only for those that a route names.
func apiListener(clusters int) *listenerv3.Listener {
	host := &routev3.VirtualHost{Name: "mesh", Domains: []string{"*"}}
	for i := range clusters {
		host.Routes = append(host.Routes, &routev3.Route{
			Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: fmt.Sprintf("/service%d/", i)}},
			Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: mesh.Name(i)}}},
		})
	}
	return &listenerv3.Listener{Name: "mesh", ApiListener: &listenerv3.ApiListener{ApiListener: mesh.Pack(&hcmv3.HttpConnectionManager{
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{
			RouteConfig: &routev3.RouteConfiguration{Name: "mesh", VirtualHosts: []*routev3.VirtualHost{host}},
		},
		HttpFilters: []*hcmv3.HttpFilter{{Name: "router", ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: mesh.Pack(new(routerv3.Router))}}},
	})}}
}

// loadGRPC ends when grpc-go has asked to dial every host. Each dial blocks, and opens nothing.
func (s *suite) loadGRPC(ctx context.Context, r *rig, samples *loads) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var mu sync.Mutex
	hosts := r.mesh.Clusters * r.mesh.Hosts
	asked, all := make(map[string]bool, hosts), make(chan struct{})
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		mu.Lock()
		if !asked[address] {
			asked[address] = true
			if len(asked) == hosts {
				close(all)
			}
		}
		mu.Unlock()
		<-ctx.Done()
		return nil, ctx.Err()
	}

	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil,
		`{"node": {"id": "bench"}, "xds_servers": [{"server_uri": "passthrough:///%s", "channel_creds": [{"type": "insecure"}]}]}`, r.address))
	if err != nil {
		return err
	}
	channel, err := grpc.NewClient("xds:///mesh", grpc.WithResolvers(resolver), grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: time.Hour}))
	if err != nil {
		return err
	}
	defer func() { // its goroutines outlive Close, and must not count against what is measured next
		channel.Close()
		for runtime.NumGoroutine() > goroutines && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	c, err := spent(func() error {
		channel.Connect()
		select {
		case <-all:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("grpc-go did not dial every host: %w", ctx.Err())
		}
	})
	if err != nil {
		return err
	}
	heap = liveHeap() - heap
	samples.add(c, heap, runtime.NumGoroutine()-goroutines)
	return r.sync()
}
