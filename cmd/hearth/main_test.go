package main

import (
	"cmp"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

func hearth(args ...string) (code int, output string) {
	var out strings.Builder
	return run(args, &out, &out, func() <-chan os.Signal { return nil }), out.String()
}

func want(t *testing.T, wantCode int, text string, args ...string) {
	t.Helper()
	if code, output := hearth(args...); code != wantCode || !strings.Contains(output, text) {
		t.Errorf("hearth %q: got %d and %q, want %d and %q", args, code, output, wantCode, text)
	}
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "envoy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLaunchersFlags(t *testing.T) {
	path := file(t, "{node: {id: a}, from_a_later_envoy: true}")
	for launcher, flags := range map[string]string{
		"Istio": "-c " + path + " --drain-time-s 45 --drain-strategy immediate --local-address-ip-version v4 --file-flush-interval-msec 1000 " +
			"--disable-hot-restart --allow-unknown-static-fields --file-flush-min-size-kb 64 -l warning --component-log-level misc:error " +
			"--skip-deprecated-logs --enable-core-dump --config-yaml {} --concurrency 2",
		"Kuma": "--config-path " + file(t, "{}") + " --drain-time-s 30 --drain-strategy immediate --disable-hot-restart --log-level off --cpuset-threads",
		"Envoy Gateway": "--service-cluster c --service-node n --config-yaml {} --log-level warn --cpuset-threads --drain-strategy immediate " +
			"--component-log-level misc:error --drain-time-s 60",
	} {
		t.Run(launcher, func(t *testing.T) { want(t, 0, "configuration OK", strings.Fields(flags+" --mode validate")...) })
	}
}

// Envoy's API names each of its flags in CommandLineOptions.
func TestEveryFlagOfEnvoyIsKnown(t *testing.T) {
	renamed := map[string]string{
		"file-flush-interval": "file-flush-interval-msec", "file-flush-min-size": "file-flush-min-size-kb", "drain-time": "drain-time-s",
		"parent-shutdown-time": "parent-shutdown-time-s", "disabled-extensions": "disable-extensions",
	}
	fields := new(adminv3.CommandLineOptions).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		name := strings.ReplaceAll(string(fields.Get(i).Name()), "_", "-")
		if _, err := parseFlags([]string{"--" + cmp.Or(renamed[name], name)}, io.Discard); err != nil && !strings.Contains(err.Error(), "needs an argument") {
			t.Error(err)
		}
	}
	want(t, 0, "disabled", "--hot-restart-version")
	path := filepath.Join(t.TempDir(), "id")
	want(t, 0, "--socket-path", "--mode", "init_only", "--config-yaml", "{}", "--base-id", "7", "--base-id-path", path, "--socket-path", "@a")
	if id, err := os.ReadFile(path); string(id) != "7" {
		t.Errorf("the base id is %q: %v", id, err)
	}
}

func TestFlagAndValueInOneArgument(t *testing.T) {
	f, err := parseFlags([]string{"--config-yaml node: {id: a=b}", "--cpuset-threads", "--service-node", "-l x", "-l warn", "--service-zone=a b"}, io.Discard)
	if err != nil || f.configYAML != "node: {id: a=b}" || f.node != "-l x" || f.options.LogLevel.Level() != slog.LevelWarn || f.zone != "a b" {
		t.Errorf("got %+v, %v", f, err)
	}
}

func TestFiltersAreSkippedByTheEnvironment(t *testing.T) {
	args := []string{"--mode", "validate", "--skip-filter", "c", "--config-yaml", `static_resources: {listeners: [{
		address: {socket_address: {address: 127.0.0.1, port_value: 0}}, filter_chains: [{filters: [{name: a}, {name: b}, {name: c},
		{name: t, typed_config: {"@type": x/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: t, cluster: web}}]}]}],
		clusters: [{name: web}]}`}
	want(t, 1, "unsupported", args...)
	t.Setenv(skipFiltersVariable, "a, b")
	want(t, 0, "configuration OK", args...)
}

func TestVersionHasTheFivePartsThatKumaReads(t *testing.T) {
	_, output := hearth("--version")
	_, version, _ := strings.Cut(strings.TrimSpace(output), "version: ")
	if parts := strings.Split(version, "/"); len(parts) != 5 || !strings.HasPrefix(parts[1], "1.") {
		t.Errorf("got %q", output)
	}
}

