package lb

import (
	"fmt"
	"strings"
	"testing"
)

func TestSubsets(t *testing.T) {
	hosts := []spec{
		{name: "a", labels: "v: 1, stage: prod, tags: [x, y, x], shape: {p: 1, q: 2}"},
		{name: "b", labels: "v: 1, stage: dev, tags: y"},
		{name: "c", labels: `v: "1", stage: prod, tags: []`},
		{name: "d", labels: "v: 2, stage: test", health: Unhealthy},
	}
	const byV = "subset_selectors: [{keys: [v]}]"
	selector := func(fields string) string {
		return "subset_selectors: [{keys: [v]}, {keys: [stage, v], " + fields + "}]"
	}
	everyone := shares{"a": 1, "b": 1, "c": 1}
	for name, test := range map[string]struct {
		config, criteria string
		want             shares
		counted          string
	}{
		"a number":           {config: byV, criteria: "v: 1", want: shares{"a": 1, "b": 1}, counted: "lb_subsets_selected"},
		"a string":           {config: byV, criteria: `v: "1"`, want: shares{"c": 1}},
		"a struct":           {config: "subset_selectors: [{keys: [shape]}]", criteria: "shape: {q: 2, p: 1}", want: shares{"a": 1}},
		"its own panic":      {config: byV + ", fallback_policy: ANY_ENDPOINT", criteria: "v: 2", want: shares{"d": 1}, counted: "lb_healthy_panic"},
		"an extra key":       {config: byV, criteria: "v: 1, stage: prod", want: shares{"": 1}},
		"a redundant key":    {config: byV + ", allow_redundant_keys: true", criteria: "v: 1, stage: prod", want: shares{"a": 1, "b": 1}},
		"most keys win":      {config: selector("") + ", allow_redundant_keys: true", criteria: "v: 1, stage: prod, x: y", want: shares{"a": 1}},
		"any endpoint":       {config: byV + ", fallback_policy: ANY_ENDPOINT", criteria: "v: 9", want: everyone, counted: "lb_subsets_fallback"},
		"empty default":      {config: byV + ", fallback_policy: DEFAULT_SUBSET", want: everyone},
		"default is unmet":   {config: byV + ", fallback_policy: DEFAULT_SUBSET, default_subset: {v: 9}", want: shares{"": 1}},
		"panic mode":         {config: byV + ", fallback_policy: DEFAULT_SUBSET, default_subset: {v: 9}, panic_mode_any: true", want: everyone, counted: "lb_subsets_fallback_panic"},
		"selector: any":      {config: selector("fallback_policy: ANY_ENDPOINT"), criteria: "v: 1, stage: no", want: everyone},
		"selector: default":  {config: selector("fallback_policy: DEFAULT_SUBSET") + ", default_subset: {stage: dev}", criteria: "v: 1, stage: x", want: shares{"b": 1}},
		"selector: keys":     {config: selector("fallback_policy: KEYS_SUBSET, fallback_keys_subset: [v]"), criteria: "v: 1, stage: x", want: shares{"a": 1, "b": 1}},
		"keys, then cluster": {config: selector("fallback_policy: KEYS_SUBSET, fallback_keys_subset: [stage]") + ", fallback_policy: ANY_ENDPOINT", criteria: "v: 9, stage: dev", want: everyone},
		"a whole list":       {config: "subset_selectors: [{keys: [tags]}]", criteria: "tags: [x, y, x]", want: shares{"a": 1}},
		"list as any":        {config: "subset_selectors: [{keys: [tags, v]}], list_as_any: true", criteria: "tags: y, v: 1", want: shares{"a": 1, "b": 1}},
		"list in default":    {config: byV + ", list_as_any: true, fallback_policy: DEFAULT_SUBSET, default_subset: {tags: x}", want: shares{"a": 1}},
		"single host":        {config: "subset_selectors: [{keys: [v], single_host_per_subset: true}]", criteria: "v: 1", want: shares{"a": 1}},
		"fallback list": {config: selector("") + ", metadata_fallback_policy: FALLBACK_LIST",
			criteria: "v: 1, stage: prod, fallback_list: [{stage: x}, {stage: dev}, {}]", want: shares{"b": 1}},
		"empty fallback list": {config: byV + ", metadata_fallback_policy: FALLBACK_LIST", criteria: `v: "1", fallback_list: []`, want: shares{"c": 1}},
		"fallback list off":   {config: byV, criteria: "fallback_list: [{v: 1}]", want: shares{"": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			spellings := []string{typed("subset.v3.Subset", test.config+", subset_lb_policy: "+policies("round_robin.v3.RoundRobin", ""))}
			if !strings.Contains(test.config, "allow_redundant_keys") {
				spellings = append(spellings, "lb_subset_config: {"+test.config+"}")
			}
			for _, fields := range spellings {
				b := balancer(t, fields, hosts...)
				checkShares(t, b, request{Subset: criteria(t, test.criteria)}, test.want)
				if test.counted != "" && stat(b, test.counted) == 0 {
					t.Errorf("%s was not counted", test.counted)
				}
			}
		})
	}
}

