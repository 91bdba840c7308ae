package lb

import (
	"errors"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/pick_first/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/assignment"
)

const firstTyped = "load_balancing_policy.policies[0].typed_extension_config.typed_config"

func rejections() map[string]string {
	nested := policies("random.v3.Random", "")
	for range maxWrappers {
		nested = policies("wrr_locality.v3.WrrLocality", "endpoint_picking_policy: "+nested)
	}
	subsets := func(selector string) string { return "lb_subset_config: {subset_selectors: [{" + selector + "}]}" }
	return map[string]string{
		"lb_policy: MAGLEV, maglev_lb_config: {table_size: 65535}":                      "maglev_lb_config.table_size",
		"lb_policy: MAGLEV, maglev_lb_config: {table_size: 1}":                          "maglev_lb_config.table_size",
		"lb_policy: MAGLEV, maglev_lb_config: {table_size: 5000077}":                    "maglev_lb_config.table_size",
		"lb_policy: RING_HASH, ring_hash_lb_config: {maximum_ring_size: 8388609}":       "ring_hash_lb_config.maximum_ring_size",
		"lb_policy: RING_HASH, ring_hash_lb_config: {maximum_ring_size: 1000}":          "ring_hash_lb_config.minimum_ring_size",
		"lb_policy: RING_HASH, ring_hash_lb_config: {minimum_ring_size: 0}":             "ring_hash_lb_config.minimum_ring_size",
		"lb_policy: LEAST_REQUEST, least_request_lb_config: {choice_count: 4000000000}": "least_request_lb_config.choice_count",
		"lb_policy: LOAD_BALANCING_POLICY_CONFIG":                                       "lb_policy",
		"round_robin_lb_config: {slow_start_config: {slow_start_window: -1s}}":          "round_robin_lb_config.slow_start_config.slow_start_window",
		`common_lb_config: {healthy_panic_threshold: {value: "NaN"}}`:                   "common_lb_config.healthy_panic_threshold",
		"load_balancing_policy: {}":                                                     "load_balancing_policy.policies",

		"lb_policy: CLUSTER_PROVIDED, " + subsets("keys: [a]"):                              "lb_subset_config",
		subsets("keys: [a, b], fallback_policy: KEYS_SUBSET"):                               "lb_subset_config.subset_selectors[0].fallback_keys_subset",
		subsets("keys: [a, b], fallback_policy: KEYS_SUBSET, fallback_keys_subset: [b, a]"): "lb_subset_config.subset_selectors[0].fallback_keys_subset",
		subsets("keys: [a, b], fallback_policy: KEYS_SUBSET, fallback_keys_subset: [c]"):    "lb_subset_config.subset_selectors[0].fallback_keys_subset",
		subsets("keys: [a, b], fallback_keys_subset: [a]"):                                  "lb_subset_config.subset_selectors[0].fallback_keys_subset",

		typed("maglev.v3.Maglev", "table_size: 9"):                 firstTyped + ".table_size",
		typed("least_request.v3.LeastRequest", "choice_count: 1"):  firstTyped + ".choice_count",
		typed("pick_first.v3.PickFirst", ""):                       "load_balancing_policy.policies",
		typed("random.v3.Random", "") + ", " + localityWeights:     "common_lb_config.locality_weighted_lb_config",
		typed("random.v3.Random", "") + ", " + subsets("keys: []"): "lb_subset_config",

		typed("wrr_locality.v3.WrrLocality", "endpoint_picking_policy: "+nested): "load_balancing_policy" +
			strings.Repeat(".policies[0].typed_extension_config.typed_config.endpoint_picking_policy", maxWrappers+1),
	}
}

func TestImpossibleSettingsAreRejectedByField(t *testing.T) {
	for fields, path := range rejections() {
		_, r := parse(t, fields)
		findings, _ := errors.AsType[config.Findings](r.Err())
		if len(findings) == 0 || slices.ContainsFunc(findings, func(f config.Finding) bool { return f.Path != path }) {
			t.Errorf("%s: got %v, want a rejection of %s", fields, r.Err(), path)
		}
	}
}

