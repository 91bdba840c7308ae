package limits

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
)

const (
	memoryCap = 1 << 30
	// quick is in processor time, which a busy machine stretches far less than it does the clock's.
	quick = 10 * time.Second
)

// capped is a process whose writable memory the kernel limits. That includes the stacks of its threads, so they are small.
type capped struct {
	*exec.Cmd
	t       *testing.T
	logPath string
	exited  chan struct{}
}

func startCapped(t *testing.T, limit int, args ...string) *capped {
	c := &capped{t: t, logPath: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	c.Cmd = exec.CommandContext(t.Context(), "sh", append([]string{"-c", fmt.Sprintf(`ulimit -s 512 && ulimit -d %d && exec "$@"`, limit>>10), "sh"}, args...)...)
	log := must(os.Create(c.logPath))
	defer log.Close()
	c.Stdout, c.Stderr = log, log
	must(0, c.Start())
	go func() {
		defer close(c.exited)
		_ = c.Wait() // the status is read from ProcessState
	}()
	t.Cleanup(func() { <-c.exited })
	return c
}

func (c *capped) log() string { return string(must(os.ReadFile(c.logPath))) }

// finish waits for the process to end, and checks its status and processor time.
func (c *capped) finish(status int) {
	c.t.Helper()
	<-c.exited
	spent := c.ProcessState.UserTime() + c.ProcessState.SystemTime()
	c.t.Logf("%v of processor time", spent.Round(10*time.Millisecond))
	if c.ProcessState.ExitCode() != status || spent > quick {
		c.t.Errorf("want status %d within %v, got %v: %.1000s", status, quick, c.ProcessState, c.log())
	}
}

func mentions(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("no %q in: %.1000s", want, text)
	}
}

func TestCapped(t *testing.T) {
	if os.Getenv("HEARTH_LIMITS") == "" {
		t.Skip("set HEARTH_LIMITS=1 to build the binary and take it past its limits")
	}
	binary := filepath.Join(t.TempDir(), "hearth")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/hearth").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Run("files", func(t *testing.T) { testFiles(t, binary) })
	t.Run("xds", func(t *testing.T) { testResponses(t, binary) })
}

func testFiles(t *testing.T, binary string) {
	validate := func(t *testing.T, limit int, document string) *capped {
		path := filepath.Join(t.TempDir(), "bootstrap")
		must(0, os.WriteFile(path, []byte(document), 0o600))
		return startCapped(t, limit, binary, "--mode", "validate", "-c", path)
	}
	metadata := func(value string) string { return "node: {metadata: {a: " + value + "}}" }
	clusters := func(n int) string {
		return "static_resources:\n  clusters:\n" + numbered(n, `  - {name: c%[1]d, load_assignment: {cluster_name: c%[1]d, endpoints: [{lb_endpoints: [
      {endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9}}}}]}]}}`+"\n")
	}
	laughs := "node:\n  metadata:\n    a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		laughs += fmt.Sprintf("    a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	const values, depth, decoded = "2000000 keys and values", "200 levels", "256 MiB once decoded"
	for name, c := range map[string]struct{ document, want string }{
		"size":                  {strings.Repeat("#", 32<<20+1), "the limit is 32 MiB"},
		"YAML values":           {metadata("[" + strings.Repeat("1,", 15_000_000) + "]"), values},
		"JSON values":           {`{"node": {"metadata": {"a": [` + strings.Repeat("1,", 15_000_000) + "1]}}}", values},
		"YAML nesting":          {metadata(strings.Repeat("[", 5000) + strings.Repeat("]", 5000)), depth},
		"YAML nesting, endless": {metadata(strings.Repeat("[", 500_000)), depth},
		"JSON nesting":          {strings.Repeat(`{"a":`, 500_000) + "1" + strings.Repeat("}", 500_000), depth},
		"aliases of lists":      {laughs, values},
		"aliases of text":       {metadata("[&a " + strings.Repeat("x", 1<<20) + strings.Repeat(", *a", 10_000) + "]"), "aliases expanded, the document is too large"},
		"empty messages":        {`{"static_resources": {"clusters": [` + strings.Repeat("{},", 1_900_000) + "{}]}}", decoded},
		"directives":            {numbered(100_000, "%%TAG !t%d! x\n") + "---\n{}", "100 %TAG directives"},
	} {
		t.Run(name, func(t *testing.T) {
			process := validate(t, memoryCap, c.document)
			process.finish(1)
			mentions(t, process.log(), c.want)
		})
	}
	t.Run("endless file", func(t *testing.T) {
		process := startCapped(t, memoryCap, binary, "--mode", "validate", "-c", "/dev/zero")
		process.finish(1)
		mentions(t, process.log(), "the limit is 32 MiB")
	})
	t.Run("binary file of empty resources", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cds.pb")
		must(0, os.WriteFile(path, bytes.Repeat(field(2), 15_000_000), 0o600))
		process := startCapped(t, memoryCap, binary, "--config-yaml",
			fmt.Sprintf("{node: {id: test, cluster: test}, dynamic_resources: {cds_config: {path_config_source: {path: %q}}}}", path))
		(&plane{t: t}).await("the log to say "+decoded, func() bool { return strings.Contains(process.log(), decoded) })
		must(0, process.Process.Signal(syscall.SIGTERM))
		process.finish(0)
	})
	t.Run("within the limits, 30,000 clusters", func(t *testing.T) { validate(t, memoryCap, clusters(30_000)).finish(0) })
	t.Run("within the limits, most values", func(t *testing.T) {
		validate(t, memoryCap, metadata("["+strings.Repeat("1,", 950_000)+"]")).finish(0)
	})
	t.Run("a smaller cap is enforced", func(t *testing.T) {
		process := validate(t, memoryCap/6, clusters(30_000))
		process.finish(2)
		mentions(t, process.log(), "memory")
	})
}

