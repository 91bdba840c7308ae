package upstream

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"time"
)

const originalDstCluster = "type: ORIGINAL_DST, lb_policy: CLUSTER_PROVIDED"

func aggregateOf(names string) string {
	return `lb_policy: CLUSTER_PROVIDED, cluster_type: {name: envoy.clusters.aggregate, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig, clusters: [` + names + `]}}`
}

// The figures are from Envoy's docs/root/intro/arch_overview/upstream/aggregate_cluster.rst.
func TestAggregateVectors(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	all := r.serve("all", aggregateOf("primary, unknown, secondary"), noPanic)
	members := []*Version{r.serve("primary", eds, noPanic), r.serve("secondary", eds, noPanic)}
	for _, tc := range []struct {
		healthy [2][]int // out of 100, by member and priority
		primary int      // percent of the load
	}{
		{[2][]int{{100, 100, 100}, {100, 100}}, 100},
		{[2][]int{{72, 100, 100}, {100, 100}}, 100},
		{[2][]int{{71, 0, 0}, {100, 100}}, 99},
		{[2][]int{{50, 0, 0}, {50, 0}}, 70},
		{[2][]int{{20, 0, 0}, {20, 0}}, 50},
		{[2][]int{{0, 0, 0}, {100, 0}}, 0},
	} {
		for m, v := range members {
			var list []string
			for priority, healthy := range tc.healthy[m] {
				var endpoints []string
				for i := range 100 {
					status := map[bool]string{true: "HEALTHY", false: "UNHEALTHY"}[i < healthy]
					endpoints = append(endpoints, at(fmt.Sprintf("10.%d.%d.%d", m, priority, i), "health_status: "+status))
				}
				list = append(list, group(fmt.Sprint("priority: ", priority), endpoints...))
			}
			r.assign(v, groups(list...))
		}
		load := all.hosts.(*aggregate).current().load.Healthy
		wantEqual(t, fmt.Sprint("load for ", tc.healthy), load[0]+load[1]+load[2], tc.primary)
		picked := 0
		for range 5000 {
			p, err := r.Cluster("all").Pick(Hint{})
			must(t, err)
			if p.version == members[0] {
				picked++
			}
			p.Done(Result{})
		}
		if off := picked/50 - tc.primary; off < -5 || off > 5 {
			t.Errorf("%v: %d%% of picks went to the primary, want %d%%", tc.healthy, picked/50, tc.primary)
		}
	}
}

func TestAggregateFollowsItsMembers(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("all", aggregateOf("all, first, second"))
	r.wantPicks("all")
	r.serve("second", static(at(b)))
	r.wantPicks("all", b)
	r.serve("first", static(at(a)))
	r.wantPicks("all", a)
	first := r.serve("first", static(at(c)))
	r.wantPicks("all", c)

	p, err := r.Cluster("all").Pick(Hint{Avoid: &Avoid{Priorities: []uint32{0}}})
	must(t, err)
	wantEqual(t, "a retry's host and priority", fmt.Sprint(ipOf(p.Host()), " ", p.Priority()), b+" 1")
	r.loop.Do(first.Close)
	r.wantPicks("all", b)
}

func TestOriginalDst(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		r.serve("plain", originalDstCluster)
		r.serve("header", originalDstCluster, "original_dst_lb_config: {use_http_header: true, upstream_port_override: 99}")
		hint := Hint{OriginalDst: netip.MustParseAddrPort("[::ffff:10.0.0.1]:80")}
		for _, tc := range []struct{ cluster, header, want string }{
			{"plain", b + ":1", a + ":80"}, {"header", b + ":1", b + ":99"}, {"header", "nonsense", a + ":99"},
		} {
			p, err := r.Cluster(tc.cluster).PickFor(&http.Request{Header: http.Header{"X-Envoy-Original-Dst-Host": {tc.header}}}, hint)
			must(t, err)
			wantEqual(t, "destination", p.Host().Addr().String(), tc.want)
			p.Done(Result{})
		}
		r.wantPicks("plain")
		conn, err := r.Cluster("plain").Dial(WithHint(t.Context(), hint))
		must(t, err)
		pass(6 * time.Second)
		r.wantStats("header", counts{"membership_total": 2, "original_dst_host_invalid": 1})
		pass(5 * time.Second)
		r.wantStats("header", counts{"membership_total": 0})
		r.wantStats("plain", counts{"membership_total": 1})
		must(t, conn.Close())
		pass(5 * time.Second)
		r.wantStats("plain", counts{"membership_total": 0})
	})
}

func TestOriginalDstIsBounded(t *testing.T) {
	inMemory(t, func(t *testing.T, r rig, _ *network) {
		r.serve("any", originalDstCluster, "cleanup_interval: 9223372035s")
		for port := range uint16(2 * manyDestinations) {
			p, err := r.Cluster("any").Pick(Hint{OriginalDst: netip.AddrPortFrom(netip.MustParseAddr(a), port)})
			must(t, err)
			p.Done(Result{})
		}
		pass(0)
		if n := r.stat("any", "membership_total"); n > manyDestinations {
			t.Errorf("%d idle hosts are kept", n)
		}
	})
}