func TestSubsetLocalityWeights(t *testing.T) {
	hosts := []spec{
		{name: "a", zone: "x", zoneWeight: 10, labels: "v: 1"},
		{name: "b", zone: "y", zoneWeight: 40, labels: "v: 1"}, {zone: "y", labels: "v: 2"},
	}
	for flags, want := range map[string]shares{
		"":                            {"a": 1, "b": 1},
		"locality_weight_aware: true": {"a": 1, "b": 4},
		"locality_weight_aware: true, scale_locality_weight: true": {"a": 1, "b": 2},
	} {
		for _, policy := range []string{"ROUND_ROBIN", "MAGLEV"} {
			fields := fmt.Sprintf("lb_policy: %s, %s, lb_subset_config: {subset_selectors: [{keys: [v]}], %s}", policy, localityWeights, flags)
			checkShares(t, balancer(t, fields, hosts...), request{Subset: criteria(t, "v: 1")}, want)
		}
	}
}

func TestSubsetsFollowUpdates(t *testing.T) {
	b := balancer(t, "lb_subset_config: {subset_selectors: [{keys: [v]}]}", spec{name: "a", labels: "v: 1"}, spec{name: "b", labels: "v: 2"})
	equal(t, "host", pick(b, request{Subset: criteria(t, "v: 2")}), "b")
	b.Update(OneBlock(members(t, spec{name: "a", labels: "v: 2"}, spec{name: "b", labels: "v: 3"}, spec{name: "c", labels: "v: 4"})), nil)
	for version, inUse := range map[string]bool{"v: 2": true, "v: 3": false} {
		leaf := b.picker.Load().subsets.roots[0].find([]string{"v"}, criteria(t, version).labels)
		equal(t, version+" is built", leaf.pool.value.Load() != nil, inUse)
	}
	equal(t, "host", pick(b, request{Subset: criteria(t, "v: 2")}), "a")
	equal(t, "host", pick(b, request{Subset: criteria(t, "v: 1")}), "")
	checkStat(t, b, "lb_subsets_active", 3)
	checkStat(t, b, "lb_subsets_created", 4)
	checkStat(t, b, "lb_subsets_removed", 1)
}

func TestListsMakeABoundedNumberOfSubsets(t *testing.T) {
	var labels string
	for _, key := range "abcdefghijkl" {
		labels += string(key) + ": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], "
	}
	b := balancer(t, "lb_subset_config: {list_as_any: true, subset_selectors: [{keys: [a, b, c, d, e, f, g, h, i, j, k, l]}]}", spec{labels: labels})
	pick(b, request{})
	checkStat(t, b, "lb_subsets_active", maxSubsetsOfHost)
}
