package main

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/proxyless/meshgrpc"
)

// join is all that a service knows of the mesh. With an empty path it would read GRPC_XDS_BOOTSTRAP.
func join(ctx context.Context, bootstrap string) (*proxyless.Mesh, error) {
	return proxyless.Join(ctx, bootstrap, proxyless.Options{Filters: []filter.Definition{rbac.Definition()}})
}

// newShop is the HTTP service. Its front page calls the gRPC service, and /price says who has asked.
func newShop(mesh *proxyless.Mesh) (_ http.Handler, _ io.Closer, err error) {
	conn, err := meshgrpc.NewClient(mesh, "stock")
	if err != nil {
		return nil, nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		var header metadata.MD
		if _, err := healthpb.NewHealthClient(conn).Check(r.Context(), new(healthpb.HealthCheckRequest), grpc.Header(&header)); err != nil {
			http.Error(w, "stock: "+status.Code(err).String(), http.StatusBadGateway)
			return
		}
		fmt.Fprint(w, header.Get("answer")[0])
	})
	mux.HandleFunc("GET /price", func(w http.ResponseWriter, r *http.Request) {
		caller := "a stranger"
		if r.TLS != nil {
			caller = identity.Principal(r.TLS.PeerCertificates[0])
		}
		fmt.Fprint(w, "a price for ", caller)
	})
	return mux, conn, nil
}

// stock is the gRPC service, which calls the HTTP one. It borrows the health service's method, so that it needs no generated code.
type stock struct {
	healthpb.UnimplementedHealthServer
	version string
	client  *http.Client
}

func newStock(mesh *proxyless.Mesh, version string) http.Handler {
	service := grpc.NewServer()
	healthpb.RegisterHealthServer(service, &stock{version: version, client: mesh.Client()})
	return service
}

func (s *stock) Check(ctx context.Context, _ *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	price, err := get(ctx, s.client, "http://shop/price")
	if err != nil {
		return nil, err
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, grpc.SetHeader(ctx, metadata.Pairs("answer", s.version+" got "+price))
}

func get(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
