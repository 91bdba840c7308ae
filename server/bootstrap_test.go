package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth/hearth/server"
)

var quiet = server.Options{Logger: slog.New(slog.DiscardHandler)}

func bootstrap(t testing.TB, documents ...string) *server.Bootstrap {
	t.Helper()
	boot := new(server.Bootstrap)
	for i, text := range documents {
		if err := boot.Merge(fmt.Sprint("file", i+1), []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	return boot
}

func TestValidateListsEverythingWithItsPlace(t *testing.T) {
	ignored, err := server.Validate(bootstrap(t, `
stats_flush_interval: 5s
static_resources:
  clusters:
  - name: a
    connect_timeout: -1s
`, `
cluster_manager: {local_cluster_name: absent}
header_prefix: x-other
static_resources:
  clusters:
  - name: a
`), quiet)
	same(t, "errors", []string{
		`file2:3: header_prefix: unsupported: envoy.config.bootstrap.v3.Bootstrap.header_prefix`,
		`file2:2: cluster_manager.local_cluster_name: there is no static cluster named "absent"`,
		`file1:6: static_resources.clusters[0].connect_timeout (in "a"): value must be greater than 0s`,
		`file2:6: static_resources.clusters[1].name (in "a"): there is another cluster named "a"`,
	}, strings.Split(fmt.Sprint(err), "\n"))
	same(t, "ignored", "[file1:2: stats_flush_interval: envoy.config.bootstrap.v3.Bootstrap.stats_flush_interval]", fmt.Sprint(ignored))
	if first, ok := errors.AsType[*server.FieldError](err); !ok || first.Path != "header_prefix" || !errors.Is(first, errors.ErrUnsupported) {
		t.Errorf("the first error is %#v", first)
	}
}

func TestFaultIsPlacedInTheFileThatHasTheField(t *testing.T) {
	const faulty, other = "cluster_manager:\n  local_cluster_name: absent\n", "cluster_manager: {enable_deferred_cluster_creation: true}"
	for want, documents := range map[string][]string{"file1:2: ": {faulty, other}, "file2:2: ": {other, faulty}, "file3:2: ": {faulty, other, faulty}} {
		_, err := server.Validate(bootstrap(t, documents...), quiet)
		mentions(t, fmt.Sprint(err), want+"cluster_manager.local_cluster_name")
	}
}

func TestFaultOfASecretsSourceNamesTheSecret(t *testing.T) {
	_, err := server.Validate(bootstrap(t, "static_resources: {clusters: [{name: a, "+strings.ReplaceAll(sdsSocket, "\t", " ")+"}]}"), quiet)
	same(t, "error", `file1:1: static_resources.clusters[0].transport_socket (in "a"): secret "identity": sds_config.ads: the bootstrap has no ads_config`, fmt.Sprint(err))
}

func TestUnknownFields(t *testing.T) {
	text := []byte("static_resources:\n  clusters:\n  - {name: a, conect_timeout: 1s}\n")
	strict := new(server.Bootstrap)
	mentions(t, fmt.Sprint(strict.Merge("envoy.yaml", text)), "envoy.yaml:3", "conect_timeout", "connect_timeout")
	if strict.Config != nil {
		t.Error("a failed Merge changed the bootstrap")
	}
	lenient := &server.Bootstrap{AllowUnknownFields: true}
	same(t, "error", nil, lenient.Merge("envoy.yaml", text))
	ignored, err := server.Validate(lenient, quiet)
	same(t, "error", nil, err)
	mentions(t, fmt.Sprint(ignored), "conect_timeout")
}

func TestEmptyOrAbsentBootstrap(t *testing.T) {
	if _, err := server.LoadBootstrap(filepath.Join(t.TempDir(), "absent.yaml")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v, want a missing file", err)
	}
	for _, boot := range []*server.Bootstrap{nil, {}} {
		if _, err := server.New(boot, quiet); err == nil {
			t.Errorf("New accepted %v", boot)
		}
	}
}

func TestTwoServersServeAdminOnTCPAndOnAUnixSocket(t *testing.T) {
	dir := must(os.MkdirTemp("", "hearth")) // t.TempDir can pass the length limit of a socket's path
	defer os.RemoveAll(dir)
	for _, address := range []string{"{socket_address: {address: 127.0.0.1, port_value: 0}}", fmt.Sprintf("{pipe: {path: %q}}", dir+"/admin")} {
		opts := quiet
		opts.AdminAddressPath = dir + "/address"
		srv := must(server.New(bootstrap(t, "admin: {allow_paths: [{exact: /ready}], address: "+address+"}"), opts))
		defer srv.Close()
		same(t, "error", nil, srv.Start(t.Context()))
		addr := srv.AdminAddr()
		same(t, "address file", addr.String(), string(must(os.ReadFile(opts.AdminAddressPath))))
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial(addr.Network(), addr.String())
		}}}
		for path, want := range map[string]string{"/ready": "LIVE\n", "/ready/../stats": "this path is not among admin.allow_paths\n"} {
			response := must(client.Get("http://admin" + path))
			same(t, path, want, string(must(io.ReadAll(response.Body))))
			response.Body.Close()
		}
	}
}

func TestStartFailsOnATakenAdminPort(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	srv := must(server.New(bootstrap(t, fmt.Sprintf("admin: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}", taken.Addr().(*net.TCPAddr).Port)), quiet))
	defer srv.Close()
	mentions(t, fmt.Sprint(srv.Start(t.Context())), "admin.address", taken.Addr().String(), "in use")
}

func TestIstiosMetadataDiscoveryIsSkipped(t *testing.T) {
	ignored, err := server.Validate(bootstrap(t, `bootstrap_extensions: [{name: metadata_discovery, typed_config: {
  "@type": type.googleapis.com/udpa.type.v1.TypedStruct, type_url: type.googleapis.com/istio.workload.BootstrapExtension,
  value: {config_source: {ads: {}}}}}]`), quiet)
	same(t, "error", nil, err)
	mentions(t, fmt.Sprint(ignored), "bootstrap_extensions[0]")
}
