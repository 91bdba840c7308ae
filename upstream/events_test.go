package upstream

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clusterdatav3 "github.com/envoyproxy/go-control-plane/envoy/data/cluster/v3"
	coredatav3 "github.com/envoyproxy/go-control-plane/envoy/data/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/stats"
)

// withEventLog runs a test whose outlier events go to path.
func withEventLog(t *testing.T, test func(t *testing.T, r rig, n *network, path string)) {
	path := filepath.Join(t.TempDir(), "events")
	bubble.Test(t, func(t *testing.T) {
		n, logs := new(network), logfile.NewSet(slog.New(slog.DiscardHandler), new(stats.Registry))
		t.Cleanup(logs.Close)
		test(t, newRig(t, ManagerOptions{Dial: n.dial, EventLogs: logs, OutlierLog: path}), n, path)
	})
}

func wantLines(t *testing.T, path string, want ...string) {
	t.Helper()
	pass(100 * time.Millisecond)
	text, err := os.ReadFile(path)
	must(t, err)
	wantEqual(t, "lines", strings.Fields(string(text)), want)
	for line := range strings.Lines(string(text)) {
		var event proto.Message = new(clusterdatav3.OutlierDetectionEvent)
		if strings.Contains(line, "health_checker_type") {
			event = new(coredatav3.HealthCheckEvent)
		}
		must(t, protojson.Unmarshal([]byte(line), event))
	}
}

func TestEventsOfHealthChecks(t *testing.T) {
	line := func(event string, second int) string {
		return fmt.Sprintf(`{"health_checker_type":"TCP","host":{"socket_address":{"protocol":"TCP","address":%q,"port_value":80,`+
			`"resolver_name":"","ipv4_compat":false,"network_namespace_filepath":""}},"cluster_name":"web",%s,"timestamp":"2000-01-01T00:00:0%dZ",`+
			`"locality":{"region":"","zone":"","sub_zone":""}}`, a, event, second)
	}
	const added, ejected = `"add_healthy_event":{"first_check":true}`, `"eject_unhealthy_event":{"failure_type":"NETWORK","http_status_code":0}`
	const passed, failed = `"successful_health_check_event":{}`, `"health_check_failure_event":{"failure_type":"NETWORK","first_check":false,"http_status_code":0}`
	for fields, want := range map[string][]string{
		"event_log_path: %q": {line(added, 0), line(ejected, 2)},
		`always_log_health_check_failures: true, always_log_health_check_success: true, event_logger: [{name: file, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.health_check.event_sinks.file.v3.HealthCheckEventFileSink, event_log_path: %q}}]`: {
			line(added, 0), line(passed, 1), line(ejected, 2), line(failed, 2), line(failed, 3),
		},
	} {
		withEventLog(t, func(t *testing.T, r rig, n *network, path string) {
			r.serve("web", static(at(a)), strings.Replace(checked, "tcp_health_check", fmt.Sprintf(fields, path)+", tcp_health_check", 1))
			pass(1500 * time.Millisecond)
			n.set(a, refusing)
			pass(2 * time.Second)
			wantLines(t, path, want...)
		})
	}
}

func TestEventsOfOutliersFollowARotation(t *testing.T) {
	withEventLog(t, func(t *testing.T, r rig, _ *network, path string) {
		r.serve("web", static(at(a)), "outlier_detection: {consecutive_5xx: 1, consecutive_gateway_failure: 1, max_ejection_percent: 100}")
		p, err := r.Cluster("web").Pick(Hint{})
		must(t, err)
		p.Done(Result{Status: 503})
		const host = `"cluster_name":"web","upstream_url":"` + a + `:80",`
		wantLines(t, path,
			`{"type":"CONSECUTIVE_GATEWAY_FAILURE","timestamp":"2000-01-01T00:00:00Z",`+host+`"action":"EJECT","num_ejections":0,"enforced":false,"eject_consecutive_event":{}}`,
			`{"type":"CONSECUTIVE_5XX","timestamp":"2000-01-01T00:00:00Z",`+host+`"action":"EJECT","num_ejections":1,"enforced":true,"eject_consecutive_event":{}}`)

		must(t, os.Rename(path, path+".1"))
		must(t, r.options.EventLogs.Reopen())
		pass(30 * time.Second)
		wantLines(t, path,
			`{"type":"CONSECUTIVE_5XX","timestamp":"2000-01-01T00:00:30Z","secs_since_last_action":"30",`+host+`"action":"UNEJECT","num_ejections":1,"enforced":false}`)
	})
}

func TestEventLogThatCannotBeOpenedHoldsUpNoCheck(t *testing.T) {
	withEventLog(t, func(t *testing.T, r rig, n *network, dir string) {
		path := filepath.Join(dir, "later")
		r.serve("web", static(at(a)), noPanic, strings.Replace(checked, "tcp_health_check", fmt.Sprintf("event_log_path: %q, tcp_health_check", path), 1))
		pass(500 * time.Millisecond)
		r.wantPicks("web", a)

		must(t, os.Mkdir(dir, 0o700))
		n.set(a, refusing)
		pass(2 * time.Second)
		text, err := os.ReadFile(path)
		must(t, err)
		wantEqual(t, "only the later event is there", strings.Count(string(text), "\n") == 1 && strings.Contains(string(text), "eject_unhealthy_event"), true)
	})
}

func TestEventOfACheckHasTheStatusAndMetadata(t *testing.T) {
	path, logs := filepath.Join(t.TempDir(), "events"), logfile.NewSet(slog.New(slog.DiscardHandler), new(stats.Registry))
	t.Cleanup(logs.Close)
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	t.Cleanup(host.Close)
	r := newRig(t, ManagerOptions{EventLogs: logs, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", host.Listener.Addr().String())
	}})
	r.serve("web", static(at(a, "metadata: {filter_metadata: {shop: {rack: r1}}}")), fmt.Sprintf(
		"health_checks: [{timeout: 5s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1, event_log_path: %q, http_health_check: {path: /}}]", path))
	var text []byte
	for deadline := time.Now().Add(5 * time.Second); len(text) == 0 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		text, _ = os.ReadFile(path) // it is made for its first event
	}
	for _, want := range []string{`"http_status_code":418`, `"shop":{"rack":"r1"}`} {
		wantEqual(t, want+" in "+string(text), strings.Contains(string(text), want), true)
	}
}
