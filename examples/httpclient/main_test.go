package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRequestsReachBothHosts(t *testing.T) {
	sample, err := os.ReadFile("envoy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var ports []string
	for _, name := range []string{"8001", "8002"} {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, name, r.Host, r.URL) }))
		defer s.Close()
		_, port, _ := net.SplitHostPort(s.Listener.Addr().String())
		ports = append(ports, name, port)
	}
	config := filepath.Join(t.TempDir(), "envoy.yaml")
	if err := os.WriteFile(config, []byte(strings.NewReplacer(ports...).Replace(string(sample))), 0o600); err != nil {
		t.Fatal(err)
	}

	var out strings.Builder
	err = run(t.Context(), &out, config, "web", []string{"http://shop.example/cart", "http://shop.example/cart"})
	for _, want := range []string{"200 OK\n8001 shop.example /cart\n", "200 OK\n8002 shop.example /cart\n"} {
		if err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("got %q and error %v, want %q in it", &out, err, want)
		}
	}
}
