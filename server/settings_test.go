package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"

	"github.com/hearth/hearth/server"
)

// started runs a bootstrap with these fields and an admin port.
func started(t *testing.T, format string, args ...any) *server.Server {
	t.Helper()
	boot := parse(new(bootstrapv3.Bootstrap), "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}, "+format, args...)
	srv := must(server.New(&server.Bootstrap{Config: boot}, server.Options{Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(srv.Close)
	if err := srv.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return srv
}

// ask sends a request to the admin port. The header is names and values in turn.
func ask(t *testing.T, srv *server.Server, method, target string, header ...string) (int, string) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), method, fmt.Sprint("http://", srv.AdminAddr(), target), nil))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response := must(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func TestAdminPortRefusesAPageThatComesByItsOwnName(t *testing.T) {
	srv := started(t, "")
	for _, c := range []struct {
		host, path, header, value string
		want                      int
	}{
		{"page.test:1", "/config_dump", "User-Agent", "Mozilla/5.0", 403},
		{"page.test", "/config_dump", "Referer", "http://page.test/", 403},
		{"page.test", "/stats", "Accept-Language", "", 403},
		{"localhost.page.test", "/stats", "Accept-Language", "en", 403},
		{"page.test", "/ready", "User-Agent", "Mozilla/5.0", 200},
		{"pod.cluster.test:15090", "/stats/prometheus", "User-Agent", "Prometheus/3", 200},
		{"LocalHost:15000", "/config_dump", "User-Agent", "Mozilla/5.0", 200},
		{"[::1]:15000", "/config_dump", "User-Agent", "Mozilla/5.0", 200},
		{"127.0.0.1", "/config_dump", "User-Agent", "Mozilla/5.0", 200},
	} {
		status, _ := ask(t, srv, "GET", c.path, "Host", c.host, c.header, c.value)
		same(t, fmt.Sprint(c), c.want, status)
	}
}

func TestRuntimeIsShownAndModified(t *testing.T) {
	srv := started(t, "layered_runtime: {layers: [{name: base, static_layer: {shop: {canary: 5}}}, {name: admin, admin_layer: {}}]}")
	values := func() []string {
		var page struct {
			Entries map[string]struct {
				Layers []string `json:"layer_values"`
				Final  string   `json:"final_value"`
			}
		}
		_, body := ask(t, srv, "GET", "/runtime")
		entry := must(&page, json.Unmarshal([]byte(body), &page)).Entries["shop.canary"]
		return append(entry.Layers, entry.Final)
	}
	same(t, "at first", []string{"5", "", "5"}, values())
	ask(t, srv, "POST", "/runtime_modify?shop.canary=50")
	same(t, "modified", []string{"5", "50", "50"}, values())

	status, body := ask(t, srv, "POST", "/runtime_modify?shop.canary=1&mongo.fault.fixed_delay.percent=1")
	same(t, "a key that is lacking", http.StatusBadRequest, status)
	mentions(t, body, "mongo.fault.fixed_delay.percent")
	same(t, "after a refusal", []string{"5", "50", "50"}, values())

	ask(t, srv, "POST", "/runtime_modify?shop.canary=")
	same(t, "removed", []string{"5", "", "5"}, values())
}

func TestDrainFlagFailsTheHealthCheckFromTheStart(t *testing.T) {
	flags := t.TempDir()
	same(t, "ready without the file", true, started(t, "flags_path: %q", flags).Status().Ready)
	if err := os.WriteFile(filepath.Join(flags, "drain"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	srv := started(t, "flags_path: %q", flags)
	same(t, "ready with it", false, srv.Status().Ready)
	ask(t, srv, "POST", "/healthcheck/ok")
	same(t, "ready once told to be", true, srv.Status().Ready)
}

func TestBootstrapFieldsThatChangeTrafficAreLacks(t *testing.T) {
	for field, value := range map[string]string{
		"inline_headers":       "[{inline_header_name: x-a}]",
		"default_regex_engine": `{name: other, typed_config: {"@type": type.googleapis.com/google.protobuf.Empty}}`,
		"layered_runtime":      "{layers: [{name: a, static_layer: {envoy.reloadable_features.enable_universal_header_validator: true}}]}",
	} {
		_, err := server.Validate(&server.Bootstrap{Config: parse(new(bootstrapv3.Bootstrap), "%s: %s", field, value)}, server.Options{})
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: got %v, want a lack", field, err)
		}
	}
}

func TestResetCounters(t *testing.T) {
	srv := started(t, "stats_config: {stats_matcher: {inclusion_list: {patterns: [{exact: listener.admin.downstream_cx_total}]}}}")
	ask(t, srv, "GET", "/ready")
	ask(t, srv, "POST", "/reset_counters")
	_, body := ask(t, srv, "GET", "/stats")
	same(t, "all that is kept, since the reset", "listener.admin.downstream_cx_total: 1\n", body)
}

// firstBytes notes how much the process had allocated when a page began to arrive.
type firstBytes struct {
	*httptest.ResponseRecorder
	allocated uint64
}

func allocated() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.TotalAlloc
}

func (w *firstBytes) Write(p []byte) (int, error) {
	if w.allocated == 0 {
		w.allocated = allocated()
	}
	return w.ResponseRecorder.Write(p)
}

func TestLargePageBeginsBeforeItIsRendered(t *testing.T) {
	const keys = 500
	var layer strings.Builder
	for i := range keys {
		fmt.Fprintf(&layer, "note%d: %q, ", i, strings.Repeat("<", 1000)) // each takes six bytes in JSON
	}
	srv := started(t, "layered_runtime: {layers: [{name: base, static_layer: {%slast: 1}}]}", layer.String())
	w := &firstBytes{ResponseRecorder: httptest.NewRecorder()}
	before := allocated()
	srv.AdminHandler().ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "GET", "http://localhost/runtime", nil))
	if spent, size := w.allocated-before, uint64(w.Body.Len()); spent > size/2 {
		t.Errorf("%d bytes were allocated before the first of a page of %d was sent", spent, size)
	}
	var page struct{ Entries map[string]json.RawMessage }
	same(t, "entries", keys+1, len(must(&page, json.Unmarshal(w.Body.Bytes(), &page)).Entries))
}
