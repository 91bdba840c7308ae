package cds_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Programs use CDS through a bootstrap. Here the source is a file, and its bad cluster is rejected alone.
func Example() {
	dir, err := os.MkdirTemp("", "cds")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "cds.yaml")
	check(os.WriteFile(path, []byte(`resources:
- {"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: good}
- {"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: bad, connect_timeout: -1s}
`), 0o600))

	boot := new(server.Bootstrap)
	check(boot.Merge("example", fmt.Appendf(nil, "dynamic_resources: {cds_config: {path_config_source: {path: %q}}}", path)))
	srv, err := server.New(boot, server.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer srv.Close()
	check(srv.Start(context.Background()))
	fmt.Println(srv.Clusters())
	// Output: [good]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
