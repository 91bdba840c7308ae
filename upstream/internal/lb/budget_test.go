package lb

import (
	"fmt"
	"slices"
	"testing"
)

func TestTablesShareABudget(t *testing.T) {
	const maglev, ring = "lb_policy: MAGLEV, maglev_lb_config: {table_size: 5000011}", "lb_policy: RING_HASH, ring_hash_lb_config: {minimum_ring_size: 8388608}"
	const selector = "lb_subset_config: {subset_selectors: [{keys: [a]}]}"
	var bySubset, byPriority []spec
	for i := range 100 {
		bySubset = append(bySubset, several(2, spec{name: fmt.Sprint("host", i), labels: fmt.Sprintf("a: v%d", i)})...)
		byPriority = append(byPriority, spec{name: fmt.Sprint("host", i), priority: uint32(i)})
	}
	// entries is the size of the table that a pick has just built: for two hosts in a subset, and otherwise for one.
	entries := func(b *Balancer[*host], req request) uint64 {
		if _, ok := b.Pick(&req); !ok {
			t.Fatal("no host")
		}
		if gauges := b.TableStats(); b.config.Policy == Maglev && req.Subset != nil {
			return gauges[0] + gauges[1]
		}
		return slices.Max(b.TableStats())
	}
	for policy, budget := range map[string]uint64{maglev: maglevBudget, ring: ringBudget} {
		for name, size := range map[string]uint64{
			"priorities": entries(balancer(t, policy, byPriority...), request{}),
			"subsets":    entries(balancer(t, policy+", "+selector, bySubset...), request{Subset: criteria(t, "a: v7")}),
		} {
			if total := 100 * size; total > budget || total < budget/2 {
				t.Errorf("%s: 100 %s would take %d entries, and the budget is %d", policy, name, total, budget)
			}
		}
	}

	usual := balancer(t, "lb_policy: MAGLEV, "+selector, bySubset...)
	if size := entries(usual, request{Subset: criteria(t, "a: v7")}); size != 65537 {
		t.Errorf("a table of the default size has %d slots", size)
	}

	// A subset for each host must not cost the other subsets their agreement with Envoy.
	pods := several(2, spec{name: "pair", labels: "a: pair"})
	for i := range 1000 {
		pods = append(pods, spec{name: fmt.Sprint("pod", i), labels: fmt.Sprintf("a: v%d", i)})
	}
	byPod := balancer(t, "lb_policy: MAGLEV, "+selector, pods...)
	if size := entries(byPod, request{Subset: criteria(t, "a: pair")}); size != 65537 {
		t.Errorf("beside subsets of one host, a table of the default size has %d slots", size)
	}
	if size := entries(byPod, request{Subset: criteria(t, "a: v7")}); size > 100 {
		t.Errorf("the table of one host has about %d slots", size)
	}

	// A table whose hosts stay must still shrink when others join it.
	growing := balancer(t, maglev, byPriority[:10]...)
	before := entries(growing, request{})
	growing.Update(members(t, byPriority...), nil)
	if after := entries(growing, request{}); after*7 > before {
		t.Errorf("with ten times the priorities, a table went from %d slots to %d", before, after)
	}
}
