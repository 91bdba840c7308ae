// Grpcclient asks for a service's health with an ordinary grpc-go client whose calls go to a Hearth cluster.
//
//	go run ./examples/grpcclient -c examples/grpcclient/envoy.yaml -cluster api
//
// The sample bootstrap expects a plaintext server with gRPC's health service on 127.0.0.1:50051.
// The cluster chooses a host for each call.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/proxyless/meshgrpc"
	"github.com/hearth/hearth/server"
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

	conn, err := meshgrpc.NewClient(srv.Cluster(cluster), authority)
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
