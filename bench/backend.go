package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

// serveUntilEOF returns when the helper's input ends.
func serveUntilEOF(l net.Listener, serve func(net.Listener) error) error {
	go serve(l) //nolint:errcheck // it ends with the process, and serves only the harness
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// httpBackend speaks HTTP/1.1 if protocols is nil.
func httpBackend(protocols *http.Protocols) *http.Server {
	small, bulk := []byte(strings.Repeat("x", 1024)), make([]byte, bulkBytes)
	return &http.Server{Protocols: protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := small
		if r.URL.Path == bulkPath {
			body = bulk
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(body)
	})}
}

func grpcBackend() *grpc.Server {
	server := grpc.NewServer()
	healthv1.RegisterHealthServer(server, health.NewServer())
	return server
}
