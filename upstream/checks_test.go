package upstream

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

const (
	checked = `health_checks: [{timeout: 60s, interval: 1s, no_traffic_interval: 1s, reuse_connection: false,
		unhealthy_threshold: 1, healthy_threshold: 1, tcp_health_check: {}}], connect_timeout: 100s`
	ejecting = "outlier_detection: {consecutive_5xx: 2, max_ejection_percent: 50}"
)

// inMemory runs a test on a fake clock and a fake network.
func inMemory(t *testing.T, test func(t *testing.T, r rig, n *network)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		n := new(network)
		test(t, newRig(t, ManagerOptions{Dial: n.dial}), n)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestFirstChecksAreAwaitedByHost(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, n *network) {
		n.set(b, silent)
		n.set(c, silent)
		v, calls := r.build("web", eds, checked), 0
		wantCalls := func(when string, want int) {
			t.Helper()
			pass(5 * time.Second)
			r.loop.Do(func() { wantEqual(t, "calls of done "+when, calls, want) })
		}
		r.assign(v, hosts(at(a), at(b)))
		r.loop.Do(func() { v.Check(func() { calls++ }) })
		wantCalls("after many results of one host", 0)
		r.assign(v, hosts(at(a), at(c)))
		wantCalls("after the awaited host was replaced", 0)
		r.assign(v, hosts(at(a)))
		wantCalls("after it was removed", 1)
		r.assign(v, hosts(at(a), at("10.0.0.4")))
		wantCalls("after a later host was checked", 1)
	})
}

func TestF22_HostStaysHealthyWhenItMoves(t *testing.T) {
	for _, move := range []string{"priority: 1", "locality: {zone: west}"} {
		inMemory(t, func(t *testing.T, r rig, n *network) {
			v := r.serve("web", eds, checked, noPanic)
			r.assign(v, hosts(at(a)))
			pass(0)
			n.set(a, silent)
			n.set(b, silent)
			r.assign(v, groups(group("", at(b)), group(move, at(a))))
			r.wantPicks("web", a)
			pass(30 * time.Second)
			r.wantPicks("web", a)
		})
	}
}

func TestRemovedHostServesUntilItFailsACheck(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, n *network) {
		patient, prompt := r.serve("patient", eds, checked), r.serve("prompt", eds, checked, "ignore_health_on_host_removal: true")
		for _, list := range []string{hosts(at(a), at(b), at(c)), hosts(at(a)), hosts(at(a), at(c))} {
			r.assign(patient, list)
			r.assign(prompt, list)
			pass(5 * time.Second)
		}
		r.wantPicks("prompt", a, c)
		r.wantPicks("patient", a, b, c)
		wantEqual(t, "pending removal", r.status(patient).GetHostStatuses()[2].GetHealthStatus().GetPendingDynamicRemoval(), true)
		n.set(b, refusing)
		n.set(c, refusing)
		pass(2 * time.Second)
		r.wantStats("patient", counts{"membership_total": 2, "membership_healthy": 1, "health_check.healthy": 1})
	})
}

func TestSlowStartAgeSurvivesUpdates(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, n *network) {
		const slow = "round_robin_lb_config: {slow_start_config: {slow_start_window: 100s}}"
		wantShare := func(cluster string, percent int) {
			t.Helper()
			got := 0
			for range 10_000 {
				p, err := r.Cluster(cluster).Pick(Hint{})
				must(t, err)
				if p.Done(Result{}); ipOf(p.Host()) == b {
					got++
				}
			}
			if got /= 100; got < percent-4 || got > percent+4 {
				t.Errorf("the young host of %s got %d%%, want %d%%", cluster, got, percent)
			}
		}
		v := r.serve("joined", eds, slow)
		r.assign(v, hosts(at(a)))
		n.set(b, refusing)
		r.serve("recovered", checked, slow, static(at(a), at(b)))
		pass(200 * time.Second)
		r.assign(v, hosts(at(a), at(b)))
		n.set(b, up)
		pass(50 * time.Second)
		r.assign(v, hosts(at(b), at(a)))
		wantShare("joined", 33)
		wantShare("recovered", 33)
	})
}

