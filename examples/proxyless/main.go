// Proxyless runs a small mesh on loopback, with no sidecar: an HTTP service and two versions of a gRPC one, which call each
// other under a control plane. It changes the canary split, the authorization rule and mutual TLS while they run.
//
//	go run ./examples/proxyless
//
// The services are in services.go. The rest stands in for a mesh's control plane and agent.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

const shopIdentity = "spiffe://example/shop"

func run(ctx context.Context, out io.Writer) error {
	policies := []policy{
		{MutualTLS: true, StockCaller: shopIdentity},
		{MutualTLS: true, StockCaller: shopIdentity, Canary: 50},
		{MutualTLS: true, StockCaller: "spiffe://example/other", Canary: 50},
		{Canary: 100},
	}
	w := new(world)
	defer w.close()
	if err := w.start(ctx, policies[0]); err != nil {
		return err
	}
	for _, p := range policies {
		if err := w.plane.apply(ctx, p); err != nil {
			return err
		}
		time.Sleep(300 * time.Millisecond)
		fmt.Fprintf(out, "%+v\n\t%s\n", p, strings.Join(w.visit(ctx), "\n\t"))
	}
	return nil
}

// world is all the processes of the mesh, in one.
type world struct {
	plane   *controlPlane
	agent   *agent
	visitor *proxyless.Mesh
	closers []func()
}

func (w *world) start(ctx context.Context, first policy) error {
	dir, err := os.MkdirTemp("", "proxyless-")
	if err != nil {
		return err
	}
	w.plane = newControlPlane(ctx)
	w.closers = append(w.closers, func() { os.RemoveAll(dir) }, w.plane.Stop)
	sockets := map[string]net.Listener{}
	for _, name := range []string{"plane", "shop", "stock-v1", "stock-v2"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		sockets[name], w.closers = l, append(w.closers, func() { l.Close() })
		if name != "plane" {
			w.plane.workloads[name] = l.Addr().(*net.TCPAddr)
		}
	}
	go w.plane.Serve(sockets["plane"]) //nolint:errcheck // it ends with the world
	w.agent, err = newAgent(dir, sockets["plane"].Addr().String())
	if err := errors.Join(err, w.plane.apply(ctx, first)); err != nil {
		return err
	}
	for name := range w.plane.workloads {
		if err := w.launch(ctx, name, sockets[name]); err != nil {
			return err
		}
	}
	w.visitor, err = w.enter(ctx, "visitor")
	return err
}

func (w *world) enter(ctx context.Context, name string) (*proxyless.Mesh, error) {
	bootstrap, err := w.agent.enrol(name)
	if err != nil {
		return nil, err
	}
	mesh, err := join(ctx, bootstrap)
	if err == nil {
		w.closers = append(w.closers, mesh.Close)
	}
	return mesh, err
}

// launch is a service's main function.
func (w *world) launch(ctx context.Context, name string, l net.Listener) error {
	mesh, err := w.enter(ctx, name)
	if err != nil {
		return err
	}
	var handler http.Handler
	if name == "shop" {
		var conn io.Closer
		if handler, conn, err = newShop(mesh); err != nil {
			return err
		}
		w.closers = append(w.closers, func() { conn.Close() })
	} else {
		handler = newStock(mesh, name)
	}
	go func() {
		if err := mesh.Serve(l, handler); !errors.Is(err, server.ErrClosed) {
			log.Printf("%s: %v", name, err)
		}
	}()
	return nil
}

// visit asks for the shop's front page a number of times, and returns the different answers.
func (w *world) visit(ctx context.Context) []string {
	answers := map[string]bool{}
	for range 30 {
		answer, err := get(ctx, w.visitor.Client(), "http://shop/")
		if err != nil {
			answer = err.Error()
		}
		answers[strings.TrimSpace(answer)] = true
	}
	return slices.Sorted(maps.Keys(answers))
}

func (w *world) close() {
	for _, closer := range slices.Backward(w.closers) {
		closer()
	}
}
