package lb

import (
	"math"
	"reflect"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/common/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/orca"
)

// The type URLs of the policies that lb_policy can name.
const (
	RoundRobin   = policyURL + "round_robin.v3.RoundRobin"
	LeastRequest = policyURL + "least_request.v3.LeastRequest"
	Random       = policyURL + "random.v3.Random"
	RingHash     = policyURL + "ring_hash.v3.RingHash"
	Maglev       = policyURL + "maglev.v3.Maglev"

	policyURL = "type.googleapis.com/" + policyPackage
)

// Policies builds the policies of one cluster.
type Policies interface {
	HasPolicy(typeURL string) bool
	// IsForeign reports whether a policy is the program's own.
	IsForeign(typeURL string) bool
	// BuildPolicy gets a nil configuration for lb_policy.
	BuildPolicy(typeURL string, typed *anypb.Any, r config.Report) extension.Balancing
}

// Config is how one cluster balances. Nobody may change it.
type Config struct {
	scalars
	// Algorithm is nil under ClusterProvided.
	Algorithm extension.Algorithm
	// Observer is the algorithm, if that wants results.
	Observer extension.Observer
	// LoadObserver is the algorithm, if that wants ORCA reports. They come from responses, unless there is a LoadStream.
	LoadObserver extension.LoadObserver
	LoadStream   *extension.LoadStream
	// LoadMetrics names what goes from those in responses into load reports.
	LoadMetrics []string
	// Gauges names the values of [Balancer.Gauges].
	Gauges []string
	// HashPolicy is a typed hash policy's own way to hash a request, which replaces the route's.
	HashPolicy []*routev3.RouteAction_HashPolicy
	// OverrideHeaders, in canonical form, may name hosts that the caller takes before it asks the balancer.
	OverrideHeaders []string

	subsets *subsetConfig // nil for none
}

// scalars is the part of a Config that == can compare.
type scalars struct {
	ClusterProvided   bool // the type of the cluster picks, and needs no balancer
	IgnoreNewHosts    bool // ignore_new_hosts_until_first_hc: such hosts are to be given as [Excluded]
	CloseOnHostChange bool // close_connections_on_host_set_change
	Foreign           bool // the policy is the program's own, and so may block
	Hashes            bool // picks use [Request.Hash]
	UsesSince         bool // picks use [Member.Since]
	UsesActive        bool // picks use [Request.Active]

	localityWeighted bool
	overridable      uint8 // a bit for each HealthStatus
	random           randomSubset
	panicThreshold   int // percent; 0 turns panic off
	zone             zoneConfig
	budget           *Budget
	runtime          *config.Runtime
}

type zoneConfig struct {
	chance         config.Chance // that zone-aware routing applies to a pick
	minClusterSize uint64
	forceLocal     int // with this many healthy hosts in the node's locality, all picks stay there; 0 for off
	failOnPanic    bool
	byWeight       bool
}

// Envoy's runtime keys, which override the configuration of every cluster.
const (
	panicThresholdKey = "upstream.healthy_panic_threshold"
	zonePercentKey    = "upstream.zone_routing.enabled"
	zoneSizeKey       = "upstream.zone_routing.min_cluster_size"
)

// PanicThreshold is in percent. 0 turns panic off.
func (c *Config) PanicThreshold() int {
	return int(min(c.runtime.Uint(panicThresholdKey, uint64(c.panicThreshold)), 100))
}

// MayOverride reports whether a request may name a host of this health.
func (c *Config) MayOverride(status corev3.HealthStatus) bool {
	return c.overridable>>uint32(status)&1 != 0
}

func overridable(set *corev3.HealthStatusSet) (bits uint8) {
	if set == nil {
		return 1<<corev3.HealthStatus_UNKNOWN | 1<<corev3.HealthStatus_HEALTHY | 1<<corev3.HealthStatus_DEGRADED
	}
	for _, status := range set.GetStatuses() {
		bits |= 1 << uint32(status)
	}
	return bits
}

// Same reports whether one configuration can stand in for the other. False proves nothing.
func (c *Config) Same(o *Config) bool {
	plain := func(c *Config) bool {
		return c.HashPolicy == nil && c.OverrideHeaders == nil && c.subsets == nil && c.LoadStream == nil
	}
	return c.scalars == o.scalars && plain(c) && plain(o) && slices.Equal(c.Gauges, o.Gauges) && slices.Equal(c.LoadMetrics, o.LoadMetrics) &&
		(c.Algorithm == nil || reflect.ValueOf(c.Algorithm).Comparable()) && c.Algorithm == o.Algorithm
}

