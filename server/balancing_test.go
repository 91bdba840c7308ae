package server_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"
	orcaservicev3 "github.com/cncf/xds/go/xds/service/orca/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/upstream"
)

const clientSideWeighted = "client_side_weighted_round_robin.v3.ClientSideWeightedRoundRobin"

func policyList(name, fields string) string {
	return fmt.Sprintf(`{policies: [{typed_extension_config: {name: x, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.load_balancing_policies.%s, %s}}}]}`, name, fields)
}

// balancedBy runs f with a cluster "red" of these ports under a typed policy.
func balancedBy(t *testing.T, name, fields string, ports []int, f func(*testing.T, *rig, *upstream.Cluster)) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", "load_balancing_policy: "+policyList(name, fields)))
		r.add(eds, assignment("red", ports...))
		f(t, r, r.srv.Cluster("red"))
	})
}

func portOf(p upstream.Pick) int {
	return int(netip.MustParseAddrPort(p.Host().Addr().String()).Port())
}

// shares counts picks by port.
func shares(c *upstream.Cluster, picks int) map[int]int {
	counts := map[int]int{}
	for range picks {
		p := must(c.Pick(upstream.Hint{}))
		counts[portOf(p)]++
		p.Done(upstream.Result{})
	}
	return counts
}

func wantShares(t *testing.T, c *upstream.Cluster, want ...int) {
	t.Helper()
	total := 0
	for _, n := range want {
		total += n
	}
	got := shares(c, total)
	for i, n := range want {
		if got[i+1] < n-3 || got[i+1] > n+3 {
			t.Fatalf("picks by port are %v, want about %v", got, want)
		}
	}
}

func TestWeightsFollowReportsInResponses(t *testing.T) {
	balancedBy(t, clientSideWeighted, "", []int{1, 2, 3, 4, 5}, func(t *testing.T, r *rig, red *upstream.Cluster) {
		for i, report := range []string{
			"TEXT cpu_utilization=0.5, rps_fractional=100",
			`JSON {"application_utilization": 0.9, "cpu_utilization": 0.1, "rps_fractional": 100, "eps": 10}`,
			"TEXT cpu_utilization=1e-300, rps_fractional=1e300", // which may not flood it
			"TEXT cpu_utilization=1e300, rps_fractional=1e-9",   // nor starve it
			"nonsense",
		} {
			r.host(i+1, nil, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Endpoint-Load-Metrics", report) })
		}
		for range 5 {
			must(r.fetch(t.Context(), "red"))
		}
		pass(9 * time.Second)
		wantShares(t, red, 100, 100, 100, 100, 100) // the blackout
		pass(2 * time.Second)
		wantShares(t, red, 200, 100, 1500, 15, 150)
		mentions(t, r.log.String(), "load report cannot be read")
		if n := testing.AllocsPerRun(100, func() { must(red.Pick(upstream.Hint{})).Done(upstream.Result{}) }); n != 0 {
			t.Errorf("a pick allocates %v times", n)
		}
		pass(3 * time.Minute)
		wantShares(t, red, 100, 100, 100, 100, 100)
	})
}

type loadReporter struct {
	orcaservicev3.UnimplementedOpenRcaServiceServer
	utilization float64
	open        atomic.Int32
}

func (l *loadReporter) StreamCoreMetrics(req *orcaservicev3.OrcaLoadReportRequest, s orcaservicev3.OpenRcaService_StreamCoreMetricsServer) error {
	l.open.Add(1)
	defer l.open.Add(-1)
	for range 5 { // then the client must come again
		if err := s.Send(&orcav3.OrcaLoadReport{RpsFractional: 10, NamedMetrics: map[string]float64{"busy": l.utilization}}); err != nil {
			return err
		}
		select {
		case <-time.After(req.GetReportInterval().AsDuration()):
		case <-s.Context().Done():
			return nil
		}
	}
	return nil
}

func TestWeightsFollowReportsOutOfBand(t *testing.T) {
	const fields = "enable_oob_load_report: true, oob_reporting_period: 20s, weight_expiration_period: 30s, metric_names_for_computing_utilization: [named_metrics.busy]"
	balancedBy(t, clientSideWeighted, fields, []int{1, 2}, func(t *testing.T, r *rig, red *upstream.Cluster) {
		reporters := []*loadReporter{{utilization: 0.2}, {utilization: 0.6}}
		for i, reporter := range reporters {
			g, listener := grpc.NewServer(), must(r.net.Listen(fmt.Sprint("127.0.0.1:", i+1)))
			orcaservicev3.RegisterOpenRcaServiceServer(g, reporter)
			go func() { _ = g.Serve(listener) }()
			t.Cleanup(g.Stop)
		}
		pass(time.Minute)
		same(t, "streams of an unused cluster", 0, reporters[0].open.Load())
		wantShares(t, red, 100, 100)
		pass(150 * time.Second)
		wantShares(t, red, 300, 100)
		r.add(eds, assignment("red", 1))
		same(t, "streams", [2]int32{1, 0}, [2]int32{reporters[0].open.Load(), reporters[1].open.Load()})
		r.set(cds)
		same(t, "streams of a removed cluster", 0, reporters[0].open.Load())
	})
}

func TestReportsOutOfBandTakeTheirOwnPortAndSocket(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, reporter, g := newRig(t, false), new(loadReporter), grpc.NewServer()
		orcaservicev3.RegisterOpenRcaServiceServer(g, reporter)
		listener := must(r.net.Listen("127.0.0.1:9"))
		go func() { _ = g.Serve(listener) }()
		t.Cleanup(g.Stop)
		r.start(clustersOnly)
		const sockets = `"@type": type.googleapis.com/envoy.extensions.transport_sockets.`
		r.set(cds, listed("red", `transport_socket: {name: tls, typed_config: {`+sockets+`tls.v3.UpstreamTlsContext}},
			transport_socket_matches: [{name: plain, match: {plain: true}, transport_socket: {name: raw, typed_config: {`+sockets+`raw_buffer.v3.RawBuffer}}}],
			load_balancing_policy: `+policyList(clientSideWeighted,
			"enable_oob_load_report: true, oob_reporting_config: {port_value: 9, transport_socket_match_criteria: {plain: true}}"), 1))
		r.wantPort("red", 1)
		pass(time.Second)
		same(t, "streams", 1, reporter.open.Load())
	})
}