func TestEndpointSettingsForChecks(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, n *network) {
		with := func(config string) string {
			return hosts("{endpoint: {address: {socket_address: {address: " + a + ", port_value: 80}}, health_check_config: {" + config + "}}}")
		}
		n.set(b, silent)
		v := r.serve("web", eds, checked, "common_lb_config: {healthy_panic_threshold: {value: 0}, ignore_new_hosts_until_first_hc: true}")
		r.assign(v, with(""))
		pass(0)
		r.wantPicks("web", a)
		r.assign(v, with("address: {socket_address: {address: "+b+", port_value: 1}}"))
		pass(time.Second)
		r.wantPicks("web")
		r.wantStats("web", counts{"membership_excluded": 1})
		r.assign(v, with("disable_active_health_check: true"))
		r.wantPicks("web", a)
	})
}

func TestFailedCheckCutsConnectionsOnlyIfAsked(t *testing.T) {
	for field, wantCut := range map[string]bool{"close_connections_on_host_health_failure: true": true, noPanic: false} {
		inMemory(t, func(t *testing.T, r rig, n *network) {
			r.serve("web", checked, field, static(at(a)))
			pass(0)
			conn, err := r.Cluster("web").Dial(t.Context())
			must(t, err)
			n.set(a, refusing)
			pass(2 * time.Second)
			_, err = conn.Write([]byte("x"))
			wantEqual(t, "cut", errors.Is(err, io.ErrClosedPipe), wantCut)
		})
	}
}

// fail gives one host two results.
func (r rig) fail(cluster, ip string, result Result) {
	r.t.Helper()
	for range 2 {
		p, err := r.Cluster(cluster).Pick(Hint{Avoid: &Avoid{Host: func(h *Host) bool { return ipOf(h) != ip }, Repicks: 10}})
		must(r.t, err)
		p.Done(result)
	}
	synctest.Wait()
}

func TestEjectionSurvivesUpdatesAndEnds(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		v := r.serve("web", eds, ejecting)
		r.assign(v, hosts(at(a), at(b)))
		r.fail("web", b, Result{Err: context.Canceled})
		r.fail("web", b, Result{Err: ErrOverflow})
		r.wantPicks("web", a, b)
		r.fail("web", b, Result{Status: 500})
		r.assign(v, hosts(at(c), at(b), at(a)))
		pass(29 * time.Second)
		r.wantPicks("web", a, c)
		r.wantStats("web", counts{"outlier_detection.ejections_active": 1, "outlier_detection.ejections_enforced_consecutive_5xx": 1})
		pass(2 * time.Second)
		r.wantPicks("web", a, b, c)

		r.fail("web", b, Result{Err: io.ErrUnexpectedEOF})
		r.wantPicks("web", a, c)
		r.assign(v, hosts(at(a), at(c)))
		r.wantStats("web", counts{"outlier_detection.ejections_active": 0})
		pass(time.Minute)
		r.loop.Do(func() { wantEqual(t, "an idle cluster has a timer", v.balanced().ejections.timer != nil, false) })
	})
}

func TestPassedCheckEndsEjection(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		r.serve("web", checked, ejecting, static(at(a), at(b)))
		pass(time.Millisecond)
		r.fail("web", b, Result{Status: 503})
		r.wantPicks("web", a)
		pass(2 * time.Second)
		r.wantPicks("web", a, b)
	})
}

func TestConnectTimeout(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, n *network) {
		n.set(a, silent)
		v, start := r.serve("web", "connect_timeout: 3s", static(at(a))), time.Now()
		_, err := r.Cluster("web").Dial(t.Context())
		wantError(t, err, ErrConnect)
		_, err = get(t.Context(), r.Cluster("web"), "/")
		wantError(t, err, ErrConnect)
		wantEqual(t, "time taken", time.Since(start), 6*time.Second)
		synctest.Wait()
		r.wantStats("web", counts{"upstream_cx_connect_timeout": 2, "upstream_cx_active": 0, "upstream_rq_active": 0, "upstream_rq_timeout": 0})
		wantEqual(t, "errors of the host", hostStats(r.status(v).GetHostStatuses()[0])["rq_error"], 2)
	})
}

func TestMissingSecretIsNotTheHostsFault(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		v := r.serve("web", static(at(a)), `transport_socket: {name: tls, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
			common_tls_context: {validation_context_sds_secret_config: {name: roots}}}}`)
		wantEqual(t, "secret", v.Secrets()[0].Name(), "roots")
		_, err := r.Cluster("web").Dial(t.Context())
		wantError(t, err, ErrConnect)
		_, err = get(t.Context(), r.Cluster("web"), "/")
		wantError(t, err, ErrConnect)
		wantEqual(t, "errors of the host", hostStats(r.status(v).GetHostStatuses()[0])["rq_error"], 0)
	})
}
