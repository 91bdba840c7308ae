package lb

import (
	"testing"

	"github.com/hearth/hearth/upstream/assignment"
)

// spread returns hosts that are named after their zones.
func spread(counts map[string]int) []spec {
	var specs []spec
	for zone, n := range counts {
		specs = append(specs, several(n, spec{name: zone, zone: zone})...)
	}
	return specs
}

func zonesOf(t testing.TB, node string, local map[string]int, more ...spec) *Zones {
	z := NewZones(assignment.NewLocality("", node, ""))
	balancer(t, "", append(spread(local), more...)...).Publish(z)
	return z
}

func TestZoneAware(t *testing.T) {
	type counts = map[string]int
	zoneConfig := func(fields string) string {
		return typed("round_robin.v3.RoundRobin", "locality_lb_config: {zone_aware_lb_config: {"+fields+"}}")
	}
	even, down := counts{"a": 3, "b": 3}, several(5, spec{zone: "b", health: Unhealthy})
	for name, test := range map[string]struct {
		config                  string
		local, upstream         counts
		moreLocal, moreUpstream []spec
		want                    shares
		counted                 string
	}{
		"all stay": {local: even, upstream: even, want: shares{"a": 1}, counted: "lb_zone_routing_all_directly"},
		"the rest goes to spare capacity": {local: counts{"a": 4, "b": 4, "c": 2, "d": 10}, upstream: counts{"a": 2, "b": 8, "c": 4, "d": 6},
			want: shares{"a": 3, "b": 2, "c": 1}, counted: "lb_zone_routing_sampled"},
		"no host here": {local: even, upstream: counts{"b": 6, "c": 2}, want: shares{"b": 1, "c": 1}, counted: "lb_zone_routing_cross_zone"},
		"none healthy here, and none to spare": {local: counts{"b": 1, "c": 1}, moreLocal: []spec{{zone: "a", health: Unhealthy}},
			upstream: counts{"b": 3, "c": 3}, want: shares{"b": 1, "c": 1}, counted: "lb_zone_no_capacity_left"},
		"too small":          {local: even, upstream: counts{"a": 3, "b": 2}, want: shares{"a": 3, "b": 2}, counted: "lb_zone_cluster_too_small"},
		"small is allowed":   {config: "common_lb_config: {zone_aware_lb_config: {min_cluster_size: 2}}", local: even, upstream: counts{"a": 1, "b": 1}, want: shares{"a": 1}},
		"one local zone":     {local: counts{"a": 3}, upstream: even, want: shares{"a": 1, "b": 1}},
		"node is not listed": {local: counts{"b": 1, "c": 1}, upstream: even, want: shares{"a": 1, "b": 1}, counted: "lb_local_cluster_not_ok"},
		"local panic":        {local: counts{"a": 1}, moreLocal: down, upstream: even, want: shares{"a": 1, "b": 1}, counted: "lb_local_cluster_not_ok"},
		"local panic fails":  {config: zoneConfig("fail_traffic_on_panic: true"), local: counts{"a": 1}, moreLocal: down, upstream: even, want: shares{"": 1}},
		"half of the picks":  {config: zoneConfig("routing_enabled: {value: 50}"), local: even, upstream: even, want: shares{"a": 3, "b": 1}},
		"forced":             {config: zoneConfig("force_local_zone: {min_size: 2}"), local: counts{"a": 1}, upstream: counts{"a": 2, "b": 6}, want: shares{"a": 1}},
		"too few to force":   {config: zoneConfig("force_local_zone: {min_size: 3}"), local: counts{"a": 1}, upstream: counts{"a": 2, "b": 6}, want: shares{"a": 1, "b": 3}},
		"by weight": {config: zoneConfig("locality_basis: HEALTHY_HOSTS_WEIGHT"), local: even, upstream: counts{"b": 6},
			moreUpstream: []spec{{name: "a", zone: "a", weight: 6}}, want: shares{"a": 1}},
		"degraded hosts elsewhere": {local: even, upstream: even, moreUpstream: several(6, spec{name: "slow", zone: "b", health: Degraded}),
			want: shares{"a": 70, "slow": 30}},
	} {
		t.Run(name, func(t *testing.T) {
			b := New[*host](configOf(t, test.config), zonesOf(t, "a", test.local, test.moreLocal...))
			b.Update(OneBlock(members(t, append(spread(test.upstream), test.moreUpstream...)...)), nil)
			checkShares(t, b, request{}, test.want)
			if test.counted != "" && stat(b, test.counted) == 0 {
				t.Errorf("%s was not counted", test.counted)
			}
		})
	}
}

func TestZoneAwareFollowsTheLocalCluster(t *testing.T) {
	zones, even := NewZones(assignment.NewLocality("", "a", "")), spread(map[string]int{"a": 3, "b": 3})
	b := New[*host](configOf(t, ""), zones)
	b.Update(OneBlock(members(t, even...)), nil)
	checkShares(t, b, request{}, shares{"a": 1, "b": 1})
	balancer(t, "", even...).Publish(zones)
	checkShares(t, b, request{}, shares{"a": 1})
	balancer(t, "", spread(map[string]int{"a": 3, "b": 1})...).Publish(zones)
	checkShares(t, b, request{}, shares{"a": 2, "b": 1})
	zones.Clear()
	checkShares(t, b, request{}, shares{"a": 1, "b": 1})
	checkStat(t, b, "lb_recalculate_zone_structures", 2)
}
