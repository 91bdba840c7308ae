package lb

import (
	"math"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
)

// Policy is how the last choice among hosts is made.
type Policy uint8

// The policies. Under ClusterProvided the type of the cluster picks, and needs no balancer.
const (
	RoundRobin Policy = iota
	LeastRequest
	Random
	RingHash
	Maglev
	ClusterProvided
)

// String returns the policy's name in lb_policy.
func (p Policy) String() string {
	return [...]string{"ROUND_ROBIN", "LEAST_REQUEST", "RANDOM", "RING_HASH", "MAGLEV", "CLUSTER_PROVIDED"}[p]
}

// The limits on what configuration may ask for. Those on tables are Envoy's.
const (
	maxRingSize   = 8_388_608
	maxMaglevSize = 5_000_011
	maxChoices    = 10_000
)

// Config is how one cluster balances. Nobody may change it.
type Config struct {
	scalars
	// HashPolicy is a typed hash policy's own way to hash a request, which replaces the route's.
	HashPolicy []*routev3.RouteAction_HashPolicy
	// OverrideHeaders, in canonical form, may name hosts that the caller takes before it asks the balancer.
	OverrideHeaders []string

	subsets *subsetConfig // nil for none
}

// scalars is the part of a Config that == can compare.
type scalars struct {
	Policy            Policy
	IgnoreNewHosts    bool // ignore_new_hosts_until_first_hc: such hosts are to be given as [Excluded]
	CloseOnHostChange bool // close_connections_on_host_set_change
	PanicThreshold    int  // percent; 0 turns panic off

	localityWeighted bool
	fullScan         bool    // least request
	choices          uint32  // least request
	bias             float64 // least request
	slowStart        slowStartConfig
	zone             zoneConfig
	hash             hashConfig
}

// Same reports whether one configuration can stand in for the other. False proves nothing.
func (c *Config) Same(o *Config) bool {
	plain := func(c *Config) bool { return c.HashPolicy == nil && c.OverrideHeaders == nil && c.subsets == nil }
	return c.scalars == o.scalars && plain(c) && plain(o)
}

type slowStartConfig struct {
	window     time.Duration // 0 for none
	aggression float64
	minWeight  float64 // 0 to 1
}

type zoneConfig struct {
	percent        int // of picks to which zone-aware routing applies
	minClusterSize uint64
	forceLocal     int // with this many healthy hosts in the node's locality, all picks stay there; 0 for off
	failOnPanic    bool
	byWeight       bool
}

type hashConfig struct {
	minRing, maxRing, tableSize uint64
	balanceFactor               uint32 // percent; 0 for no bound
	murmur, useHostname         bool
}

// Hashes reports whether picks use [Request.Hash].
func (c *Config) Hashes() bool { return c.Policy == RingHash || c.Policy == Maglev }

// SlowStarts reports whether picks use [Member.Since].
func (c *Config) SlowStarts() bool { return c.slowStart.window > 0 }

// Bounded reports whether picks use [Request.Active].
func (c *Config) Bounded() bool { return c.hash.balanceFactor > 0 }

// Parse reads the balancing fields of a cluster, which the caller has validated and checked against the support table.
// The result is never nil, but is fit for use only if nothing was rejected.
func Parse(cluster *clusterv3.Cluster, r config.Report) *Config {
	common := cluster.GetCommonLbConfig()
	c := &Config{scalars: scalars{
		IgnoreNewHosts:    common.GetIgnoreNewHostsUntilFirstHc(),
		CloseOnHostChange: common.GetCloseConnectionsOnHostSetChange(),
		PanicThreshold:    percent(common.GetHealthyPanicThreshold(), 50, r, "common_lb_config.healthy_panic_threshold"),
		zone:              zoneConfig{percent: 100, minClusterSize: 6},
	}}
	if typed := cluster.GetLoadBalancingPolicy(); typed != nil {
		c.parseTyped(typed, r.At("load_balancing_policy"), 0)
		checkSuperseded(cluster, r)
	} else {
		c.parseLegacy(cluster, r)
	}
	if c.subsets != nil && c.Policy == ClusterProvided {
		r.Invalid("lb_subset_config", "cannot be combined with CLUSTER_PROVIDED")
	}
	return c
}

