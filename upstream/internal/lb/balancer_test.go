package lb

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/upstream/assignment"
)

const (
	leastRequest    = "lb_policy: LEAST_REQUEST"
	localityWeights = "common_lb_config: {locality_weighted_lb_config: {}}"
	noPanic         = "common_lb_config: {healthy_panic_threshold: {}}"
)

func TestShares(t *testing.T) {
	a, b, c := spec{name: "a"}, spec{name: "b"}, spec{name: "c"}
	for name, test := range map[string]struct {
		config string
		hosts  []spec
		req    request
		want   shares
	}{
		"no hosts":            {want: shares{"": 1}},
		"no hosts, hashing":   {config: "lb_policy: MAGLEV", want: shares{"": 1}},
		"round robin":         {hosts: []spec{a, b, c}, want: shares{"a": 1, "b": 1, "c": 1}},
		"long cycle":          {hosts: []spec{{name: "a", weight: 1e9 + 7}, {name: "b", weight: 3e9 + 19}, {name: "c", weight: 1e7}}, want: shares{"a": 100, "b": 300, "c": 1}},
		"random is unweighed": {config: "lb_policy: RANDOM", hosts: []spec{a, {name: "b", weight: 9}}, want: shares{"a": 1, "b": 1}},
		"no hash is random":   {config: "lb_policy: MAGLEV", hosts: []spec{a, {name: "b", weight: 3}}, want: shares{"a": 1, "b": 3}},
		"two choices":         {config: leastRequest, hosts: []spec{{name: "a", active: 1}, {name: "b", active: 2}}, want: shares{"a": 3, "b": 1}},
		"three choices": {config: leastRequest + ", least_request_lb_config: {choice_count: 3}",
			hosts: []spec{a, {name: "b", active: 2}}, want: shares{"a": 7, "b": 1}},
		"full scan": {config: typed("least_request.v3.LeastRequest", "selection_method: FULL_SCAN"),
			hosts: []spec{{name: "x", active: 1}, a, b, c}, want: shares{"a": 1, "b": 1, "c": 1}},
		"weighted least request": {config: leastRequest,
			hosts: []spec{{name: "a", weight: 2, active: 3}, {name: "b", active: 0}}, want: shares{"a": 2. / 4, "b": 1}},
		"weighted least request, all busy": {config: leastRequest,
			hosts: []spec{{name: "a", weight: 2, active: 3999}, {name: "b", active: 999}}, want: shares{"a": 2. / 4000, "b": 1. / 1000}},
		"bias 2": {config: leastRequest + ", least_request_lb_config: {active_request_bias: {default_value: 2, runtime_key: k}}",
			hosts: []spec{{name: "a", weight: 2, active: 3}, {name: "b", active: 1}}, want: shares{"a": 2. / 16, "b": 1. / 4}},
		"bias 0": {config: leastRequest + ", least_request_lb_config: {active_request_bias: {runtime_key: k}}",
			hosts: []spec{{name: "a", weight: 2, active: 30}, b}, want: shares{"a": 2, "b": 1}},

		"failover":     {hosts: []spec{a, {health: Unhealthy}, {name: "c", priority: 1}}, want: shares{"a": 70, "c": 30}},
		"priority gap": {hosts: []spec{{name: "c", priority: 5}, {name: "b", priority: 2}}, want: shares{"b": 1}},
		"degraded":     {hosts: []spec{a, {name: "b", health: Degraded}}, want: shares{"a": 70, "b": 30}},
		"excluded":     {hosts: []spec{a, {health: Excluded}, {health: Excluded}, {name: "c", priority: 1}}, want: shares{"a": 1}},
		"panic":        {hosts: append(several(3, spec{name: "x", health: Unhealthy}), a), want: shares{"a": 1, "x": 3}},
		"panic off":    {config: noPanic, hosts: append(several(3, spec{health: Unhealthy}), a), want: shares{"a": 1}},
		"none healthy": {config: noPanic, hosts: []spec{{name: "a", health: Unhealthy}}, want: shares{"": 1}},
		"fail on panic": {config: "common_lb_config: {zone_aware_lb_config: {fail_traffic_on_panic: true}}",
			hosts: []spec{{name: "a", health: Unhealthy}}, want: shares{"": 1}},
		"hashing skips degraded": {config: "lb_policy: RING_HASH", hosts: []spec{a, {name: "b", health: Degraded}}, want: shares{"a": 1}},

		"locality weights off": {hosts: []spec{{name: "a", zone: "x", zoneWeight: 1}, {name: "b", zone: "y", zoneWeight: 9}}, want: shares{"a": 1, "b": 1}},
		"locality weights": {config: localityWeights,
			hosts: []spec{{name: "a", zone: "x", zoneWeight: 1}, {name: "c", zone: "y", zoneWeight: 3}, {name: "b", zone: "x"}, {name: "d", zone: "z"}},
			want:  shares{"a": 1, "b": 1, "c": 6}},
		"no locality has weight": {config: localityWeights, hosts: []spec{{name: "a", zone: "x"}, {name: "b", zone: "y"}}, want: shares{"a": 1, "b": 1}},
		"wrr_locality": {config: typed("wrr_locality.v3.WrrLocality", "endpoint_picking_policy: "+policies("random.v3.Random", "")),
			hosts: []spec{{name: "a", zone: "x", zoneWeight: 1}, {name: "b", zone: "y", zoneWeight: 3}}, want: shares{"a": 1, "b": 3}},

		"avoid a host": {hosts: []spec{a, b, c}, req: request{Retries: 1, Avoid: func(h *host) bool { return h.name == "a" }}, want: shares{"b": 1, "c": 1}},
		"the last pick stands": {hosts: []spec{a},
			req: request{Retries: 3, Avoid: func(*host) bool { return true }}, want: shares{"a": 1}},
		"avoid a priority": {hosts: []spec{a, {name: "b", priority: 1}, {priority: 1, health: Unhealthy}, {name: "c", priority: 2}},
			req: request{AvoidPriorities: []uint32{0}}, want: shares{"b": 70, "c": 30}},
		"avoid a priority, hashing": {config: "lb_policy: RING_HASH", hosts: []spec{a, {name: "b", priority: 1}},
			req: request{AvoidPriorities: []uint32{0}}, want: shares{"b": 1}},
		"avoid every priority": {hosts: []spec{a, {name: "b", priority: 1}}, req: request{AvoidPriorities: []uint32{1, 0}}, want: shares{"a": 1}},
		"pinned": {hosts: []spec{a, {name: "b", priority: 1}, {name: "c", priority: 1, health: Degraded}},
			req: request{Pinned: true, Priority: 1, Degraded: true}, want: shares{"c": 1}},
		"pinned to what is gone": {hosts: []spec{a}, req: request{Pinned: true, Priority: 1}, want: shares{"a": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			checkShares(t, balancer(t, test.config, test.hosts...), test.req, test.want)
		})
	}
}

