package presence_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/boltstore"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "presence")
	check(err)
	defer os.RemoveAll(dir)

	// The control plane.
	store, err := boltstore.Open(filepath.Join(dir, "presence.db"))
	check(err)
	defer store.Close()
	tracker, err := presence.New(store, presence.Options{
		Describe: func(n *corev3.Node) (kind, parent string) { return n.GetCluster(), "" },
	})
	check(err)
	defer tracker.Close()

	cache := cachev3.NewSnapshotCache(false, cachev3.IDHash{}, nil)
	server := grpc.NewServer(presence.ServerOptions(presence.Keepalive{})...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, serverv3.NewServer(ctx, cache, tracker.Callbacks(nil)))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	// A node.
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	check(err)
	check(stream.Send(&discoveryv3.DiscoveryRequest{Node: &corev3.Node{Id: "web-1", Cluster: "Dataplane"}, TypeUrl: resourcev3.ClusterType}))

	for event := range tracker.Watch(ctx) {
		node := event.Node
		if node.Status == presence.Online {
			fmt.Println(node.Kind, node.ID, "is online")
			check(conn.Close())
		} else if node.Status == presence.Offline {
			fmt.Println(node.Kind, node.ID, "is offline:", node.Subscriptions[0].Reason)
			break
		}
	}
	// Output:
	// Dataplane web-1 is online
	// Dataplane web-1 is offline: disconnected
}
