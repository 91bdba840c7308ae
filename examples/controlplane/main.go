// Command controlplane is a small xDS control plane on go-control-plane. It
// serves the resources in a folder to every node, over SotW and delta, follows
// edits to the folder, and reports who is connected at /presence.
//
//	controlplane --resources DIR --presence-db FILE
//	controlplane --resources DIR --presence-etcd HOST:PORT,...
//	controlplane --resources DIR --presence-postgres DSN
//
// Each *.yaml, *.yml or *.json file in the folder holds a list of resources, as
// a file does for Envoy's path_config_source:
//
//	resources:
//	- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
//	  name: api
//
// Once it serves, it prints "xds listening on ADDR" and "http listening on
// ADDR" to standard output. It uses no TLS and checks no credentials.
//
// It imports only public packages, so a copy builds in another module.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	clusterservice "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointservice "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	listenerservice "github.com/envoyproxy/go-control-plane/envoy/service/listener/v3"
	routeservice "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	runtimeservice "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	secretservice "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/presence"
)

type options struct {
	listen, http, resources string
	db, etcd, postgres      string
	lease                   time.Duration
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "controlplane:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string, stderr io.Writer) (options, error) {
	var c options
	flags := flag.NewFlagSet("controlplane", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&c.listen, "listen", "127.0.0.1:18000", "`address` for xDS; port 0 picks a free one")
	flags.StringVar(&c.http, "http", "127.0.0.1:18001", "`address` for GET /presence; port 0 picks a free one")
	flags.StringVar(&c.resources, "resources", "", "`folder` of resource files; without it there are no resources")
	flags.StringVar(&c.db, "presence-db", "", "`file` that keeps presence, for a single instance (default: a temporary one)")
	flags.StringVar(&c.etcd, "presence-etcd", "", "etcd `endpoints` that keep presence, as HOST:PORT,...")
	flags.StringVar(&c.postgres, "presence-postgres", "", "`DSN` of the PostgreSQL database that keeps presence")
	flags.DurationVar(&c.lease, "presence-lease", 10*time.Second, "with etcd or PostgreSQL, the longest that a dead instance's nodes stay online")
	switch err := flags.Parse(args); {
	case err != nil:
		return c, err
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.db != "" && c.etcd != "":
		return c, errors.New("give --presence-db or --presence-etcd, not both")
	case c.postgres != "" && c.db+c.etcd != "":
		return c, errors.New("give --presence-postgres or another store, not both")
	}
	return c, nil
}

// run serves until ctx ends.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	cfg, err := parseFlags(args, stderr)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(stderr, nil))

	folder, err := openFolder(cfg.resources, log)
	if err != nil {
		return fmt.Errorf("--resources: %w", err)
	}
	defer folder.close()
	xdsListener, err := net.Listen("tcp", cfg.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer xdsListener.Close()
	httpListener, err := net.Listen("tcp", cfg.http)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	defer httpListener.Close()

	store, closeStore, err := openStore(ctx, cfg)
	if err != nil {
		return err
	}
	defer closeStore()
	tracker, err := presence.New(store, presence.Options{Instance: instanceName(xdsListener.Addr()), Describe: describe, Logger: log})
	if err != nil {
		return err
	}

	grpcServer := grpc.NewServer(append(presence.ServerOptions(presence.Keepalive{}), grpc.WaitForHandlers(true))...)
	register(grpcServer, serverv3.NewServer(context.Background(), folder.cache, tracker.Callbacks(nil)))
	mux := http.NewServeMux()
	mux.Handle("/presence", tracker.Handler())
	mux.Handle("GET /{$}", http.RedirectHandler("/presence", http.StatusFound))
	httpServer := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return unless(grpcServer.Serve(xdsListener), grpc.ErrServerStopped) })
	group.Go(func() error { return unless(httpServer.Serve(httpListener), http.ErrServerClosed) })
	group.Go(func() error { folder.follow(ctx); return nil })
	fmt.Fprintf(stdout, "xds listening on %s\nhttp listening on %s\n", xdsListener.Addr(), httpListener.Addr())

	<-ctx.Done()
	// The tracker closes first, so that subscriptions end as "shutdown".
	if err := tracker.Close(); err != nil {
		log.Warn("this instance's nodes will go offline when its lease ends", "error", err)
	}
	grpcServer.Stop()
	return errors.Join(httpServer.Close(), group.Wait())
}

func register(s *grpc.Server, xds serverv3.Server) {
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(s, xds)
	clusterservice.RegisterClusterDiscoveryServiceServer(s, xds)
	endpointservice.RegisterEndpointDiscoveryServiceServer(s, xds)
	listenerservice.RegisterListenerDiscoveryServiceServer(s, xds)
	routeservice.RegisterRouteDiscoveryServiceServer(s, xds)
	secretservice.RegisterSecretDiscoveryServiceServer(s, xds)
	runtimeservice.RegisterRuntimeDiscoveryServiceServer(s, xds)
}

func unless(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
