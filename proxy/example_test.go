package proxy_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
)

const exampleBootstrap = `
static_resources:
  listeners:
  - name: front
    address: {socket_address: {address: 127.0.0.1, port_value: 0}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: front
          http_filters:
          - name: stamp
            typed_config: {"@type": type.googleapis.com/google.protobuf.StringValue, value: everywhere}
          - name: envoy.filters.http.router
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {path: /hello}
                direct_response: {status: 200, body: {inline_string: Hello}}
                typed_per_filter_config:
                  stamp: {"@type": type.googleapis.com/google.protobuf.StringValue, value: on this route}
`

// stamp builds middleware that sets a response header to the configured text.
func stamp(config *anypb.Any) (proxy.Middleware, error) {
	var text wrapperspb.StringValue
	if err := config.UnmarshalTo(&text); err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Stamp", text.GetValue())
			next.ServeHTTP(w, r)
		})
	}, nil
}

type exampleSocket struct{ net.Listener }

func (exampleSocket) Listen() error { return nil }

func Example() {
	filters := proxy.Filters(proxy.Options{HTTPFilters: map[string]proxy.HTTPFactory{
		"type.googleapis.com/google.protobuf.StringValue": func(_ *lds.FilterContext, config *anypb.Any) (proxy.HTTPFilter, error) {
			middleware, err := stamp(config)
			return proxy.HTTPFilter{Middleware: middleware, ForRoute: stamp}, err
		},
	}})

	// The example binds the socket itself only to learn its port.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	bind := func(string, string) (lds.Socket, error) { return exampleSocket{l}, nil }
	boot := new(server.Bootstrap)
	if err := boot.Merge("example.yaml", []byte(exampleBootstrap)); err != nil {
		log.Fatal(err)
	}
	srv, err := server.New(boot, server.Options{Filters: filters, Bind: bind, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	if err := srv.Start(context.Background()); err != nil {
		log.Fatal(err)
	}

	resp, err := http.Get("http://" + l.Addr().String() + "/hello")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Printf("%s, %s\n", body, resp.Header.Get("X-Stamp"))
	// Output: Hello, on this route
}
