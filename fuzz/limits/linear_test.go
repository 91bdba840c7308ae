package limits

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// checkLinear runs work at a usual size and at ten times that. It counts allocations, which a busy machine does not
// change. Maps and slices grow in steps, so a ratio may pass 10; quadratic growth would give 100.
func checkLinear(t *testing.T, usual int, prepare func(t *testing.T, n int) (work func())) {
	if testing.Short() {
		t.Skip("it loads large configurations; run make test-long")
	}
	const mostRatio = 15
	var count, bytes [2]float64
	for i, n := range []int{usual, 10 * usual} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			work := prepare(t, n)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			work()
			runtime.ReadMemStats(&after)
			count[i], bytes[i] = float64(after.Mallocs-before.Mallocs), float64(after.TotalAlloc-before.TotalAlloc)
		})
	}
	t.Logf("ten times the size takes %.1f times the allocations and %.1f times the bytes", count[1]/count[0], bytes[1]/bytes[0])
	if count[1] > mostRatio*count[0] || bytes[1] > mostRatio*bytes[0] {
		t.Errorf("that is more than %d times", mostRatio)
	}
}

func TestLinearBootstrap(t *testing.T) {
	const endpoints = `"load_assignment": {"cluster_name": "c", "endpoints": [{"lb_endpoints": [
		{"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": 9}}}}]}]}`
	yaml := func(first, each string) func(int) string {
		return func(n int) string { return "static_resources:\n  clusters:\n" + first + numbered(n, each) }
	}
	for name, document := range map[string]func(n int) string{
		"YAML":    yaml("", "  - {name: c%d, "+endpoints+"}\n"),
		"aliases": yaml("  - &first {name: first, "+endpoints+"}\n", "  - {<<: *first, name: c%d}\n"),
		"ignored": yaml("", "  - {name: c%d, track_timeout_budgets: true}\n"),
		"JSON": func(n int) string {
			return `{"static_resources": {"clusters": [` + numbered(n, `{"name": "c%d", `+endpoints+"},") + `{"name": "last"}]}}`
		},
	} {
		t.Run(name, func(t *testing.T) {
			checkLinear(t, 300, func(t *testing.T, n int) func() {
				data := []byte(document(n))
				return func() {
					var boot server.Bootstrap
					must(0, boot.Merge("test", data))
					must(server.Validate(&boot, server.Options{}))
				}
			})
		})
	}
}

// serve starts a server in this process, and gives it one cluster with one host.
func serve(t *testing.T, clusterFields string) (*plane, *server.Server) {
	p := newPlane(t)
	var boot server.Bootstrap
	must(0, boot.Merge("test", []byte(p.bootstrap())))
	srv := must(server.New(&boot, server.Options{Filters: proxy.Filters(proxy.Options{}), Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(srv.Close)
	now, cancel := context.WithCancel(t.Context())
	cancel()
	_ = srv.Start(now) // it goes on in the background
	p.accept(cds, edsCluster(clusterFields))
	p.accept(eds, assignment(1))
	p.accept(lds)
	must(0, srv.Start(t.Context()))
	return p, srv
}

func TestLinearEndpoints(t *testing.T) {
	for _, policy := range []string{"ROUND_ROBIN", "LEAST_REQUEST", "RING_HASH", "MAGLEV"} {
		t.Run(policy, func(t *testing.T) {
			checkLinear(t, 5000, func(t *testing.T, n int) func() {
				p, srv := serve(t, "lb_policy: "+policy)
				wire := assignment(n)
				return func() {
					p.accept(eds, wire)
					must(srv.Cluster("api").Pick(upstream.Hint{})).Done(upstream.Result{})
				}
			})
		})
	}
}

func TestLinearClusters(t *testing.T) {
	checkLinear(t, 1000, func(t *testing.T, n int) func() {
		p, srv := serve(t, "")
		clusters, shared := [][]byte{edsCluster("")}, edsCluster("")
		for i := range n {
			clusters = append(clusters, append(shared[:len(shared):len(shared)], encode(new(clusterv3.Cluster), "name: c%d", i)...))
		}
		return func() {
			p.accept(cds, clusters...)
			p.await("the last cluster", srv.Cluster(fmt.Sprint("c", n-1)).Exists)
		}
	})
}

func TestLinearFilterChains(t *testing.T) {
	checkLinear(t, 300, func(t *testing.T, n int) func() {
		p, _ := serve(t, "")
		wire := encode(new(listenerv3.Listener), "name: tcp, address: {pipe: {path: %q}}, filter_chains: [%s]", p.path("tcp"),
			numbered(n, `{filter_chain_match: {server_names: [s%[1]d.test]}, filters: [{name: tcp, typed_config: {
				"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: s%[1]d, cluster: api}}]},`))
		return func() { p.accept(lds, wire) }
	})
}

func TestLinearRoutes(t *testing.T) {
	routes := func(match string) func(int) []byte {
		return func(n int) []byte {
			return routeTable(encode(new(routev3.VirtualHost), "routes: [%s]", numbered(n, "{match: {"+match+"}, route: {cluster: api}},")))
		}
	}
	for name, table := range map[string]func(n int) []byte{
		"prefixes": routes("prefix: /p%d"),
		"regexes":  routes(`safe_regex: {regex: "/p%d/[a-z]+"}`),
		"one long regex": func(n int) []byte {
			return routeTable(route(`match: {safe_regex: {regex: %q}}, route: {cluster: api}`, strings.Repeat("/[a-z]+", n/2)))
		},
		"virtual hosts": func(n int) []byte {
			return encode(new(routev3.RouteConfiguration), "name: routes, virtual_hosts: [%s]",
				numbered(n, `{name: h%[1]d, domains: [h%[1]d.test, "*.h%[1]d.test"], routes: [{match: {prefix: /}, route: {cluster: api}}]},`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			checkLinear(t, 500, func(t *testing.T, n int) func() {
				p, _ := serve(t, "")
				p.accept(lds, httpListener(p.path("web")))
				wire := table(n)
				return func() { p.accept(rds, wire) }
			})
		})
	}
}