func TestBadInvocations(t *testing.T) {
	bad := file(t, "static_resources:\n  clusters:\n  - {name: a, connect_timeout: -1s}\n")
	want(t, 1, bad+`:3: static_resources.clusters[0].connect_timeout (in "a")`, "-c", bad)
	want(t, 1, "absent.yaml", "-c", filepath.Join(t.TempDir(), "absent.yaml"))
	want(t, 1, "--config-yaml:1", "--config-yaml", "nod: {}")
	want(t, 1, "give a bootstrap")
	want(t, 1, "no-such-flag", "--no-such-flag")
	want(t, 1, "unexpected argument", "envoy.yaml")
	want(t, 1, "loud", "-l", "loud")
	want(t, 1, "not serve, validate or init_only", "--mode", "run")
	want(t, 1, "negative", "--start-timeout", "-1s")
	want(t, 1, "usage", "status")
	want(t, 1, "see hearth status --help", "status", "--no-such-flag")
	want(t, 0, "--timeout", "status", "--help")
	want(t, 1, "no answer", "status", "--admin", filepath.Join(t.TempDir(), "absent"))
	want(t, 0, "--skip-filter", "--help")
}

func TestValidateGoesOnPastUnknownFields(t *testing.T) {
	path := file(t, "nod: {}\nheader_prefix: x-other\nperf_tracing_file_path: /trace\n")
	args := []string{"--mode", "validate", "-c", path, "--config-yaml", "admn: {}"}
	for _, text := range []string{":1: nod: unknown field", "--config-yaml:1: admn: unknown field", ":2: header_prefix: unsupported", "no effect: " + path + ":3: perf_tracing_file_path"} {
		want(t, 1, text, args...)
	}
	if _, output := hearth(args...); strings.Count(output, "unknown field") != 2 {
		t.Errorf("want each unknown field once:\n%s", output)
	}
	if code, output := hearth("--mode", "validate", "--config-yaml", "nod: {}"); code != 1 || strings.Contains(output, "OK") {
		t.Errorf("an unknown field alone gives %d and %q", code, output)
	}
	want(t, 0, "no effect: --config-yaml:1: nod", "--mode", "validate", "--config-yaml", "nod: {}", "--allow-unknown-static-fields")
	want(t, 1, "want a duration", "--mode", "validate", "--config-yaml", "{nod: {}, stats_flush_interval: soon}")
}

// launch runs the proxy, and returns its admin address, a way to signal it, and its exit status.
func launch(t *testing.T, config string) (admin string, signals chan os.Signal, exited chan int) {
	dir := t.TempDir()
	signals, exited = make(chan os.Signal, 1), make(chan int, 1)
	args := []string{
		"-c", file(t, config), "--config-yaml", "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}",
		"--admin-address-path", dir + "/admin", "--log-path", dir + "/log",
	}
	go func() { exited <- run(args, os.Stdout, os.Stderr, func() <-chan os.Signal { return signals }) }()
	eventually(t, func() bool {
		text, _ := os.ReadFile(dir + "/admin")
		admin = string(text)
		return admin != ""
	})
	return admin, signals, exited
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("the condition never held")
		}
	}
}

func TestStatusOfAStuckServerThenSIGTERM(t *testing.T) {
	admin, signals, exited := launch(t, `
node: {id: test, cluster: test}
static_resources: {clusters: [{name: xds}]}
dynamic_resources:
  ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
`)
	eventually(t, func() bool {
		code, output := hearth("status", "--admin", admin)
		return code == 1 && strings.Contains(output, "CDS waits for the first response") && strings.Contains(output, "no healthy upstream")
	})
	signals <- syscall.SIGTERM
	if code := <-exited; code != 0 {
		t.Errorf("exit status %d", code)
	}
}

func TestStatusOfAReadyServerThenQuit(t *testing.T) {
	admin, _, exited := launch(t, "{}")
	eventually(t, func() bool {
		code, output := hearth("status", "--admin", "http://"+admin)
		return code == 0 && strings.HasPrefix(output, "Ready (LIVE)")
	})
	response, err := http.Post("http://"+admin+"/quitquitquit", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if code := <-exited; code != 0 || response.StatusCode != http.StatusOK {
		t.Errorf("got %s and exit status %d", response.Status, code)
	}
}
