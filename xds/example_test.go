package xds_test

import (
	"context"
	"fmt"
	"log"
	"net"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/hearth/hearth/xds"
)

func Example() {
	address, stop := controlPlane(&clusterv3.Cluster{Name: "web"})
	defer stop()

	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	client, err := xds.NewClient(conn, xds.Options{Node: &corev3.Node{Id: "agent-1", Cluster: "agents"}, Delta: true})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	// An earlier run stored the cluster "old", which the control plane has dropped since.
	opts := xds.WatchOptions[*clusterv3.Cluster]{Wildcard: true, InitialVersions: map[string]string{"old": "1"}}
	sub, err := xds.Watch(client, opts, func(u xds.Update[*clusterv3.Cluster]) error {
		for _, r := range u.Changed {
			fmt.Println("changed:", r.Value.GetName())
		}
		fmt.Println("removed:", u.Removed)
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	<-sub.Synced()
	// Output:
	// changed: web
	// removed: [old]
}

// controlPlane serves one cluster on loopback.
func controlPlane(c *clusterv3.Cluster) (address string, stop func()) {
	clusters := cache.NewLinearCache(cds, cache.WithInitialResources(map[string]types.Resource{c.GetName(): c}))
	lis, srv := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(srv, server.NewServer(context.Background(), clusters, nil))
	go func() { _ = srv.Serve(lis) }()
	return lis.Addr().String(), srv.Stop
}
