package lb

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// pickCase is one way through a pick, among 100 hosts.
type pickCase struct {
	name, config string
	host         func(i int, s *spec)
	criteria     string
}

func pickCases() []pickCase {
	weighted := func(i int, s *spec) { s.weight = uint32(i%10 + 1) }
	zoned := func(i int, s *spec) { s.zone, s.zoneWeight = strconv.Itoa(i%3), uint32(i%3+1) }
	labelled := func(i int, s *spec) { s.labels = fmt.Sprintf("v: v%d, stage: prod", i%4) }
	return []pickCase{
		{name: "round_robin"},
		{name: "weighted", host: weighted},
		{name: "weighted_long_cycle", host: func(i int, s *spec) { s.weight = uint32(1000 + i) }},
		{name: "slow_start", config: "round_robin_lb_config: {slow_start_config: {slow_start_window: 3600s}}", host: func(i int, s *spec) {
			if i < 10 {
				s.since = time.Now()
			}
		}},
		{name: "random", config: "lb_policy: RANDOM"},
		{name: "least_request", config: leastRequest, host: func(i int, s *spec) { s.active = int64(i%4 + 1) }},
		{name: "least_request_weighted", config: leastRequest, host: func(i int, s *spec) { s.weight, s.active = uint32(i%10+1), int64(i%4+4) }},
		{name: "ring_hash", config: "lb_policy: RING_HASH"},
		{name: "maglev", config: "lb_policy: MAGLEV"},
		{name: "overloaded", config: "lb_policy: MAGLEV, common_lb_config: {consistent_hashing_lb_config: {hash_balance_factor: 100}}",
			host: func(i int, s *spec) { s.active = int64(i % 2 * 6) }},
		{name: "failover", host: func(i int, s *spec) { s.priority, s.health = uint32(i%2), Health(i%3) }},
		{name: "locality_weights", config: localityWeights, host: zoned},
		{name: "zone_aware", host: zoned},
		{name: "subset", config: "lb_subset_config: {subset_selectors: [{keys: [v, stage]}]}", host: labelled, criteria: "v: v1, stage: prod"},
		{name: "subset_fallbacks", host: labelled, criteria: "stage: dev, fallback_list: [{v: none}, {v: v1}]",
			config: `lb_subset_config: {metadata_fallback_policy: FALLBACK_LIST,
				subset_selectors: [{keys: [v]}, {keys: [v, stage], fallback_policy: KEYS_SUBSET, fallback_keys_subset: [v]}]}`},
	}
}

func (c pickCase) build(t testing.TB) (*Balancer[*host], []member, *Criteria) {
	specs := several(100, spec{})
	for i := range specs {
		if c.host != nil {
			c.host(i, &specs[i])
		}
	}
	b, hosts := New[*host](configOf(t, c.config), zonesOf(t, "0", map[string]int{"0": 2, "1": 1, "2": 1})), members(t, specs...)
	b.Update(OneBlock(hosts), nil)
	return b, hosts, criteria(t, c.criteria)
}

func TestPicksDoNotAllocate(t *testing.T) {
	for _, c := range pickCases() {
		b, hosts, subset := c.build(t)
		var hash uint64
		allocations := testing.AllocsPerRun(200, func() {
			hash += goldenStep
			tried, err := b.Pick(&request{Hash: hash, HasHash: true, Subset: subset}, nil)
			_, again := b.Pick(&request{Subset: subset, Retries: 3, Avoid: func(h *host) bool { return h == tried }, AvoidPriorities: []uint32{hosts[0].Group.Priority}}, nil)
			if err != nil || again != nil {
				t.Fatalf("%s: no host", c.name)
			}
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations", c.name, allocations)
		}
	}
}

func TestOnlyList(t *testing.T) {
	single := []string{"round_robin", "weighted", "weighted_long_cycle", "slow_start", "random", "least_request", "least_request_weighted",
		"ring_hash", "maglev", "overloaded"}
	for _, c := range pickCases() {
		b, _, subset := c.build(t)
		pick(b, request{Subset: subset})
		equal(t, c.name+" ends in one list", b.Only() != nil, slices.Contains(single, c.name))
	}
}

func TestPicksDuringUpdatesAlwaysFindAHost(t *testing.T) {
	for _, c := range pickCases() {
		b, hosts, subset := c.build(t)
		var pickers sync.WaitGroup
		for range 3 {
			pickers.Go(func() {
				for range 500 {
					if _, err := b.Pick(&request{Subset: subset}, nil); err != nil {
						t.Errorf("%s: no host", c.name)
						return
					}
				}
			})
		}
		for i := range 5 {
			b.Update(OneBlock(hosts[i*10:]), nil)
			b.Publish(b.zones)
		}
		pickers.Wait()
	}
}

func BenchmarkPick(b *testing.B) {
	b.Run("atomic_increment", func(b *testing.B) {
		var n atomic.Uint32
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				n.Add(1)
			}
		})
	})
	for _, c := range pickCases() {
		lb, _, subset := c.build(b)
		_, _ = lb.Pick(&request{Subset: subset}, nil)
		b.Run(c.name, func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				for hash := uint64(0); pb.Next(); hash += goldenStep {
					_, _ = lb.Pick(&request{Hash: hash, HasHash: true, Subset: subset, Active: 300}, nil)
				}
			})
		})
	}
}

// BenchmarkUpdate changes one host among 10,000 of a balancer that is in use.
func BenchmarkUpdate(b *testing.B) {
	hosts := members(b, several(10_001, spec{})...)
	for i := range hosts {
		hosts[i].Group = hosts[0].Group
	}
	for _, policy := range []string{"ROUND_ROBIN", "RING_HASH", "MAGLEV"} {
		b.Run(policy, func(b *testing.B) {
			lb := balancer(b, "lb_policy: "+policy)
			_, _ = lb.Pick(&request{}, nil)
			for i := 0; b.Loop(); i ^= 1 {
				lb.Update(OneBlock(hosts[i:10_000+i]), nil)
				_, _ = lb.Pick(&request{}, nil)
			}
		})
	}
}

func BenchmarkIdleCluster(b *testing.B) {
	c, hosts := configOf(b, "lb_policy: MAGLEV"), members(b, several(10, spec{})...)
	balancers := make([]*Balancer[*host], 1)
	b.ReportAllocs()
	for b.Loop() {
		balancers[0] = New[*host](c, nil)
		balancers[0].Update(OneBlock(hosts), nil)
	}
}
