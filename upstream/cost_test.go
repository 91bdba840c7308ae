package upstream

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/upstream/assignment"
)

// fleet returns n hosts, numbered from first.
func fleet(first, n int) *assignment.Assignment {
	all := assignment.Empty("x")
	all.Groups = []assignment.Group{{Endpoints: make([]assignment.Endpoint, n)}}
	for i := range n {
		ip := netip.AddrFrom4([4]byte{10, 0, byte((first + i) >> 8), byte(first + i)})
		all.Groups[0].Endpoints[i] = assignment.Endpoint{Address: assignment.IPAddress(netip.AddrPortFrom(ip, 80)), Weight: 1}
	}
	return all
}

func (r rig) serveFleet(name string, n int, fields ...string) *Cluster {
	v := r.serve(name, append(fields, eds)...)
	r.loop.Do(func() { _ = v.Assign(fleet(0, n)) })
	return r.Cluster(name)
}

var policies = []string{"ROUND_ROBIN", "LEAST_REQUEST", "RANDOM", "RING_HASH", "MAGLEV"}

func TestPickAllocatesNothing(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("aggregate", aggregateOf("ROUND_ROBIN"))
	r.serve("original", originalDstCluster)
	clusters := []*Cluster{r.serveFleet("outliers", 3, ejecting), r.Cluster("original")}
	for _, policy := range policies {
		clusters = append(clusters, r.serveFleet(policy, 10, "lb_policy: "+policy))
	}
	hint := Hint{Hash: 1, HasHash: true, OriginalDst: netip.MustParseAddrPort("10.0.0.1:80")}
	var tried *Host
	retry := hint
	retry.Avoid = &Avoid{Host: func(h *Host) bool { return h == tried }, Repicks: 3, Priorities: []uint32{0}}
	for _, c := range append(clusters, r.Cluster("aggregate")) {
		allocations := testing.AllocsPerRun(1000, func() {
			p, _ := c.Pick(hint)
			p.Done(Result{Status: http.StatusOK})
			tried = p.Host()
			again, _ := c.Pick(retry)
			again.Done(Result{Status: http.StatusOK})
		})
		wantEqual(t, "allocations in "+c.Name(), allocations, 0)
	}
}

func TestIdleClustersAreSmall(t *testing.T) {
	const clusters, limit = 1000, 3000
	sds := func(name string) string { return "{name: " + name + ", sds_config: {ads: {}}}" }
	r, ten := newRig(t, ManagerOptions{}), fleet(0, 10)
	var wires [][]byte
	for i := range clusters {
		wires = append(wires, encode(t, fmt.Sprintf(`name: "%[1]s", alt_stat_name: "%[1]s;", type: EDS, lb_policy: LEAST_REQUEST,
			eds_cluster_config: {eds_config: {ads: {}}, service_name: "%[1]s"}, outlier_detection: {},
			circuit_breakers: {thresholds: [{max_requests: 4294967295, track_remaining: true}]},
			transport_socket_matches: [{name: tlsMode-istio, match: {tlsMode: istio}, transport_socket: {name: tls, typed_config: {
				"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, sni: "outbound_.80_._.svc%[2]d.shop.svc.cluster.local",
				common_tls_context: {alpn_protocols: [istio], tls_certificate_sds_secret_configs: [%[3]s], combined_validation_context: {
					default_validation_context: {match_subject_alt_names: [{exact: "spiffe://cluster.local/ns/shop/sa/svc%[2]d"}]},
					validation_context_sds_secret_config: %[4]s}}}}},
				{name: tlsMode-disabled, match: {}, transport_socket: {name: envoy.transport_sockets.raw_buffer, typed_config: {
				"@type": type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer}}}]`,
			fmt.Sprintf("outbound|80||svc%d.shop.svc.cluster.local", i), i, sds("default"), sds("ROOTCA")), new(clusterv3.Cluster)))
	}
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	r.buildWire(wires[0]) // fills protobuf's own caches
	before, goroutines := heap(), runtime.NumGoroutine()
	for _, wire := range wires {
		v, report := r.buildWire(wire)
		must(t, report.Err())
		r.loop.Do(func() {
			_ = v.Assign(ten)
			v.Activate()
		})
	}
	r.loop.Do(func() { r.Stats() })
	each := (heap() - before) / clusters
	if t.Logf("%d bytes for each cluster", each); each > limit || runtime.NumGoroutine() > goroutines {
		t.Errorf("%d bytes for each cluster, want at most %d; %d new goroutines", each, limit, runtime.NumGoroutine()-goroutines)
	}
	runtime.KeepAlive(wires)
}

func BenchmarkPick(b *testing.B) {
	for _, policy := range policies {
		b.Run(policy, func(b *testing.B) {
			web := newRig(b, ManagerOptions{}).serveFleet("web", 100, "lb_policy: "+policy)
			req := httptest.NewRequest(http.MethodGet, "/", nil)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					p, _ := web.PickFor(req, Hint{})
					p.Done(Result{})
				}
			})
		})
	}
}

func BenchmarkOneHostChangedAmong10000(b *testing.B) {
	r := newRig(b, ManagerOptions{})
	web, turns := r.serveFleet("web", 10_000), []*assignment.Assignment{fleet(1, 10_000), fleet(0, 10_000)}
	for i := 0; b.Loop(); i++ {
		r.loop.Do(func() { _ = web.serving.Load().Assign(turns[i%2]) })
		p, _ := web.Pick(Hint{})
		p.Done(Result{})
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer s.Close()
	r := newRig(b, ManagerOptions{})
	r.serve("web", static(at(s.Listener.Addr().String())))
	req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, s.URL, nil)
	must(b, err)
	for name, transport := range map[string]http.RoundTripper{"Transport": s.Client().Transport, "Cluster": r.Cluster("web")} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				resp, err := transport.RoundTrip(req)
				must(b, err)
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		})
	}
}