func TestAssignmentGivesFactorAndLocalityWeights(t *testing.T) {
	b := New[*host](configOf(t, localityWeights), nil)
	hosts := members(t, spec{name: "a", zone: "x", zoneWeight: 9}, spec{name: "b", zone: "y"},
		spec{zone: "y", health: Unhealthy}, spec{zone: "y", health: Unhealthy}, spec{name: "c", priority: 1})
	b.Update(OneBlock(hosts), &assignment.Assignment{Policy: assignment.Policy{Overprovisioning: 120}, Groups: []assignment.Group{
		{Locality: assignment.NewLocality("", "x", ""), Weight: 2}, {Locality: assignment.NewLocality("", "y", ""), Weight: 10},
		{Locality: assignment.NewLocality("", "empty", ""), Weight: 50},
	}})
	checkShares(t, b, request{}, shares{"a": 20, "b": 40, "c": 40})
}

func TestPanicIsCounted(t *testing.T) {
	for _, policy := range []string{"", "lb_policy: RING_HASH"} {
		b := balancer(t, policy, spec{name: "0", health: Unhealthy})
		sequence(b, 3)
		checkStat(t, b, "lb_healthy_panic", 3)
	}
}

func TestRotationSurvivesUpdates(t *testing.T) {
	for name, fields := range map[string]string{
		"plain":      "",
		"localities": localityWeights,
		"subsets":    "lb_subset_config: {subset_selectors: [{keys: [v]}]}",
	} {
		t.Run(name, func(t *testing.T) {
			var specs []spec
			for i := range 8 {
				specs = append(specs, spec{name: strconv.Itoa(i), zone: strconv.Itoa(i / 4), zoneWeight: 1, labels: "v: 1"})
			}
			b, counts := balancer(t, fields), map[string]int{}
			for range 80 {
				b.Update(OneBlock(members(t, specs...)), nil)
				counts[pick(b, request{Subset: criteria(t, "v: 1")})]++
			}
			equal(t, "picks", counts, map[string]int{"0": 10, "1": 10, "2": 10, "3": 10, "4": 10, "5": 10, "6": 10, "7": 10})
		})
	}
}