// checkSuperseded judges the older fields beside a load_balancing_policy, as Envoy does.
func checkSuperseded(cluster *clusterv3.Cluster, r config.Report) {
	const conflict = "cannot be combined with load_balancing_policy"
	if cluster.GetLbSubsetConfig() != nil {
		r.Invalid("lb_subset_config", conflict)
	}
	common := cluster.GetCommonLbConfig()
	if common.GetZoneAwareLbConfig() != nil {
		r.Invalid("common_lb_config.zone_aware_lb_config", conflict)
	}
	if common.GetLocalityWeightedLbConfig() != nil {
		r.Invalid("common_lb_config.locality_weighted_lb_config", conflict)
	}
	if common.GetConsistentHashingLbConfig() != nil {
		r.Invalid("common_lb_config.consistent_hashing_lb_config", conflict)
	}
	if field, _ := legacyConfig(cluster); field != "" {
		r.Ignore(field, field+" is superseded by load_balancing_policy")
	}
}

// legacyConfig returns the *_lb_config field that is set, if any, and the policy that it is for.
func legacyConfig(cluster *clusterv3.Cluster) (field string, policy Policy) {
	switch cluster.GetLbConfig().(type) {
	case *clusterv3.Cluster_RoundRobinLbConfig_:
		return "round_robin_lb_config", RoundRobin
	case *clusterv3.Cluster_LeastRequestLbConfig_:
		return "least_request_lb_config", LeastRequest
	case *clusterv3.Cluster_RingHashLbConfig_:
		return "ring_hash_lb_config", RingHash
	case *clusterv3.Cluster_MaglevLbConfig_:
		return "maglev_lb_config", Maglev
	}
	return "", 0
}

func (c *Config) parseLegacy(cluster *clusterv3.Cluster, r config.Report) {
	switch cluster.GetLbPolicy() {
	case clusterv3.Cluster_ROUND_ROBIN:
		if slow := cluster.GetRoundRobinLbConfig().GetSlowStartConfig(); slow != nil {
			c.setSlowStart(slow, r.At("round_robin_lb_config"))
		}
	case clusterv3.Cluster_LEAST_REQUEST:
		m, r := cluster.GetLeastRequestLbConfig(), r.At("least_request_lb_config")
		c.setLeastRequest(m, r)
		c.setSlowStart(m.GetSlowStartConfig(), r)
	case clusterv3.Cluster_RANDOM:
		c.Policy = Random
	case clusterv3.Cluster_RING_HASH:
		m := cluster.GetRingHashLbConfig()
		c.setRing(m, r.At("ring_hash_lb_config"))
		c.hash.murmur = m.GetHashFunction() == clusterv3.Cluster_RingHashLbConfig_MURMUR_HASH_2
	case clusterv3.Cluster_MAGLEV:
		c.setMaglev(cluster.GetMaglevLbConfig().GetTableSize(), r.At("maglev_lb_config"))
	case clusterv3.Cluster_CLUSTER_PROVIDED:
		c.Policy = ClusterProvided
	default:
		r.Invalid("lb_policy", "%s needs a load_balancing_policy", cluster.GetLbPolicy())
	}
	if field, policy := legacyConfig(cluster); field != "" && policy != c.Policy {
		r.Ignore(field, field+" has no effect under another lb_policy")
	}

	common := cluster.GetCommonLbConfig()
	c.localityWeighted = common.GetLocalityWeightedLbConfig() != nil
	if zone := common.GetZoneAwareLbConfig(); zone != nil && c.Hashes() {
		r.Ignore("common_lb_config.zone_aware_lb_config", "zone_aware_lb_config has no effect under a hash policy")
	} else if zone != nil {
		c.setZoneAware(zone, r.At("common_lb_config.zone_aware_lb_config"))
	}
	if hashing := common.GetConsistentHashingLbConfig(); c.Hashes() {
		c.setHashing(hashing)
	} else if hashing != nil {
		r.Ignore("common_lb_config.consistent_hashing_lb_config", "consistent_hashing_lb_config has no effect without a hash policy")
	}
	if m := cluster.GetLbSubsetConfig(); m != nil {
		c.subsets = parseSubsets(m, false, r.At("lb_subset_config"))
	}
}

