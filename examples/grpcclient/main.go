// Grpcclient asks for a service's health with an ordinary grpc-go client whose connections come from a Hearth cluster.
//
//	go run ./examples/grpcclient -c examples/grpcclient/envoy.yaml -cluster api
//
// The sample bootstrap expects a plaintext server with gRPC's health service on 127.0.0.1:50051.
// The cluster chooses a host for each connection, and all calls on that connection go there.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

func main() {
	config := flag.String("c", "envoy.yaml", "the Envoy bootstrap")
	cluster := flag.String("cluster", "api", "the cluster to call")
	authority := flag.String("authority", "api.example", "the :authority of calls")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *config, *cluster, *authority); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, config, cluster, authority string) error {
	boot, err := server.LoadBootstrap(config)
	if err != nil {
		return err
	}
	srv, err := server.New(boot, server.Options{})
	if err != nil {
		return err
	}
	defer srv.Close()
	if err := srv.Start(ctx); err != nil {
		return err
	}

	conn, err := newClient(srv.Cluster(cluster), authority)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	reply, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, reply.GetStatus())
	return err
}

func newClient(cluster *upstream.Cluster, authority string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+authority,
		// TLS is the cluster's job, so gRPC adds none of its own.
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return cluster.Dial(upstream.WithHint(ctx, upstream.Hint{ALPN: []string{"h2"}}))
		}))
}
