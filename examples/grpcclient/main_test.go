package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/internal/test/testcert"
)

// A grpc-go server refuses a TLS connection that did not negotiate h2.
func TestCallOverTheClustersTLS(t *testing.T) {
	sample, err := os.ReadFile("envoy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ca := testcert.NewCA()
	backend := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(new(ca.Issue("api.example").TLS()))))
	healthpb.RegisterHealthServer(backend, health.NewServer())
	go func() { _ = backend.Serve(listener) }()
	defer backend.Stop()

	_, port, _ := net.SplitHostPort(listener.Addr().String())
	text := strings.Replace(string(sample), "50051", port, 1) + fmt.Sprintf(`      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context: {validation_context: {trusted_ca: {inline_string: %q}}}
`, ca.PEM)
	config := filepath.Join(t.TempDir(), "envoy.yaml")
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}

	var out strings.Builder
	if err := run(t.Context(), &out, config, "api", "api.example"); err != nil || out.String() != "SERVING\n" {
		t.Errorf("got %q and error %v", &out, err)
	}
}