func TestSlowStart(t *testing.T) {
	const window = "slow_start_window: 100s"
	for name, test := range map[string]struct {
		config string
		factor map[int]float64 // by age in seconds
	}{
		"linear":        {"round_robin_lb_config: {slow_start_config: {" + window + "}}", map[int]float64{0: .1, 5: .1, 50: .5, 100: 1}},
		"least request": {typed("least_request.v3.LeastRequest", "slow_start_config: {"+window+"}"), map[int]float64{0: .1, 5: .1, 50: .5, 100: 1}},
		"aggressive": {typed("round_robin.v3.RoundRobin", "slow_start_config: {"+window+", min_weight_percent: {value: 20}, aggression: {default_value: 2, runtime_key: k}}"),
			map[int]float64{0: .2, 5: math.Sqrt(.05), 50: math.Sqrt(.5), 100: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				start := time.Now()
				b := balancer(t, test.config, spec{name: "old"}, spec{name: "new", weight: 2, since: start})
				for _, age := range []int{0, 5, 50, 100} {
					time.Sleep(time.Until(start.Add(time.Duration(age) * time.Second)))
					checkShares(t, b, request{}, shares{"old": 1, "new": 2 * test.factor[age]})
				}
			})
		})
	}
}

func TestSlowStartOfEveryHostKeepsTheirWeights(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		b := balancer(t, "round_robin_lb_config: {slow_start_config: {slow_start_window: 1000s, min_weight_percent: {}}}",
			spec{name: "a", since: time.Now()}, spec{name: "b", weight: 3, since: time.Now()})
		checkShares(t, b, request{}, shares{"a": 1, "b": 3})
	})
}

func TestHashKeyStandsInForTheAddress(t *testing.T) {
	for _, policy := range []string{"lb_policy: RING_HASH", "lb_policy: MAGLEV"} {
		plain := balancer(t, policy, spec{name: "127.0.0.1:90"}, spec{name: "[::1]:91"})
		keyed := balancer(t, policy, spec{name: "at 127.0.0.1:90", labels: `hash_key: "127.0.0.1:90"`}, spec{name: "at [::1]:91", labels: `hash_key: "[::1]:91"`})
		for i := range uint64(200) {
			req := request{Hash: i * goldenStep, HasHash: true}
			equal(t, "host", pick(keyed, req), "at "+pick(plain, req))
		}
	}
}

func TestHashTableHasTheNodesLocalityFirst(t *testing.T) {
	b := New[*host](configOf(t, "lb_policy: RING_HASH, "+localityWeights), NewZones(assignment.NewLocality("", "y", "")))
	b.Update(OneBlock(members(t, spec{name: "z", zone: "z", zoneWeight: 1}, spec{name: "y", zone: "y", zoneWeight: 1}, spec{name: "x", zone: "x", zoneWeight: 1})), nil)
	var order string
	for _, c := range b.firstPicker().whole.tiers[0].all.offer().Candidates {
		order += c.Host.(*host).name
	}
	equal(t, "order", order, "yxz")
}

func TestBoundedLoadSpreadsOneKey(t *testing.T) {
	b := balancer(t, "lb_policy: MAGLEV, common_lb_config: {consistent_hashing_lb_config: {hash_balance_factor: 150}}", several(10, spec{})...)
	var busiest int64
	for active := range int64(1000) {
		h, _ := b.Pick(&request{Hash: 7, HasHash: true, Active: active}, nil)
		busiest = max(busiest, h.active.Add(1))
	}
	if busiest < 150 || busiest > 152 {
		t.Errorf("the busiest host has %d of 1000 requests, want 1.5 times the mean", busiest)
	}
}

func TestTablesAreBuiltByPicksAndKeptWhileRight(t *testing.T) {
	a, b := spec{name: "a"}, spec{name: "b"}
	lb := balancer(t, "lb_policy: MAGLEV", a)
	if lb.Stats() != nil || lb.Gauges() != nil {
		t.Fatal("an idle balancer has built a picker")
	}
	built := func() *[]uint64 { // each new table sets the gauges
		pick(lb, request{})
		return lb.picker.Load().counters.gauges.Load()
	}
	first := built()
	lb.Update(OneBlock(members(t, a, spec{priority: 1})), nil)
	if built() != first {
		t.Error("a table was rebuilt although its hosts are the same")
	}
	lb.Update(OneBlock(members(t, a, b)), nil)
	built()
	equal(t, "slots of each host", lb.Gauges(), []uint64{32768, 32769})
	equal(t, "version", lb.Version(), 3)
}
