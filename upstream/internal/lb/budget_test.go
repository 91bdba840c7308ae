package lb

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hearth/hearth/upstream/extension"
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
		if _, err := b.Pick(&req, nil); err != nil {
			t.Fatal("no host")
		}
		if gauges := b.Gauges(); len(gauges) == 2 && req.Subset != nil {
			return gauges[0] + gauges[1]
		}
		return slices.Max(b.Gauges())
	}
	for policy, budget := range map[string]uint64{maglev: clusterBudget / 4, ring: clusterBudget / 20} {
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
	growing.Update(OneBlock(members(t, byPriority...)), nil)
	if after := entries(growing, request{}); after*7 > before {
		t.Errorf("with ten times the priorities, a table went from %d slots to %d", before, after)
	}
}

// greedy asks for a table, and builds none.
type greedy struct {
	want    int
	granted *int
}

func (g greedy) NewPicker(o extension.Offer) extension.Picker {
	*g.granted = o.Reserve(64, g.want)
	return extension.PickerFunc(func(extension.Request) int { return 0 })
}

func TestClustersShareTheServersBudget(t *testing.T) {
	budget, hosts := new(Budget), members(t, spec{}, spec{priority: 0})
	var granted int
	use := func(want int) *Balancer[*host] {
		b := New[*host](&Config{scalars: scalars{budget: budget}, Algorithm: greedy{want, &granted}}, nil)
		b.Update(OneBlock(hosts), nil)
		pick(b, request{})
		return b
	}
	var all []*Balancer[*host]
	for range 30 {
		all = append(all, use(clusterBudget))
	}
	if budget.used > serverBudget*6/10 {
		t.Errorf("large tables hold %d MiB", budget.used>>20)
	}
	all = append(all, use(256<<10))
	equal(t, "an ordinary table beside them", granted, 256<<10)
	for range 3000 {
		all = append(all, use(256<<10))
	}
	if budget.used > serverBudget+3000*64 {
		t.Errorf("the tables hold %d MiB", budget.used>>20)
	}
	all[0].Update(OneBlock(hosts[:1]), nil)
	pick(all[0], request{})
	equal(t, "a table that is rebuilt when nothing is left", granted, clusterBudget)

	all[0].Update(nil, nil)
	for _, b := range all[1:] {
		b.Close()
		b.Update(OneBlock(hosts), nil)
		pick(b, request{})
	}
	equal(t, "held by lists and clusters that have gone", budget.used, 0)
}
