package main

import (
	"net"
	"net/http"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type socket struct{ net.Listener }

func (socket) Listen() error { return nil }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestTenants(t *testing.T) {
	front := must(net.Listen("tcp", "127.0.0.1:0"))
	srv := must(server.New(must(server.LoadBootstrap("envoy.yaml")), server.Options{
		Filters: filters,
		Bind:    func(_, _ string) (lds.Socket, error) { return socket{front}, nil },
	}))
	defer srv.Close()
	if err := srv.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	transport := &http.Transport{DisableKeepAlives: true}
	for _, c := range []struct {
		path    string
		tenants []string
		want    int
	}{
		{"/", []string{"acme"}, 200}, {"/", []string{"initech"}, 403}, {"/", nil, 403}, {"/", []string{"acme", "initech"}, 403},
		{"/beta", []string{"globex"}, 200}, {"/beta", []string{"acme"}, 403},
	} {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+front.Addr().String()+c.path, nil))
		req.Header["X-Tenant"] = c.tenants
		resp, err := transport.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if resp.StatusCode != c.want || resp.Header.Get("Vary") != "x-tenant" {
			t.Errorf("%s for %v: got %d with %v, want %d", c.path, c.tenants, resp.StatusCode, resp.Header, c.want)
		}
	}
}