// proxyRig is the capped binary, serving a cluster and a listener.
type proxyRig struct {
	*plane
	process *capped
}

func startProxy(t *testing.T, binary string) *proxyRig {
	p := newPlane(t)
	r := &proxyRig{p, startCapped(t, memoryCap, binary, "--config-yaml", p.bootstrap())}
	watched := make(chan struct{})
	go func() { // ends any wait for an answer
		defer close(watched)
		if <-r.process.exited; r.process.ProcessState.ExitCode() > 0 {
			t.Errorf("the proxy died: %.1000s", r.process.log())
		}
	}()
	t.Cleanup(func() { <-watched })
	p.accept(cds, edsCluster(""))
	p.accept(eds, assignment(0))
	p.accept(lds, httpListener(p.path("web")))
	p.accept(rds, routeTable(serving))
	p.await("the listener", func() bool { return r.get("/") == "serving" })
	return r
}

var serving = route("match: {prefix: /}, direct_response: {status: 200, body: {inline_string: serving}}")

// get returns the body, or the error.
func (r *proxyRig) get(path string) string {
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", r.path("web")) },
	}}
	response, err := client.Get("http://web.test" + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

// finish checks that the route serves.
func (r *proxyRig) finish() {
	r.t.Helper()
	mentions(r.t, r.get("/"), "serving")
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.process.Process.Pid))))) {
		if strings.HasPrefix(line, "VmHWM:") {
			r.t.Log("peak resident memory:", strings.Fields(line)[1:])
		}
	}
	must(0, r.process.Process.Signal(syscall.SIGTERM))
	r.process.finish(0)
}

