package lb

import (
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/upstream/assignment"
)

const (
	maxSelectors    = 256
	maxSelectorKeys = 64
)

// fallback is what happens when no subset fits.
type fallback = clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_LbSubsetSelectorFallbackPolicy

const (
	noFallback    = clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_NO_FALLBACK
	anyEndpoint   = clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_ANY_ENDPOINT
	defaultSubset = clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_DEFAULT_SUBSET
	keysSubset    = clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_KEYS_SUBSET
)

type subsetConfig struct {
	selectors     []selector // those with most keys first
	defaultSubset []assignment.Label
	fallback      fallback

	localityWeightAware, scaleLocalityWeight bool
	panicModeAny, listAsAny                  bool
	fallbackList, redundantKeys              bool
}

type selector struct {
	keys         []string // sorted
	fallbackKeys []string // sorted; set for keysSubset
	fallback     fallback
	singleHost   bool
	narrower     int // the selector for fallbackKeys; -1 if the cluster's policy comes next
}

// parseSubsets returns nil if there is no selector, which turns subsets off in Envoy too.
func parseSubsets(m *clusterv3.Cluster_LbSubsetConfig, redundantKeys bool, r config.Report) *subsetConfig {
	if len(m.GetSubsetSelectors()) == 0 {
		r.Ignore("", "subsets have no effect without subset_selectors")
		return nil
	}
	if len(m.GetSubsetSelectors()) > maxSelectors {
		r.Fail("subset_selectors", config.OverLimit("must be at most %d", maxSelectors))
		return nil
	}
	c := &subsetConfig{
		defaultSubset:       assignment.LabelsOf(m.GetDefaultSubset()),
		fallback:            noFallback,
		localityWeightAware: m.GetLocalityWeightAware(),
		scaleLocalityWeight: m.GetScaleLocalityWeight(),
		panicModeAny:        m.GetPanicModeAny(),
		listAsAny:           m.GetListAsAny(),
		fallbackList:        m.GetMetadataFallbackPolicy() == clusterv3.Cluster_LbSubsetConfig_FALLBACK_LIST,
		redundantKeys:       redundantKeys,
	}
	switch m.GetFallbackPolicy() {
	case clusterv3.Cluster_LbSubsetConfig_ANY_ENDPOINT:
		c.fallback = anyEndpoint
	case clusterv3.Cluster_LbSubsetConfig_DEFAULT_SUBSET:
		c.fallback = defaultSubset
	}
	for i, entry := range m.GetSubsetSelectors() {
		r := r.Index("subset_selectors", i)
		s := parseSelector(entry, r)
		if len(s.keys) == 0 || slices.ContainsFunc(c.selectors, func(o selector) bool { return slices.Equal(o.keys, s.keys) }) {
			r.Ignore("", "a subset selector with no keys, or with those of an earlier one, has no effect")
			continue
		}
		c.selectors = append(c.selectors, s)
	}
	order.Stable(c.selectors, func(a, b selector) int { return len(b.keys) - len(a.keys) })
	for i := range c.selectors {
		c.selectors[i].narrower = c.selectorFor(keysAsLabels(c.selectors[i].fallbackKeys))
	}
	return c
}

func parseSelector(m *clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector, r config.Report) selector {
	set := func(keys []string) []string { return slices.Compact(slices.Sorted(slices.Values(keys))) }
	s := selector{keys: set(m.GetKeys()), fallback: m.GetFallbackPolicy(), singleHost: m.GetSingleHostPerSubset()}
	if len(s.keys) > maxSelectorKeys {
		r.Fail("keys", config.OverLimit("must be at most %d", maxSelectorKeys))
	}
	switch keys := set(m.GetFallbackKeysSubset()); {
	case s.fallback != keysSubset && len(keys) > 0:
		r.Invalid("fallback_keys_subset", "needs the fallback_policy KEYS_SUBSET")
	case s.fallback != keysSubset:
	case len(keys) == 0 || len(keys) >= len(s.keys) || !covers(keysAsLabels(s.keys), keys):
		r.Invalid("fallback_keys_subset", "must be some, but not all, of the selector's keys")
	default:
		s.fallbackKeys = keys
	}
	return s
}

// selectorFor returns the index of the selector that has exactly the labels' keys, or -1. Where redundant keys are
// allowed, the selector with most of them will do.
func (c *subsetConfig) selectorFor(labels []assignment.Label) int {
	for i := range c.selectors {
		if keys := c.selectors[i].keys; (c.redundantKeys || len(keys) == len(labels)) && covers(labels, keys) {
			return i
		}
	}
	return -1
}

// covers reports whether the labels have all of the keys. Both are sorted.
func covers(labels []assignment.Label, keys []string) bool {
	for _, l := range labels {
		if len(keys) > 0 && l.Key == keys[0] {
			keys = keys[1:]
		}
	}
	return len(keys) == 0
}

func keysAsLabels(keys []string) []assignment.Label {
	labels := make([]assignment.Label, len(keys))
	for i, key := range keys {
		labels[i].Key = key
	}
	return labels
}
