package lb

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/upstream/extension"
)

// The files in testdata hold the figures that Envoy's tests and manual expect. Each names its sources.

func readVectors[File any](t *testing.T, name string) (file File) {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields() // so that no expectation goes unchecked
	if err := decoder.Decode(&file); err != nil {
		t.Fatal(err)
	}
	return file
}

func eachVector[Case any](t *testing.T, name string, check func(*testing.T, Case)) {
	file := readVectors[struct {
		Source json.RawMessage
		Cases  []Case
	}](t, name)
	if len(file.Cases) == 0 {
		t.Fatal("no cases")
	}
	for i, c := range file.Cases {
		t.Run(strconv.Itoa(i), func(t *testing.T) { check(t, c) })
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestVectors_PriorityLoad(t *testing.T) {
	eachVector(t, "priority-load", func(t *testing.T, c struct {
		From       string
		Priorities []struct {
			Healthy, Degraded, Excluded, Unhealthy int
			Weights                                []uint32
		}
		Factor    uint32 `json:"overprovisioning_factor"`
		ByWeight  bool   `json:"weighted_priority_health"`
		Threshold *int   `json:"healthy_panic_threshold"`
		Healthy   []int  `json:"healthy_load"`
		Degraded  []int  `json:"degraded_load"`
		Panic     []bool
	}) {
		var levels []Level
		for _, p := range c.Priorities {
			level := Level{Overprovisioning: cmp.Or(c.Factor, 140), ByWeight: c.ByWeight}
			for i, health := range slices.Concat(slices.Repeat([]Health{Healthy}, p.Healthy), slices.Repeat([]Health{Degraded}, p.Degraded),
				slices.Repeat([]Health{Excluded}, p.Excluded), slices.Repeat([]Health{Unhealthy}, p.Unhealthy)) {
				weight := uint32(1)
				if p.Weights != nil {
					weight = p.Weights[i]
				}
				level.add(health, weight)
			}
			levels = append(levels, level)
		}
		load := PriorityLoad(levels, *cmp.Or(c.Threshold, new(50)))
		equal(t, "healthy load", load.Healthy, c.Healthy)
		if c.Degraded != nil {
			equal(t, "degraded load", load.Degraded, c.Degraded)
		}
		if c.Panic != nil {
			equal(t, "panic", load.Panic, c.Panic)
		}
	})
}

func TestVectors_Aggregate(t *testing.T) {
	eachVector(t, "aggregate", func(t *testing.T, c struct{ Primary, Secondary, Load []int }) {
		var levels []Level
		for _, cluster := range [][]int{c.Primary, c.Secondary} {
			var specs []spec
			for priority, healthy := range cluster {
				specs = slices.Concat(specs, several(healthy, spec{priority: uint32(priority)}),
					several(100-healthy, spec{priority: uint32(priority), health: Unhealthy}))
			}
			levels = append(levels, balancer(t, "", specs...).Levels()...)
		}
		load, got := PriorityLoad(levels, 0), []int{0, 0}
		for r := range uint64(100) {
			level, _ := load.ChooseAvoiding(r, nil)
			got[min(1, level/len(c.Primary))]++
		}
		equal(t, "load", got, c.Load)
	})
}

func TestVectors_RoundRobin(t *testing.T) {
	eachVector(t, "round-robin", func(t *testing.T, c struct {
		Weights  []uint32
		Advance  uint32
		Sequence []int
	}) {
		var specs []spec
		for i, weight := range c.Weights {
			specs = append(specs, spec{name: strconv.Itoa(i), weight: weight})
		}
		b := balancer(t, "", specs...)
		pick(b, request{})
		b.Only().chooser.Load().picker.(*extension.Rotation).Seek(c.Advance)
		equal(t, "sequence", sequence(b, len(c.Sequence)), c.Sequence)
	})
}

// sequence returns the next picks, of hosts that are named by numbers.
func sequence(b *Balancer[*host], n int) []int {
	picks := make([]int, n)
	for i := range picks {
		picks[i], _ = strconv.Atoi(cmp.Or(pick(b, request{}), "-1"))
	}
	return picks
}

func TestVectors_LocalityWeight(t *testing.T) {
	eachVector(t, "locality-weight", func(t *testing.T, c struct {
		From       string
		Localities []struct {
			Weight                   uint32
			Hosts, Healthy, Excluded int
		}
		Percent, Sequence []int
		First100          []int `json:"first_100_picks"`
	}) {
		var specs []spec
		for i, l := range c.Localities {
			in := func(n int, health Health) []spec {
				return several(n, spec{name: strconv.Itoa(i), zone: strconv.Itoa(i), zoneWeight: l.Weight, health: health})
			}
			specs = slices.Concat(specs, in(l.Healthy, Healthy), in(l.Excluded, Excluded), in(l.Hosts-l.Healthy-l.Excluded, Unhealthy))
		}
		b := balancer(t, "common_lb_config: {locality_weighted_lb_config: {}, healthy_panic_threshold: {}}", specs...)
		b.firstPicker().whole.tiers[0].healthy.placed.order.Seek(0)
		counts := func(n int) []int {
			counts := make([]int, len(c.Localities))
			for _, i := range sequence(b, n) {
				counts[i]++
			}
			return counts
		}
		switch {
		case c.Sequence != nil:
			equal(t, "sequence", sequence(b, len(c.Sequence)), c.Sequence)
		case c.First100 != nil:
			equal(t, "first picks", counts(100), c.First100)
		default:
			for i, n := range counts(10_000) {
				if math.Abs(float64(n)/100-float64(c.Percent[i])) > 1 {
					t.Errorf("locality %d got %d of 10,000 picks, want %d%%", i, n, c.Percent[i])
				}
			}
		}
	})
}

type hashVector struct {
	Name  string
	Hosts []struct {
		Address, Hostname, Zone string
		Weight, Priority        uint32
		Unhealthy               bool
	}
	LocalityWeights map[string]uint32 `json:"locality_weights"`
	UseHostname     bool              `json:"use_hostname_for_hashing"`
	Function        string            `json:"hash_function"`
	MinRing         uint64            `json:"minimum_ring_size"`
	MaxRing         uint64            `json:"maximum_ring_size"`
	TableSize       uint64            `json:"table_size"`
	Rejected        bool
	Gauges          map[string]uint64
	Ring            [][]string
	Table           []int
	Picks           []struct {
		Hash    uint64 `json:",string"`
		Host    string
		Attempt int
	}
	Sweep struct {
		N    uint64
		Hits map[string]int
	}
}

// spellings returns the vector's configuration through lb_policy and through load_balancing_policy.
func (v *hashVector) spellings(policy, legacyField, typeName string) map[string]string {
	var own string
	for field, value := range map[string]uint64{"minimum_ring_size": v.MinRing, "maximum_ring_size": v.MaxRing, "table_size": v.TableSize} {
		if value != 0 {
			own += fmt.Sprintf("%s: %d, ", field, value)
		}
	}
	if v.Function != "" {
		own += "hash_function: " + v.Function + ", "
	}
	common := fmt.Sprintf("consistent_hashing_lb_config: {use_hostname_for_hashing: %t}", v.UseHostname)
	if v.LocalityWeights != nil {
		common += ", locality_weighted_lb_config: {}"
	}
	return map[string]string{
		"legacy": fmt.Sprintf("lb_policy: %s, %s: {%s}, common_lb_config: {%s}", policy, legacyField, own, common),
		"typed":  typed(typeName, own+common),
	}
}

func (v *hashVector) check(t *testing.T, fields string) {
	if v.Rejected {
		if _, r := parse(t, fields); r.Err() == nil {
			t.Error("accepted")
		}
		return
	}
	var specs []spec
	for _, h := range v.Hosts {
		s := spec{name: h.Address, hostname: h.Hostname, zone: h.Zone, weight: h.Weight, priority: h.Priority, zoneWeight: v.LocalityWeights[h.Zone]}
		if h.Unhealthy {
			s.health = Unhealthy
		}
		specs = append(specs, s)
	}
	b := balancer(t, fields, specs...)
	at := func(hash uint64, attempt int) string {
		return pick(b, request{Hash: hash, HasHash: true, Retries: attempt, Avoid: func(*host) bool { return true }})
	}
	at(0, 0)
	for _, p := range v.Picks {
		equal(t, fmt.Sprintf("hash %d, attempt %d", p.Hash, p.Attempt), at(p.Hash, p.Attempt), p.Host)
	}
	for slot, i := range v.Table {
		equal(t, fmt.Sprint("slot ", slot), at(uint64(slot), 0), v.Hosts[i].Address)
	}
	if v.Ring != nil {
		equal(t, "points", b.Gauges()[0], uint64(len(v.Ring)))
		for i, point := range v.Ring { // a point takes its own position, and the next takes the one after
			position, _ := strconv.ParseUint(point[0], 10, 64)
			equal(t, "owner of "+point[0], at(position, 0), point[1])
			equal(t, "owner after "+point[0], at(position+1, 0), v.Ring[(i+1)%len(v.Ring)][1])
		}
	}
	if v.Gauges != nil {
		gauges := map[string]uint64{}
		short := strings.NewReplacer("ring_hash_lb.", "", "maglev_lb.", "", "_hashes", "", "_entries", "")
		for i, name := range b.config.Gauges {
			gauges[short.Replace(name)] = b.Gauges()[i]
		}
		equal(t, "gauges", gauges, v.Gauges)
	}
	if v.Sweep.N > 0 {
		hits := map[string]int{}
		for i := range v.Sweep.N {
			hits[at(i*(math.MaxUint64/v.Sweep.N), 0)]++
		}
		equal(t, "sweep", hits, v.Sweep.Hits)
	}
}

func TestVectors_RingHash(t *testing.T) {
	eachVector(t, "ring-hash", func(t *testing.T, v hashVector) {
		for name, fields := range v.spellings("RING_HASH", "ring_hash_lb_config", "ring_hash.v3.RingHash") {
			t.Run(name, func(t *testing.T) { v.check(t, fields) })
		}
	})
}

func TestVectors_Maglev(t *testing.T) {
	eachVector(t, "maglev", func(t *testing.T, v hashVector) {
		for name, fields := range v.spellings("MAGLEV", "maglev_lb_config", "maglev.v3.Maglev") {
			t.Run(name, func(t *testing.T) { v.check(t, fields) })
		}
	})
}

func TestVectors_Subsets(t *testing.T) {
	file := readVectors[struct {
		Source   json.RawMessage
		Metadata map[string]json.RawMessage `json:"host_metadata"`
		Config   json.RawMessage            `json:"lb_subset_config"`
		Cases    []struct {
			Route, Merged *structpb.Struct
			Weighted      *structpb.Struct `json:"weighted_cluster"`
			Hosts         []string
		}
	}](t, "subsets")
	inside := func(object json.RawMessage) string { return string(object[1 : len(object)-1]) }
	var specs []spec
	for _, name := range slices.Sorted(maps.Keys(file.Metadata)) {
		specs = append(specs, spec{name: name, labels: inside(file.Metadata[name])})
	}
	for _, fields := range []string{
		"lb_subset_config: " + string(file.Config),
		typed("subset.v3.Subset", inside(file.Config)+", subset_lb_policy: "+policies("round_robin.v3.RoundRobin", "")),
	} {
		b := balancer(t, fields, specs...)
		for i, c := range file.Cases {
			if c.Merged != nil {
				if got, want := NewCriteria(c.Route, c.Weighted), NewCriteria(c.Merged); !slices.Equal(got.labels, want.labels) {
					t.Errorf("case %d: merged into %v, want %v", i, got, want)
				}
				continue
			}
			want := shares{}
			for _, name := range c.Hosts {
				want[name] = 1
			}
			if len(want) == 0 {
				want[""] = 1
			}
			checkShares(t, b, request{Subset: NewCriteria(c.Route)}, want)
		}
	}
}