// What the legacy and the typed messages have in common.
type (
	slowStartMessage interface {
		GetSlowStartWindow() *durationpb.Duration
		GetAggression() *corev3.RuntimeDouble
		GetMinWeightPercent() *typev3.Percent
	}
	leastRequestMessage interface {
		GetChoiceCount() *wrapperspb.UInt32Value
		GetActiveRequestBias() *corev3.RuntimeDouble
	}
	ringMessage interface {
		GetMinimumRingSize() *wrapperspb.UInt64Value
		GetMaximumRingSize() *wrapperspb.UInt64Value
	}
	hashingMessage interface {
		GetUseHostnameForHashing() bool
		GetHashBalanceFactor() *wrapperspb.UInt32Value
	}
	zoneAwareMessage interface {
		GetRoutingEnabled() *typev3.Percent
		GetMinClusterSize() *wrapperspb.UInt64Value
		GetFailTrafficOnPanic() bool
	}
)

func (c *Config) setSlowStart(m slowStartMessage, r config.Report) {
	c.slowStart = slowStartConfig{
		window:     m.GetSlowStartWindow().AsDuration(),
		aggression: 1,
		minWeight:  float64(percent(m.GetMinWeightPercent(), 10, r, "slow_start_config.min_weight_percent")) / 100,
	}
	if c.slowStart.window < 0 {
		r.Invalid("slow_start_config.slow_start_window", "must not be negative")
	}
	if aggression := m.GetAggression(); aggression.GetDefaultValue() > 0 {
		c.slowStart.aggression = aggression.GetDefaultValue()
	} else if aggression != nil {
		r.Ignore("slow_start_config.aggression", "an aggression that is not above 0 counts as 1")
	}
}

func (c *Config) setLeastRequest(m leastRequestMessage, r config.Report) {
	c.Policy, c.choices, c.bias = LeastRequest, 2, 1
	if count := m.GetChoiceCount(); count != nil {
		c.choices = count.GetValue()
	}
	if c.choices < 2 || c.choices > maxChoices {
		r.Invalid("choice_count", "must be from 2 to %d", maxChoices)
	}
	if bias := m.GetActiveRequestBias(); bias != nil && bias.GetDefaultValue() >= 0 {
		c.bias = bias.GetDefaultValue()
	} else if bias != nil {
		r.Ignore("active_request_bias", "an active_request_bias below 0 counts as 1")
	}
}

func (c *Config) setRing(m ringMessage, r config.Report) {
	c.Policy = RingHash
	c.hash.minRing, c.hash.maxRing = valueOr(m.GetMinimumRingSize(), 1024), valueOr(m.GetMaximumRingSize(), maxRingSize)
	switch {
	case c.hash.maxRing > maxRingSize:
		r.Invalid("maximum_ring_size", "must be at most %d", maxRingSize)
	case c.hash.minRing == 0 || c.hash.minRing > c.hash.maxRing:
		r.Invalid("minimum_ring_size", "%d is not from 1 to the maximum_ring_size, %d", c.hash.minRing, c.hash.maxRing)
	}
}

func (c *Config) setMaglev(size *wrapperspb.UInt64Value, r config.Report) {
	c.Policy, c.hash.tableSize = Maglev, valueOr(size, 65537)
	switch {
	case c.hash.tableSize > maxMaglevSize:
		r.Invalid("table_size", "must be at most %d", maxMaglevSize)
	case size != nil && !isPrime(c.hash.tableSize):
		r.Invalid("table_size", "%d is not prime", c.hash.tableSize)
	}
}

func (c *Config) setHashing(m hashingMessage) {
	c.hash.useHostname, c.hash.balanceFactor = m.GetUseHostnameForHashing(), m.GetHashBalanceFactor().GetValue()
}

func (c *Config) setZoneAware(m zoneAwareMessage, r config.Report) {
	c.zone.percent = percent(m.GetRoutingEnabled(), 100, r, "routing_enabled")
	c.zone.minClusterSize, c.zone.failOnPanic = valueOr(m.GetMinClusterSize(), 6), m.GetFailTrafficOnPanic()
}

// percent drops the fraction, as Envoy does. An empty message is 0, not the default.
func percent(p *typev3.Percent, byDefault int, r config.Report, field string) int {
	switch {
	case p == nil:
		return byDefault
	case math.IsNaN(p.GetValue()): // validation lets it through
		r.Invalid(field, "must be a number")
		return byDefault
	}
	return int(p.GetValue())
}

func valueOr(v *wrapperspb.UInt64Value, byDefault uint64) uint64 {
	if v == nil {
		return byDefault
	}
	return v.GetValue()
}