// metricServer adds up the metrics in load reports.
type metricServer struct {
	mu     sync.Mutex
	totals map[string][2]float64
}

func (m *metricServer) StreamLoadStats(s lrsv3.LoadReportingService_StreamLoadStatsServer) error {
	err := s.Send(&lrsv3.LoadStatsResponse{Clusters: []string{"red"}, LoadReportingInterval: durationpb.New(time.Second)})
	for err == nil {
		var report *lrsv3.LoadStatsRequest
		report, err = s.Recv()
		m.mu.Lock()
		for _, c := range report.GetClusterStats() {
			for _, place := range c.UpstreamLocalityStats {
				for _, metric := range place.LoadMetricStats {
					was := m.totals[metric.MetricName]
					m.totals[metric.MetricName] = [2]float64{was[0] + float64(metric.NumRequestsFinishedWithMetric), was[1] + metric.TotalMetricValue}
				}
			}
		}
		m.mu.Unlock()
	}
	return err
}

func TestMetricsInTrailersReachLoadReports(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, metrics, g := newRig(t, false), &metricServer{totals: map[string][2]float64{}}, grpc.NewServer()
		lrsv3.RegisterLoadReportingServiceServer(g, metrics)
		listener := must(r.net.Listen("127.0.0.1:18001"))
		go func() { _ = g.Serve(listener) }()
		t.Cleanup(g.Stop)
		for port := 1; port <= 2; port++ {
			r.host(port, nil, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Trailer", "Endpoint-Load-Metrics")
				fmt.Fprint(w, "body")
				w.Header().Set("Endpoint-Load-Metrics", "TEXT cpu_utilization=0.5, eps=7, named_metrics.rows=3, named_metrics.bad=NaN")
			})
		}
		r.startInZone("load_stats_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: loads}}]}", staticCluster("loads", 18001))
		r.set(cds, listed("red", `http2_protocol_options: {}, lrs_report_endpoint_metrics: [cpu_utilization, "named_metrics.*"]`, 1, 2))
		for range 4 {
			pass(2 * time.Second)
			must(r.fetch(t.Context(), "red"))
		}
		pass(2 * time.Second)
		metrics.mu.Lock()
		defer metrics.mu.Unlock()
		same(t, "metrics", map[string][2]float64{"cpu_utilization": {4, 2}, "named_metrics.rows": {4, 12}}, metrics.totals)
	})
}

func TestMetricsPastTheLimitAreLoggedOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, count := newRig(t, false), new(atomic.Int32)
		r.host(1, nil, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Endpoint-Load-Metrics", fmt.Sprintf("TEXT named_metrics.m%d=1", count.Add(1)))
		})
		r.startInZone("load_stats_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: loads}}]}", staticCluster("loads", 18001))
		r.set(cds, listed("red", `http2_protocol_options: {}, lrs_report_endpoint_metrics: ["named_metrics.*"]`, 1))
		for range 67 {
			must(r.fetch(t.Context(), "red"))
		}
		pass(time.Second)
		same(t, "warnings", 1, strings.Count(r.log.String(), "left out of load reports"))
		mentions(t, r.log.String(), "named_metrics.m65")
	})
}

func TestPeakEWMAAvoidsASlowHostUntilItRecovers(t *testing.T) {
	balancedBy(t, "peak_ewma.v3alpha.PeakEwma", "decay_time: 1s", []int{1, 2, 3, 4, 5}, func(t *testing.T, _ *rig, red *upstream.Cluster) {
		// share sends 2,000 requests, and returns the percentage that port 1 got. The others answer in 10 ms.
		share := func(latency time.Duration, status int) int {
			var first atomic.Int32
			var callers sync.WaitGroup
			for range 4 {
				callers.Go(func() {
					for range 500 {
						p, work, result := must(red.Pick(upstream.Hint{})), 10*time.Millisecond, upstream.Result{}
						if portOf(p) == 1 {
							first.Add(1)
							work, result.Status = latency, status
						}
						time.Sleep(work)
						p.Done(result)
					}
				})
			}
			callers.Wait()
			return int(first.Load()) / 20
		}
		if got := share(100*time.Millisecond, http.StatusOK); got > 1 {
			t.Errorf("a slow host got %d%%", got)
		}
		if got := share(time.Microsecond, http.StatusBadGateway); got > 5 {
			t.Errorf("a slow host that began to fail fast got %d%%", got)
		}
		for range 3 {
			share(10*time.Millisecond, http.StatusOK)
		}
		if got := share(10*time.Millisecond, http.StatusOK); got < 10 {
			t.Errorf("a host that recovered got %d%%", got)
		}
	})
}

// Time is fake here, so the latencies are exactly those of the hosts that were picked.
func TestPeakEWMAKeepsASlowHostOutOfTheTail(t *testing.T) {
	const fast, slow = 2 * time.Millisecond, 20 * time.Millisecond
	for policy, want := range map[string]time.Duration{"peak_ewma.v3alpha.PeakEwma": fast, "least_request.v3.LeastRequest": slow} {
		balancedBy(t, policy, "", []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, func(t *testing.T, _ *rig, red *upstream.Cluster) {
			latencies := make([]time.Duration, 4000)
			var callers sync.WaitGroup
			for own := range slices.Chunk(latencies, 250) {
				callers.Go(func() {
					for i := range own {
						p := must(red.Pick(upstream.Hint{}))
						own[i] = fast
						if portOf(p) == 1 {
							own[i] = slow
						}
						time.Sleep(own[i])
						p.Done(upstream.Result{})
					}
				})
			}
			callers.Wait()
			slices.Sort(latencies)
			t.Logf("%s: %d of %d were slow", policy, len(latencies)-slices.Index(append(latencies, slow), slow), len(latencies))
			same(t, "p99 under "+policy, want, latencies[len(latencies)*99/100])
		})
	}
}

func TestPickFirstStaysUntilItsHostIsSilent(t *testing.T) {
	balancedBy(t, "pick_first.v3.PickFirst", "", []int{1, 2, 3}, func(t *testing.T, r *rig, red *upstream.Cluster) {
		must(red.Pick(upstream.Hint{})).Done(upstream.Result{Status: http.StatusInternalServerError})
		same(t, "picks", map[int]int{1: 5}, shares(red, 5))
		_, err := red.Dial(t.Context())
		wantErr(t, err, upstream.ErrConnect)
		same(t, "picks", map[int]int{2: 5}, shares(red, 5))
		r.add(eds, assignment("red", 4, 1, 2))
		same(t, "picks", map[int]int{2: 5}, shares(red, 5))
		r.add(eds, assignment("red", 4, 1))
		same(t, "picks", map[int]int{4: 5}, shares(red, 5))
	})
}