func testResponses(t *testing.T, binary string) {
	regex := func(expression string) []byte {
		return route("match: {safe_regex: {regex: %q}}, route: {cluster: api}", expression)
	}
	hosts := encode(new(endpointv3.ClusterLoadAssignment), "cluster_name: hosts")
	for name, c := range map[string]struct {
		typeURL  string
		resource func() []byte
		want     string // in the NACK; empty for an ACK
	}{
		"regex length":  {rds, func() []byte { return routeTable(regex(strings.Repeat("a", 10<<20))) }, "limit"},
		"regex program": {rds, func() []byte { return routeTable(regex(strings.Repeat("a{1000}", 1000))) }, "limit"},
		"many regexes":  {rds, func() []byte { return routeTable(bytes.Repeat(regex(strings.Repeat("a{1000}", 30)), 5000)) }, "limit"},
		"routes":        {rds, func() []byte { return routeTable(bytes.Repeat(serving, 1_000_000)) }, "256 MiB once decoded"},
		"empty routes":  {rds, func() []byte { return routeTable(bytes.Repeat(field(3), 20_000_000)) }, "256 MiB once decoded"},
		"many faults":   {rds, func() []byte { return routeTable(bytes.Repeat(field(3), 800_000)) }, "routes[0].match"},
		"filter chains": {lds, func() []byte { return append(field(1, []byte("web")), bytes.Repeat(field(3), 20_000_000)...) }, "256 MiB once decoded"},
		"endpoints":     {eds, func() []byte { return assignment(1_000_001) }, "exceed the limit of 1000000"},
		"localities":    {eds, func() []byte { return append(hosts, bytes.Repeat(field(2), 20_000_000)...) }, "exceed the limit of 100000"},
		"ring": {cds, func() []byte {
			return edsCluster("lb_policy: RING_HASH, ring_hash_lb_config: {minimum_ring_size: 8388609}")
		}, "8388608"},
		"Maglev table": {cds, func() []byte { return edsCluster("lb_policy: MAGLEV, maglev_lb_config: {table_size: 5000077}") }, "5000011"},

		"within the limits, 100,000 routes":  {rds, func() []byte { return routeTable(bytes.Repeat(serving, 100_000)) }, ""},
		"within the limits, a million hosts": {eds, func() []byte { return assignment(1_000_000) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := startProxy(t, binary)
			if c.want == "" {
				r.accept(c.typeURL, c.resource())
			} else {
				mentions(t, r.push(c.typeURL, c.resource()), c.want)
			}
			if c.typeURL == rds && (c.want == "limit" || strings.HasSuffix(c.want, "once decoded")) { // a lack closes
				if answer := r.get("/"); answer == "serving" {
					t.Error("the old table serves on")
				}
				r.accept(rds, routeTable(serving))
			}
			r.finish()
		})
	}

	// These two cannot be answered, so they end the stream.
	for name, c := range map[string]struct {
		resources func() [][]byte
		want      string
	}{
		"response size": {func() [][]byte { return [][]byte{make([]byte, 256<<20)} }, "268435456"},
		"resources":     {func() [][]byte { return make([][]byte, 2_000_001) }, "more than 2,000,000 resources"},
	} {
		t.Run(name, func(t *testing.T) {
			r := startProxy(t, binary)
			r.send(cds, c.resources()...)
			r.await("the log to say "+c.want, func() bool { return strings.Contains(r.process.log(), c.want) })
			r.finish()
		})
	}

	// Uncapped, these tables would take 16 GB and 2 GB. The hosts are sockets that do not exist.
	for _, policy := range []string{"RING_HASH, ring_hash_lb_config: {minimum_ring_size: 8388608}", "MAGLEV, maglev_lb_config: {table_size: 5000011}"} {
		t.Run("100 subsets under "+strings.Split(policy, ",")[0], func(t *testing.T) {
			r := startProxy(t, binary)
			const label = "{filter_metadata: {envoy.lb: {n: v%[1]d}}}"
			r.accept(cds, encode(new(clusterv3.Cluster), `name: api, lb_policy: %s, lb_subset_config: {subset_selectors: [{keys: [n]}]},
				load_assignment: {cluster_name: api, endpoints: [{lb_endpoints: [%s]}]}`,
				policy, numbered(100, `{endpoint: {address: {pipe: {path: "`+r.path("absent")+`%[1]d"}}}, metadata: `+label+"},")))
			var routes []byte
			for i := range 100 {
				routes = append(routes, route("match: {path: /%[1]d}, route: {cluster: api, metadata_match: "+label+"}", i)...)
			}
			r.accept(rds, routeTable(routes, serving))
			for i := range 100 {
				mentions(t, r.get(fmt.Sprint("/", i)), "connect error")
			}
			r.finish()
		})
	}
}