func TestFirstSupportedPolicyWins(t *testing.T) {
	lacking := entry("pick_first.v3.PickFirst", "")
	c, r := parse(t, "lb_policy: MAGLEV, load_balancing_policy: {policies: ["+lacking+", "+entry("random.v3.Random", "")+", "+entry("maglev.v3.Maglev", "table_size: 4")+"]}")
	if r.Err() != nil || c.Hashes || c.Algorithm == nil || len(r.Ignored()) != 1 {
		t.Errorf("got %T, error %v and notes %v, want RANDOM and one note", c.Algorithm, r.Err(), r.Ignored())
	}
	_, r = parse(t, "load_balancing_policy: {policies: ["+lacking+"]}")
	if err := r.Err(); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "PickFirst") {
		t.Errorf("got %v, want PickFirst named as unsupported", err)
	}
}

func TestInertSettingsAreReported(t *testing.T) {
	for fields, path := range map[string]string{
		"maglev_lb_config: {table_size: 7}":                                      "maglev_lb_config",
		"lb_subset_config: {fallback_policy: ANY_ENDPOINT}":                      "lb_subset_config",
		"lb_subset_config: {subset_selectors: [{keys: [a, b]}, {keys: [b, a]}]}": "lb_subset_config.subset_selectors[1]",
		"common_lb_config: {consistent_hashing_lb_config: {}}":                   "common_lb_config.consistent_hashing_lb_config",
		"lb_policy: MAGLEV, common_lb_config: {zone_aware_lb_config: {}}":        "common_lb_config.zone_aware_lb_config",
		typed("random.v3.Random", "") + ", round_robin_lb_config: {}":            "round_robin_lb_config",
	} {
		if _, r := parse(t, fields); r.Err() != nil || len(r.Ignored()) != 1 || r.Ignored()[0].Path != path {
			t.Errorf("%s: got error %v and notes %v, want one note on %s", fields, r.Err(), r.Ignored(), path)
		}
	}
}

// FuzzParse checks that whatever is accepted can balance.
func FuzzParse(f *testing.F) {
	seeds := []string{typed("ring_hash.v3.RingHash", "minimum_ring_size: 3, locality_weighted_lb_config: {}, hash_balance_factor: 100")}
	for fields := range rejections() {
		seeds = append(seeds, fields)
	}
	for _, c := range pickCases() {
		seeds = append(seeds, c.config)
	}
	slices.Sort(seeds)
	for _, fields := range seeds {
		wire, err := proto.Marshal(fromYAML(f, fields, &clusterv3.Cluster{}))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wire, []byte("some hosts"))
	}
	labelled, subset := members(f, spec{labels: "v: v1, stage: prod"})[0].Endpoint.Metadata, criteria(f, "v: v1, stage: prod")
	f.Fuzz(func(t *testing.T, wire, hosts []byte) {
		cluster, r := new(clusterv3.Cluster), config.NewReport(Fields, assignment.Fields)
		if proto.Unmarshal(wire, cluster) != nil {
			return
		}
		cluster.Name = "web"
		if !r.Validate(cluster) {
			return
		}
		c := Parse(cluster, builtIn{cluster}, &Budget{used: serverBudget - 1<<20}, r)
		if r.Err() != nil || c.ClusterProvided {
			return
		}
		var specs []spec
		for _, bits := range hosts[:min(len(hosts), 16)] {
			n := uint32(bits)
			specs = append(specs, spec{zone: "abc"[n%3:][:1], zoneWeight: n % 5, weight: n % 7, priority: n >> 6, health: Health(n >> 2 & 3), active: int64(n % 11)})
		}
		all, b := members(t, specs...), New[*host](c, zonesOf(t, "a", map[string]int{"a": 2, "b": 1}))
		for i := 0; i < len(all); i += 2 {
			all[i].Endpoint.Metadata = labelled
		}
		for _, present := range [][]member{all, all[len(all)/2:]} {
			b.Update(OneBlock(present), nil)
			for i := range uint32(8) {
				h, err := b.Pick(&request{Subset: subset, AvoidPriorities: []uint32{i}, Pinned: i%3 == 0, Priority: int(i / 3)}, nil)
				if err != nil && !errors.Is(err, ErrNoHost) {
					t.Fatal(err)
				}
				if err == nil && !slices.ContainsFunc(present, func(m member) bool { return m.Host == h }) {
					t.Fatal("picked a host that is not a member")
				}
			}
		}
	})
}
