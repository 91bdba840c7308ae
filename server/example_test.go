package server_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// A data plane with a transport of its own asks only for picks.
func Example() {
	boot := new(server.Bootstrap)
	err := boot.Merge("example", []byte(`
static_resources:
  clusters:
  - name: web
    load_assignment:
      cluster_name: web
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
`))
	if err != nil {
		log.Fatal(err)
	}
	srv, err := server.New(boot, server.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	if err := srv.Start(context.Background()); err != nil {
		log.Fatal(err)
	}

	pick, err := srv.Cluster("web").Pick(upstream.Hint{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pick.Host().Addr())
	pick.Done(upstream.Result{Status: 200})
	// Output: 127.0.0.1:8080
}

func ExampleValidate() {
	boot := new(server.Bootstrap)
	if err := boot.Merge("envoy.yaml", []byte("static_resources:\n  clusters:\n  - {name: web, connect_timeout: -1s}\n")); err != nil {
		log.Fatal(err)
	}
	_, err := server.Validate(boot, server.Options{})
	fmt.Println(err)
	// Output: envoy.yaml:3: static_resources.clusters[0].connect_timeout (in "web"): value must be greater than 0s
}