// Parse reads the balancing fields of a cluster, which the caller has validated and judged. The result is never nil,
// but is fit for use only if nothing was rejected.
func Parse(cluster *clusterv3.Cluster, policies Policies, budget *Budget, r config.Report) *Config {
	common := cluster.GetCommonLbConfig()
	c := &Config{scalars: scalars{
		IgnoreNewHosts:    common.GetIgnoreNewHostsUntilFirstHc(),
		CloseOnHostChange: common.GetCloseConnectionsOnHostSetChange(),
		panicThreshold:    percent(common.GetHealthyPanicThreshold(), 50, r, "common_lb_config.healthy_panic_threshold"),
		zone:              zoneConfig{chance: config.Always, minClusterSize: 6},
		overridable:       overridable(common.GetOverrideHostStatus()),
		budget:            budget,
		runtime:           r.Runtime(),
	}}
	c.LoadMetrics = cluster.GetLrsReportEndpointMetrics()
	for i, name := range c.LoadMetrics {
		if !orca.IsMetric(name) {
			r.Index("lrs_report_endpoint_metrics", i).Ignore("", "a name that no load report can have")
		}
	}
	if typed := cluster.GetLoadBalancingPolicy(); typed != nil {
		c.parseTyped(typed, policies, r.At("load_balancing_policy"), 0)
		checkSuperseded(cluster, r)
	} else {
		c.parseLegacy(cluster, policies, r)
	}
	if c.subsets != nil && c.ClusterProvided {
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
func legacyConfig(cluster *clusterv3.Cluster) (field, typeURL string) {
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
	return "", ""
}

var legacyPolicies = map[clusterv3.Cluster_LbPolicy]string{
	clusterv3.Cluster_ROUND_ROBIN: RoundRobin, clusterv3.Cluster_LEAST_REQUEST: LeastRequest, clusterv3.Cluster_RANDOM: Random,
	clusterv3.Cluster_RING_HASH: RingHash, clusterv3.Cluster_MAGLEV: Maglev,
}

func (c *Config) parseLegacy(cluster *clusterv3.Cluster, policies Policies, r config.Report) {
	typeURL := legacyPolicies[cluster.GetLbPolicy()]
	switch {
	case typeURL != "":
		c.setPolicy(policies, typeURL, nil, r)
	case cluster.GetLbPolicy() == clusterv3.Cluster_CLUSTER_PROVIDED:
		c.ClusterProvided = true
	default:
		r.Invalid("lb_policy", "%s needs a load_balancing_policy", cluster.GetLbPolicy())
	}
	if field, owner := legacyConfig(cluster); field != "" && owner != typeURL {
		r.Ignore(field, field+" has no effect under another lb_policy")
	}

	common := cluster.GetCommonLbConfig()
	c.localityWeighted = c.localityWeighted || common.GetLocalityWeightedLbConfig() != nil
	if zone := common.GetZoneAwareLbConfig(); zone != nil && c.Hashes {
		r.Ignore("common_lb_config.zone_aware_lb_config", "zone_aware_lb_config has no effect under a hash policy")
	} else if zone != nil {
		c.setZoneAware(zone, r.At("common_lb_config.zone_aware_lb_config"))
	}
	if common.GetConsistentHashingLbConfig() != nil && !c.Hashes {
		r.Ignore("common_lb_config.consistent_hashing_lb_config", "consistent_hashing_lb_config has no effect without a hash policy")
	}
	if m := cluster.GetLbSubsetConfig(); m != nil {
		c.subsets = parseSubsets(m, false, r.At("lb_subset_config"))
	}
}

func (c *Config) setPolicy(policies Policies, typeURL string, typed *anypb.Any, r config.Report) {
	b := policies.BuildPolicy(typeURL, typed, r)
	c.Foreign = policies.IsForeign(typeURL)
	if b.Algorithm == nil && r.Err() == nil {
		r.Invalid("", "the policy has no Algorithm")
	}
	c.Algorithm, c.Gauges, c.HashPolicy = b.Algorithm, b.Gauges, b.HashPolicy
	c.Observer, _ = b.Algorithm.(extension.Observer)
	c.LoadObserver, _ = b.Algorithm.(extension.LoadObserver)
	c.LoadStream = b.LoadStream
	c.Hashes, c.UsesSince, c.UsesActive = b.Hashing, b.UsesSince, b.UsesActive

	zone := b.Locality.GetZoneAwareLbConfig()
	if zone == nil {
		c.localityWeighted = c.localityWeighted || b.Locality.GetLocalityWeightedLbConfig() != nil
		return
	}
	r = r.At("locality_lb_config.zone_aware_lb_config")
	if c.localityWeighted {
		r.Invalid("", "cannot be combined with wrr_locality")
	}
	c.setZoneAware(zone, r)
	c.zone.byWeight = zone.GetLocalityBasis() == commonv3.LocalityLbConfig_ZoneAwareLbConfig_HEALTHY_HOSTS_WEIGHT
	if force := zone.GetForceLocalZone(); force != nil || zone.GetForceLocalityDirectRouting() {
		c.zone.forceLocal = max(1, int(force.GetMinSize().GetValue()))
	}
}

// zoneAwareMessage is the older or the typed ZoneAwareLbConfig.
type zoneAwareMessage interface {
	GetRoutingEnabled() *typev3.Percent
	GetMinClusterSize() *wrapperspb.UInt64Value
	GetFailTrafficOnPanic() bool
}

func (c *Config) setZoneAware(m zoneAwareMessage, r config.Report) {
	c.zone.chance = config.Chance(percent(m.GetRoutingEnabled(), 100, r, "routing_enabled")) * config.Always / 100
	c.zone.minClusterSize, c.zone.failOnPanic = config.Or(m.GetMinClusterSize(), uint64(6)), m.GetFailTrafficOnPanic()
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
