package eds_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/hearth/hearth/server"
)

// Programs use EDS through a bootstrap. Here two clusters share one assignment, which comes from a file.
func Example() {
	boot := new(server.Bootstrap)
	err := boot.Merge("example", []byte(`
static_resources:
  clusters:
  - name: fast
    type: EDS
    eds_cluster_config: &web {service_name: web, eds_config: {path_config_source: {path: testdata/web.yaml}}}
  - {name: patient, type: EDS, connect_timeout: 30s, eds_cluster_config: *web}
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
	for _, name := range srv.Clusters() {
		fmt.Println(name, srv.Cluster(name).Hosts()[0].Host.Addr())
	}
	// Output:
	// fast 127.0.0.1:8080
	// patient 127.0.0.1:8080
}
