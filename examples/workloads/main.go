// Workloads follows two custom resource types over delta xDS, as a node agent such as Kmesh does. It keeps them in a
// store of its own, and learns after a restart what was removed while it was down.
//
//	go run ./examples/workloads -server 127.0.0.1:18000 -store ./store
//
// It waits until a control plane answers there, for the types in meshpb. With examples/controlplane, which has none of
// them, it prints only "synced". The test has a server with some.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/examples/workloads/meshpb"
	"github.com/hearth/hearth/xds"
)

func main() {
	server := flag.String("server", "127.0.0.1:18000", "the control plane's `address`, in plaintext")
	dir := flag.String("store", "store", "the `directory` that keeps the resources across restarts")
	node := flag.String("node", "workloads", "the node's `id`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *server, *node, *dir, log.New(os.Stdout, "", 0))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run follows the control plane until ctx ends.
func run(ctx context.Context, server, node, dir string, out *log.Logger) error {
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	client, err := xds.NewClient(conn, xds.Options{Node: &corev3.Node{Id: node, Cluster: "workloads"}, Delta: true})
	if err != nil {
		return err
	}
	defer client.Close()

	workloads, err := follow(client, dir, "workload", out, func(w *meshpb.Workload) error {
		_, err := netip.ParseAddr(w.GetAddress())
		return err
	})
	if err != nil {
		return err
	}
	policies, err := follow(client, dir, "policy", out, func(p *meshpb.Policy) error {
		if p.GetNamespace() == "" {
			return errors.New("has no namespace")
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, sub := range []*xds.Subscription{workloads, policies} {
		select {
		case <-sub.Synced():
		case <-ctx.Done():
			return nil
		}
	}
	out.Print("synced")
	<-ctx.Done()
	return nil
}

// follow keeps the store of one type equal to what the control plane has, apart from the resources that check refuses.
func follow[T proto.Message](client *xds.Client, dir, kind string, out *log.Logger, check func(T) error) (*xds.Subscription, error) {
	s, err := openStore(filepath.Join(dir, kind+".json"))
	if err != nil {
		return nil, err
	}
	// The stored names and versions go into the first request. Without them the server could not say what has gone.
	opts := xds.WatchOptions[T]{Wildcard: true, InitialVersions: s.versions()}
	return xds.Watch(client, opts, func(u xds.Update[T]) error {
		var rejected []error
		for _, r := range u.Changed {
			err := check(r.Value)
			if err == nil {
				err = s.put(r.Name, r.Version, r.Value)
			}
			if err != nil {
				rejected = append(rejected, &xds.ResourceError{Name: r.Name, Err: err})
				out.Printf("rejected %s %q: %v", kind, r.Name, err)
				continue
			}
			out.Printf("stored %s %q", kind, r.Name)
		}
		for _, name := range u.Removed {
			delete(s.records, name)
			out.Printf("removed %s %q", kind, name)
		}
		if err := s.save(); err != nil {
			return fmt.Errorf("saving: %w", err) // rejects the whole update
		}
		return errors.Join(rejected...)
	})
}
