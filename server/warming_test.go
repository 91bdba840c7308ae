package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/xds"
)

func withService(c *clusterv3.Cluster, service string) *clusterv3.Cluster {
	c.EdsClusterConfig.ServiceName = service
	return c
}

func TestStartFollowsEnvoysOrder(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		resolved := make(chan struct{})
		r.options.Resolve = func(context.Context, string) ([]netip.Addr, time.Duration, error) {
			<-resolved
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, 0, nil
		}
		asked := func(typeURL string, want bool) {
			t.Helper()
			_, got := r.subscription(typeURL)
			same(t, "asked for "+typeURL, want, got)
		}
		r.backend(1)
		r.start(everything)
		r.set(cds, edsCluster("red", "0s", ""), dnsCluster("named", ""))
		asked(eds, false)
		close(resolved)
		asked(lds, false)
		r.add(eds, assignment("red", 1))
		r.set(lds, httpListener("front", 80))
		r.wantReady(false)
		same(t, "answer", "refused", r.get(80))
		r.add(rds, routes("front", "red"))
		r.wantReady(true)
		same(t, "answer", "1", r.get(80))
	})
}

func dnsCluster(name, fields string) *clusterv3.Cluster {
	return parse(new(clusterv3.Cluster), `name: %s, type: STRICT_DNS, load_assignment: {cluster_name: x,
		endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: web.test, port_value: 1}}}}]}]}, %s`, name, fields)
}

func TestUpdatesFasterThanWarmingDoNotPostponeIt(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		for i := range 10 {
			r.set(cds, withService(edsCluster("red", "10s", ""), fmt.Sprint("service-", i)))
			r.wantReady(false)
			pass(time.Second)
		}
		r.wantReady(true)
	})
}

func TestStartErrorListsWhatIsPending(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, withService(edsCluster("red", "0s", ""), "tardy"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := r.srv.Start(ctx)
		if e, ok := errors.AsType[*server.NotReadyError](err); !ok || len(e.Pending) != 1 || !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want one pending cluster and the deadline", err)
		}
		mentions(t, err.Error(), `cluster "red" waits for EDS "tardy"`)
		r.add(eds, assignment("tardy", 1))
		same(t, "second Start", nil, r.srv.Start(t.Context()))
		r.srv.Close()
		if err := r.srv.Start(t.Context()); !errors.Is(err, server.ErrClosed) {
			t.Errorf("Start after Close: got %v", err)
		}
	})
}

func TestStartTimeoutEndsEveryWait(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.options.StartTimeout = time.Minute
		r.start(everything)
		r.set(cds, edsCluster("red", "0s", sdsSocket))
		r.add(eds, assignment("red", 1))
		pass(time.Minute - time.Millisecond)
		r.wantReady(false)
		pass(time.Millisecond)
		r.wantReady(true)
		r.wantPort("red", 1)
		mentions(t, r.page("/init_dump"), "identity", "LDS")
	})
}

func TestTimeoutOrRejectionNeverDisplacesAServingCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		r.set(cds, withService(edsCluster("red", "1s", ""), "next"))
		pass(time.Minute)
		mentions(t, r.push(eds, false, assignment("next", 70000)), "next", "port_value")
		r.wantPending(`cluster "red"`)
		r.wantPort("red", 1)
		r.add(eds, assignment("next", 2))
		r.wantPending()
		r.wantPort("red", 2)
	})
}

func TestFailedLookupNeverDisplacesAServingCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		var broken atomic.Bool
		r.options.Resolve = func(context.Context, string) ([]netip.Addr, time.Duration, error) {
			if broken.Load() {
				return nil, 0, errors.New("no answer")
			}
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, 0, nil
		}
		r.start(clustersOnly)
		r.set(cds, dnsCluster("red", ""))
		broken.Store(true)
		r.set(cds, dnsCluster("red", "connect_timeout: 9s"))
		pass(time.Minute)
		r.wantPort("red", 1)
		mentions(t, r.page("/init_dump"), "DNS", "no answer")
		broken.Store(false)
		pass(time.Minute)
		r.wantPending()
	})
}

func TestRejectedAssignmentEndsOnlyItsOwnWait(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, edsCluster("bad", "0s", ""), edsCluster("good", "0s", ""), edsCluster("slow", "0s", ""))
		mentions(t, r.push(eds, false, assignment("bad", 70000), assignment("good", 1)), "bad")
		r.wantPending(`cluster "slow"`)
		r.wantPort("good", 1)
	})
}

func TestChangedTransportSocketsWaitLongerForFreshEndpoints(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		r.set(cds, edsCluster("red", "0s", sdsSocket))
		r.add(sds, testcert.NewCA().Issue("test").Secret("identity"))
		pass(15*time.Second - time.Millisecond)
		r.wantPending(`cluster "red"`)
		pass(time.Millisecond)
		r.wantPending()
		r.wantPort("red", 1)
	})
}

func TestGoingBackCancelsTheWarmingCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		host := r.srv.Cluster("red").Hosts()[0].Host
		r.set(cds, withService(edsCluster("red", "0s", ""), "never"))
		r.set(cds, edsCluster("red", "15s", ""))
		r.wantPending()
		names, _ := r.subscription(eds)
		same(t, "EDS names", []string{"red"}, names)
		if r.srv.Cluster("red").Hosts()[0].Host != host {
			t.Error("the active cluster was rebuilt")
		}
	})
}

func TestRemovedAssignmentGoesOnServing(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		r.set(eds)
		r.wantPort("red", 1)
		if r.delta {
			mentions(t, r.log.String(), "was removed, and goes on serving")
		}
		r.add(eds, assignment("red", 2))
		r.wantPort("red", 2)
	})
}

func TestStaleEndpointsAreNotHandedOn(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		brief := parse(assignment("red"), "policy: {endpoint_stale_after: 10s}")
		brief.ClusterName, brief.Endpoints = "red", assignment("red", 1).Endpoints
		r.add(eds, brief)
		pass(9 * time.Second)
		r.add(eds, brief) // the same bytes renew them
		pass(9 * time.Second)
		r.wantPort("red", 1)
		pass(time.Second)
		if _, err := r.srv.Cluster("red").Pick(upstream.Hint{}); !errors.Is(err, upstream.ErrNoHealthyHost) {
			t.Fatalf("got %v, want no healthy host", err)
		}
		r.set(cds, edsCluster("red", "15s", ""), withService(edsCluster("blue", "0s", ""), "red"))
		r.wantPending(`cluster "blue"`)
		r.add(eds, brief)
		r.wantPort("red", 1)
		r.wantPort("blue", 1)
	})
}

func TestStaticClusterOutlivesItsNamesake(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, staticCluster("xds", 1))
		r.set(cds)
		r.wantPort("xds", 18000)
	})
}

func TestRejectedRouteTableKeepsTheLastGoodForNewUsers(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.start(everything)
		r.set(cds, staticCluster("red", 1))
		r.set(lds, httpListener("front", 80))
		r.add(rds, routes("front", "red"))
		bad := routes("front", "blue")
		bad.VirtualHosts[0].Domains = []string{"twice.test", "twice.test"}
		mentions(t, r.push(rds, false, bad), "front", "domains")

		second := httpListener("front", 81)
		second.Name = "second"
		r.set(lds, httpListener("front", 80), second)
		same(t, "answers", []string{"1", "1"}, []string{r.get(80), r.get(81)})
	})
}

func TestUnsupportedSourceIsRefusedByName(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		self := edsCluster("red", "0s", "")
		self.EdsClusterConfig.EdsConfig.ConfigSourceSpecifier = &corev3.ConfigSource_Self{Self: new(corev3.SelfConfigSource)}
		mentions(t, r.push(cds, true, self), "red", "eds_config", "self")
		r.wantReady(true)
	})
}

func TestEmbeddersWatchHoldsReadiness(t *testing.T) {
	for name, answered := range map[string]bool{"answered": true, "timed out": false} {
		t.Run(name, func(t *testing.T) {
			bothVariants(t, func(t *testing.T, r *rig) {
				r.build("")
				must(xds.Watch(r.srv.XDS(), xds.WatchOptions[*runtimev3.Runtime]{Wildcard: true, HoldReady: time.Minute},
					func(xds.Update[*runtimev3.Runtime]) error { return nil }))
				r.launch()
				pass(time.Minute - time.Millisecond)
				r.wantPending(`watch "` + resource.RuntimeType + `"`)
				if r.wantReady(false); answered {
					r.set(resource.RuntimeType)
				} else {
					pass(time.Millisecond)
				}
				r.wantReady(true)
			})
		})
	}
}

func TestResolveHonoursTheLookupFamily(t *testing.T) {
	for family, want := range map[string][]string{
		"AUTO": {"[::1]:1"}, "V4_ONLY": {"127.0.0.1:1"}, "V6_ONLY": {"[::1]:1"}, "V4_PREFERRED": {"127.0.0.1:1"}, "ALL": {"127.0.0.1:1", "[::1]:1"},
	} {
		t.Run(family, func(t *testing.T) {
			bothVariants(t, func(t *testing.T, r *rig) {
				r.options.Resolve = func(context.Context, string) ([]netip.Addr, time.Duration, error) {
					return []netip.Addr{netip.IPv6Loopback(), netip.MustParseAddr("::ffff:127.0.0.1")}, 0, nil
				}
				r.start(clustersOnly)
				r.set(cds, dnsCluster("red", "dns_lookup_family: "+family))
				var got []string
				for _, h := range r.srv.Cluster("red").Hosts() {
					got = append(got, h.Host.Addr().String())
				}
				same(t, "hosts", want, got)
			})
		})
	}
}
