package server_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// startInZone starts a server in zone "a" that has these fields in cluster_manager, and these further static clusters.
func (r *rig) startInZone(manager string, static ...*clusterv3.Cluster) {
	boot := &server.Bootstrap{Config: parse(new(bootstrapv3.Bootstrap), `node: {id: test, cluster: test, locality: {zone: a}},
		static_resources: {}, cluster_manager: {%s},
		dynamic_resources: {ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}, %s}`, manager, clustersOnly)}
	boot.Config.StaticResources.Clusters = append(static, staticCluster("xds", 18000))
	r.srv = must(server.New(boot, r.options))
	r.t.Cleanup(r.srv.Close)
	r.launch()
}

// zoned is an assignment with the first ports in zone "a" and the others in "b".
func zoned(name string, a, b []int) *endpointv3.ClusterLoadAssignment {
	all, other := assignment(name, a...), assignment(name, b...).Endpoints[0]
	all.Endpoints[0].Locality, other.Locality = &corev3.Locality{Zone: "a"}, &corev3.Locality{Zone: "b"}
	all.Endpoints = append(all.Endpoints, other)
	return all
}

func (r *rig) fetch(ctx context.Context, cluster string) (string, error) {
	response, err := r.srv.Cluster(cluster).RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://shop.test/", nil)))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// host serves HTTP/1.1 and HTTP/2 on a port, over TLS if there is a config.
func (r *rig) host(port int, config *tls.Config, h http.HandlerFunc) {
	s := &http.Server{Handler: h, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	listener := must(r.net.Listen(fmt.Sprint("127.0.0.1:", port)))
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	go func() { _ = s.Serve(listener) }()
	r.t.Cleanup(func() { s.Close() })
}

func TestChecksAndRequestsFollowRotatingSecrets(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		ca := testcert.NewCA()
		for port, name := range map[int]string{1: "spiffe://shop/red", 2: "spiffe://shop/other"} {
			config := &tls.Config{Certificates: []tls.Certificate{ca.Issue(name).TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()}
			r.host(port, config, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.TLS.PeerCertificates[0].DNSNames[0]) })
		}
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", `max_requests_per_connection: 1, health_checks: [{timeout: 1s, interval: 10s,
			unhealthy_threshold: 1, healthy_threshold: 1, reuse_connection: false, http_health_check: {path: /}}],
			transport_socket: {name: tls, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {
				tls_certificate_sds_secret_configs: [{name: identity, sds_config: `+ads("0s")+`}], combined_validation_context: {
				default_validation_context: {match_typed_subject_alt_names: [{san_type: URI, matcher: {exact: "spiffe://shop/red"}}]},
				validation_context_sds_secret_config: {name: roots, sds_config: `+ads("0s")+`}}}}}`))
		r.add(eds, assignment("red", 1, 2))
		pass(time.Minute)
		r.wantReady(false)
		r.add(sds, ca.Issue("first.test").Secret("identity"), ca.Secret("roots"))
		pass(time.Second)
		r.wantReady(true)
		r.wantStat("cluster.red.health_check.attempt", 2) // none was wasted while the secrets were absent
		r.wantStat("cluster.red.membership_healthy", 1)
		same(t, "client", "first.test", must(r.fetch(t.Context(), "red")))

		r.add(sds, ca.Issue("second.test").Secret("identity"))
		same(t, "client", "second.test", must(r.fetch(t.Context(), "red")))

		r.add(sds, testcert.NewCA().Secret("roots"))
		_, err := r.fetch(t.Context(), "red")
		if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); !unverified || !errors.Is(err, upstream.ErrConnect) {
			t.Errorf("a host of the old authority gave %v", err)
		}
		pass(11 * time.Second)
		r.wantStat("cluster.red.membership_healthy", 0)
		r.add(sds, ca.Secret("roots"))
		pass(11 * time.Second)
		r.wantStat("cluster.red.membership_healthy", 1)
	})
}

// loadServer adds up the reports of one stream.
type loadServer struct {
	mu     sync.Mutex
	totals map[string]uint64
}

func (l *loadServer) StreamLoadStats(s lrsv3.LoadReportingService_StreamLoadStatsServer) error {
	err := s.Send(&lrsv3.LoadStatsResponse{Clusters: []string{"red"}, LoadReportingInterval: durationpb.New(time.Second)})
	for err == nil {
		var report *lrsv3.LoadStatsRequest
		report, err = s.Recv()
		l.mu.Lock()
		for _, c := range report.GetClusterStats() {
			for _, place := range c.UpstreamLocalityStats {
				key := report.Node.GetId() + " " + c.ClusterName + " " + place.Locality.GetZone()
				l.totals[key+" issued"] += place.TotalIssuedRequests
				l.totals[key+" succeeded"] += place.TotalSuccessfulRequests
				l.totals[key+" failed"] += place.TotalErrorRequests
			}
		}
		l.mu.Unlock()
	}
	return err
}

func TestLoadIsReportedFromABootstrap(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, loads, g := newRig(t, false), &loadServer{totals: map[string]uint64{}}, grpc.NewServer()
		lrsv3.RegisterLoadReportingServiceServer(g, loads)
		listener := must(r.net.Listen("127.0.0.1:18001"))
		go func() { _ = g.Serve(listener) }()
		t.Cleanup(g.Stop)
		r.backend(1) // and nothing listens on port 2
		r.startInZone("load_stats_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: loads}}]}", staticCluster("loads", 18001))
		for _, timeout := range []string{"15s", "20s"} { // the second round replaces the cluster
			r.set(cds, edsCluster("red", timeout, ""))
			r.add(eds, zoned("red", []int{1}, []int{2}))
			pass(2 * time.Second)
			for range 6 {
				_, _ = r.fetch(t.Context(), "red")
			}
			pass(2 * time.Second)
		}
		loads.mu.Lock()
		defer loads.mu.Unlock()
		same(t, "load", map[string]uint64{
			"test red a issued": 6, "test red a succeeded": 6, "test red a failed": 0,
			"test red b issued": 0, "test red b succeeded": 0, "test red b failed": 6,
		}, loads.totals)
	})
}

func TestZoneAwareRoutingFromABootstrap(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.startInZone("local_cluster_name: local", edsCluster("local", "0s", ""))
		r.add(eds, zoned("local", []int{11}, []int{12}))
		r.set(cds, edsCluster("red", "0s", ""))
		r.add(eds, zoned("red", []int{1, 2, 3}, []int{4, 5, 6}))
		r.wantReady(true)
		nearby := func() (n int) {
			for range 1200 {
				pick := must(r.srv.Cluster("red").Pick(upstream.Hint{}))
				if pick.Host().Addr().String() <= "127.0.0.1:3" {
					n++
				}
				pick.Done(upstream.Result{})
			}
			return n
		}
		same(t, "picks in the node's zone", 1200, nearby())
		r.add(eds, zoned("local", []int{11, 13, 14}, []int{12}))
		if n := nearby(); n < 700 || n > 900 { // 800, give or take six standard deviations
			t.Errorf("half of the hosts served %d of 1200 picks for three quarters of the callers", n)
		}
		r.add(eds, zoned("local", []int{11}, nil))
		same(t, "picks in the node's zone once it is the only one", 600, nearby())
	})
}

func TestAggregatesThatNameEachOther(t *testing.T) {
	aggregate := func(name string, members ...string) *clusterv3.Cluster {
		return parse(new(clusterv3.Cluster), `name: %s, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: aggregate, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig, clusters: [%s]}}`, name, strings.Join(members, ","))
	}
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		one, two := aggregate("one", "one", "two", "red"), aggregate("two", "one")
		r.set(cds, one, two, staticCluster("red", 1))
		r.wantReady(true)
		r.wantPort("one", 1)
		same(t, "hosts", 1, len(r.srv.Cluster("one").Hosts()))
		r.set(cds, one, two)
		for _, name := range []string{"one", "two"} {
			if _, err := r.srv.Cluster(name).Pick(upstream.Hint{}); !errors.Is(err, upstream.ErrNoHealthyHost) {
				t.Errorf("%s gave %v", name, err)
			}
		}
	})
}

func TestRequestsOutliveTheirHostsAndClusters(t *testing.T) {
	for _, version := range []string{"http_protocol_options: {}", "http2_protocol_options: {}"} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t, false)
			for port := 1; port <= 3; port++ {
				r.host(port, nil, func(http.ResponseWriter, *http.Request) { time.Sleep(300 * time.Millisecond) })
			}
			r.start(clustersOnly)
			replace := func(i int) {
				r.set(cds, edsCluster("red", "0s", fmt.Sprintf(`%s, connect_timeout: %ds, outlier_detection: {},
					circuit_breakers: {thresholds: [{max_connections: 2, track_remaining: true}]}`, version, 1+i/4)))
				r.add(eds, assignment("red", 1+i%3, 1+(i+1)%3))
			}
			replace(0)
			var clients sync.WaitGroup
			for range 8 {
				clients.Go(func() {
					for range 25 {
						if _, err := r.fetch(t.Context(), "red"); err != nil {
							t.Error(err)
						}
					}
				})
			}
			for i := range 70 {
				time.Sleep(100 * time.Millisecond)
				replace(i)
			}
			clients.Wait()
			replace(100)
			r.add(eds, assignment("red", 4)) // a host that stays would keep its idle connections
			for name, want := range map[string]int{
				"upstream_rq_total": 200, "upstream_rq_200": 200, "upstream_rq_active": 0, "upstream_rq_pending_active": 0,
				"upstream_cx_active": 0, "circuit_breakers.default.remaining_cx": 2, "circuit_breakers.default.remaining_rq": 1024,
			} {
				r.wantStat("cluster.red."+name, want)
			}

			r.add(eds, assignment("red", 1))
			clients.Go(func() { must(r.fetch(t.Context(), "red")) })
			r.set(cds)
			clients.Wait()
			if _, err := r.fetch(t.Context(), "red"); !errors.Is(err, upstream.ErrUnknownCluster) {
				t.Errorf("a removed cluster gave %v", err)
			}
		})
	}
}