func TestRandomSubsettingChangesLittle(t *testing.T) {
	ports := make([]int, 50)
	for i := range ports {
		ports[i] = i + 1
	}
	fields := "subset_size: 5, child_policy: " + policyList("round_robin.v3.RoundRobin", "")
	var chosen [2][]int
	for run := range chosen {
		balancedBy(t, "random_subsetting.v3.RandomSubsetting", fields, ports, func(t *testing.T, r *rig, red *upstream.Cluster) {
			used := func() []int { return slices.Sorted(maps.Keys(shares(red, 100))) }
			before := used()
			same(t, "hosts in use", 5, len(before))
			chosen[run] = before

			r.set(cds, edsCluster("red", "0s", "connect_timeout: 2s, load_balancing_policy: "+policyList("random_subsetting.v3.RandomSubsetting", fields)))
			endpoints := assignment("red", ports...)
			endpoints.Endpoints[0].LbEndpoints[before[0]-1].HealthStatus = corev3.HealthStatus_UNHEALTHY
			r.add(eds, endpoints)
			after := used()
			same(t, "hosts in use", 5, len(after))
			same(t, "hosts that stayed", before[1:], slices.DeleteFunc(after, func(port int) bool { return !slices.Contains(before, port) }))
		})
	}
	if slices.Equal(chosen[0], chosen[1]) { // by chance once in two million
		t.Errorf("two servers chose %v", chosen[0])
	}
}

func TestCompositeTakesTheNextClusterForEachAttempt(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.host(1, nil, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
		r.backend(2)
		r.start(everything)
		r.set(cds, staticCluster("first", 1), staticCluster("empty"), staticCluster("last", 2), parse(new(clusterv3.Cluster),
			`name: all, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: composite, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.clusters.composite.v3.ClusterConfig,
			clusters: [{name: first}, {name: empty}, {name: absent}, {name: all}, {name: last}]}}`))
		all := r.srv.Cluster("all")
		for attempt, want := range []int{1, 2, 2, 2, 2} {
			p := must(all.Pick(upstream.Hint{Attempt: uint32(attempt)}))
			same(t, "port", want, portOf(p))
			p.Done(upstream.Result{})
			same(t, "active requests", 0, p.Host().ActiveRequests())
		}
		_, err := all.Pick(upstream.Hint{Attempt: 5})
		wantErr(t, err, upstream.ErrNoHealthyHost)

		r.set(lds, httpListener("web", 80))
		r.add(rds, parse(new(routev3.RouteConfiguration), `name: web, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: all, retry_policy: {retry_on: 5xx}}}]}]`))
		same(t, "answer", "2", r.get(80))
	})
}

func TestOverrideNamesAHost(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.start(clustersOnly)
		endpoints := assignment("red", 1, 2, 3)
		endpoints.Endpoints[0].LbEndpoints[1].HealthStatus = corev3.HealthStatus_DEGRADED
		endpoints.Endpoints[0].LbEndpoints[2].HealthStatus = corev3.HealthStatus_DRAINING
		endpoints.Policy = parse(new(endpointv3.ClusterLoadAssignment_Policy), "overprovisioning_factor: 1000")
		port := func(to uint16, strict bool, attempt uint32) int {
			p, err := r.srv.Cluster("red").Pick(upstream.Hint{Override: &upstream.Override{Address: loopback(to), Strict: strict}, Attempt: attempt})
			if err != nil {
				wantErr(t, err, upstream.ErrNoHealthyHost)
				return 0
			}
			defer p.Done(upstream.Result{})
			return portOf(p)
		}
		r.set(cds, edsCluster("red", "0s", ""))
		r.add(eds, endpoints)
		r.wantPort("red", 1)
		pass(time.Second)
		same(t, "ports", []int{2, 1, 0, 1, 0, 1}, []int{port(2, true, 0), port(3, false, 0), port(3, true, 0), port(9, false, 0), port(9, true, 0), port(2, true, 1)})
		r.set(cds, edsCluster("red", "0s", "common_lb_config: {override_host_status: {statuses: [DRAINING]}}"))
		r.add(eds, endpoints)
		same(t, "ports", []int{0, 3}, []int{port(2, true, 0), port(3, true, 0)})
	})
}
