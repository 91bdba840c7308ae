package upstream_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

const bootstrap = `
static_resources:
  clusters:
    - name: api
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 192.0.2.1, port_value: 80}}}
                health_status: UNHEALTHY
              - endpoint: {address: {socket_address: {address: 192.0.2.2, port_value: 80}}}
`

// A program with its own transport picks a host, uses it and says how that went.
func ExampleCluster_Pick() {
	var boot server.Bootstrap
	if err := boot.Merge("example", []byte(bootstrap)); err != nil {
		panic(err)
	}
	srv, err := server.New(&boot, server.Options{})
	if err != nil {
		panic(err)
	}
	defer srv.Close()
	if err := srv.Start(context.Background()); err != nil {
		panic(err)
	}

	api := srv.Cluster("api")
	for _, h := range api.Hosts() {
		fmt.Println(h.Host.Addr(), "is", h.Health)
	}
	pick, err := api.Pick(upstream.Hint{})
	if err != nil {
		panic(err)
	}
	fmt.Println("picked", pick.Host().Addr())
	pick.Done(upstream.Result{Status: http.StatusOK})

	_, err = srv.Cluster("other").Pick(upstream.Hint{})
	fmt.Println(errors.Is(err, upstream.ErrUnknownCluster))
	// Output:
	// 192.0.2.1:80 is unhealthy
	// 192.0.2.2:80 is healthy
	// picked 192.0.2.2:80
	// true
}
