package proxyless_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	envoy    = "type.googleapis.com/envoy."
	useHTTP2 = "http2_protocol_options: {}, "
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// manager is a connection manager. Its fields, if any, end with a comma.
func manager(fields, routes string) string {
	return `{"@type": ` + envoy + `extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: test, ` + fields + `
		http_filters: [{name: router, typed_config: {"@type": ` + envoy + `extensions.filters.http.router.v3.Router}}],
		route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [` + routes + `]}]}}`
}

func to(prefix, action string) string {
	return "{match: {prefix: " + prefix + "}, route: {" + action + "}}"
}

func says(text string) string {
	return "{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: " + text + "}}}"
}

// api and outbound return the fields of a listener.
func api(name, routes string) string {
	return fmt.Sprintf("name: %q, api_listener: {api_listener: %s}", name, manager("", routes))
}

func outbound(ip string, port int, filter string) string {
	return fmt.Sprintf(`name: "%s_%d", bind_to_port: false, address: {socket_address: {address: %[1]s, port_value: %[2]d}},
		filter_chains: [{filters: [{name: f, typed_config: %[3]s}]}]`, ip, port, filter)
}

func cluster(name, fields string, addrs ...string) string {
	var hosts []string
	for _, addr := range addrs {
		ip, port, _ := net.SplitHostPort(addr)
		hosts = append(hosts, "{endpoint: {address: {socket_address: {address: "+ip+", port_value: "+port+"}}}}")
	}
	return "{name: " + name + ", " + fields + "load_assignment: {cluster_name: " + name + ", endpoints: [{lb_endpoints: [" + strings.Join(hosts, ", ") + "]}]}}"
}

func static(clusters string, listeners ...string) string {
	return "static_resources: {clusters: [" + clusters + "], listeners: [{" + strings.Join(listeners, "}, {") + "}]}"
}

// publish replaces the file of a source of listeners.
func publish(t testing.TB, path string, listeners ...string) {
	var resources []string
	for _, l := range listeners {
		resources = append(resources, `{"@type": `+envoy+"config.listener.v3.Listener, "+l+"}")
	}
	must(t, os.WriteFile(path+".new", []byte("{resources: ["+strings.Join(resources, ", ")+"]}"), 0o600))
	must(t, os.Rename(path+".new", path))
}

func newMesh(t testing.TB, bootstrap string, opts proxyless.Options) *proxyless.Mesh {
	t.Helper()
	boot := new(server.Bootstrap)
	must(t, boot.Merge("test.yaml", []byte("{"+bootstrap+"}")))
	opts.Server.Logger = slog.New(slog.DiscardHandler)
	mesh, err := proxyless.New(boot, opts)
	must(t, err)
	t.Cleanup(mesh.Close)
	return mesh
}

func backend(t testing.TB, handler http.HandlerFunc) string {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func listen(t testing.TB) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// refusing returns an address that the test holds, but does not listen on.
func refusing(t testing.TB) string {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	must(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	must(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

// text returns the status and the body, or the error.
func text(resp *http.Response, err error) (string, error) {
	if err != nil {
		return err.Error(), err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

func get(mesh *proxyless.Mesh, url string) string {
	got, _ := text(mesh.Client().Get(url))
	return got
}

func eventually(t testing.TB, want string, get func() string) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); get() != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("got %q, want %q", get(), want)
		}
	}
}

// contains checks that an error says all of these.
func contains(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error does not say %q: %v", part, err)
		}
	}
}

func is(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func write(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func stat(mesh *proxyless.Mesh, name string) func() string {
	return func() string {
		w := httptest.NewRecorder()
		mesh.AdminHandler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/stats?filter="+name, nil))
		_, rest, _ := strings.Cut(w.Body.String(), name+": ")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
}
