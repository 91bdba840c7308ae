package fault_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/fault"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	kind   = "filters.http.fault.v3.HTTPFault"
	always = "percentage: {numerator: 100}"
)

func setup(fields string) proxytest.Setup {
	return proxytest.Setup{Definitions: []filter.Definition{fault.Definition()}, Filters: proxytest.Filter("fault", kind, fields)}
}

func TestAbortsFollowTheRouteAndItsConditions(t *testing.T) {
	s, abort := setup("abort: {http_status: 418, "+always+"}"), "abort: {http_status: 429, "+always+"}"
	on := func(prefix, fields string) string {
		return proxytest.Route(prefix, proxytest.PerRoute("fault", kind, fields))
	}
	s.Routes = proxytest.List(on("/none", ""), on("/never", "abort: {http_status: 429}"), on("/header", abort+", headers: [{name: x-a}]"),
		on("/cluster", abort+", upstream_cluster: other"), on("/node", abort+", downstream_nodes: [a]"),
		on("/grpc", "abort: {grpc_status: 8, response_body: full, "+always+"}"), proxytest.Route("/", ""))
	p := s.Start(t)
	for _, path := range []string{"/none", "/never", "/header", "/cluster", "/node"} {
		proxytest.Same(t, path, "200 web", p.Get(path).String())
	}
	proxytest.Same(t, "the filter's own", "418 fault filter abort", p.Get("/").String())
	proxytest.Same(t, "with the header", "429 fault filter abort", p.Get("/header", "X-A: 1").String())
	proxytest.Same(t, "gRPC", "8|full", p.Get("/grpc", "Content-Type: application/grpc").Headers("Grpc-Status", "Grpc-Message"))
	p.Counts("http.test.fault.aborts_injected", 3)
	p.Counts("http.test.fault.active_faults", 0)
}

func TestHeadersAskForFaults(t *testing.T) {
	s := setup(fmt.Sprintf("abort: {header_abort: {}, %s}, delay: {header_delay: {}, %[1]s}, response_rate_limit: {header_limit: {}, %[1]s}", always))
	s.Web = func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 200)) }
	p := s.Start(t)
	const abort = "X-Envoy-Fault-Abort-Request"
	for header, want := range map[string]int{abort + ": 503": 503, abort + ": 99": 200, abort + ": x": 200, "X-Envoy-Fault-Delay-Request: 1": 200} {
		proxytest.Same(t, header, want, p.Get("/", header).StatusCode)
	}
	proxytest.Same(t, "with no chance", 200, p.Get("/", abort+": 503", abort+"-Percentage: 0").StatusCode)
	proxytest.Same(t, "a slowed body", 200, len(p.Get("/", "X-Envoy-Fault-Throughput-Response: 1").Text))
	for _, name := range []string{"aborts_injected", "delays_injected", "response_rl_injected"} {
		p.Counts("http.test.fault."+name, 1)
	}
}

func TestDelayEndsWithItsClientAndFaultsAreCapped(t *testing.T) {
	p := setup("max_active_faults: 1, delay: {fixed_delay: 3600s, " + always + "}").Start(t)
	ctx, leave := context.WithCancel(t.Context())
	go func() {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.Addr, nil)
		if resp, err := p.Client.Do(req); err == nil {
			resp.Body.Close()
		}
	}()
	p.Counts("http.test.fault.active_faults", 1)
	proxytest.Same(t, "past the cap", "200 web", p.Get("/").String())
	p.Counts("http.test.fault.faults_overflow", 1)
	leave()
	p.Counts("http.test.fault.active_faults", 0)
}

func TestRuntimeOverridesAndCallersAreBounded(t *testing.T) {
	s := setup("abort: {http_status: 503}")
	s.Extra = `layered_runtime: {layers: [{name: s, static_layer: {fault.http.abort.abort_percent: 100, fault.http.abort.http_status: 418,
		fault.http.spared.abort.abort_percent: 0}}]}`
	s.Manager = "use_remote_address: true, internal_address_config: {cidr_ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]}"
	p := s.Start(t)
	const caller = "X-Envoy-Downstream-Service-Cluster: "
	proxytest.Same(t, "a caller with a key of its own", 200, p.Get("/", caller+"spared").StatusCode)
	for i := range 103 {
		proxytest.Same(t, "any other", 418, p.Get("/", fmt.Sprint(caller, "c", i)).StatusCode)
	}
	p.Counts("http.test.fault.c99.aborts_injected", 1)
	p.Counts("http.test.fault.other.aborts_injected", 3)
}
