package lb

import (
	"cmp"
	"net/http"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	providedv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/cluster_provided/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/common/v3"
	leastrequestv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	maglevv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/maglev/v3"
	overridev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/override_host/v3"
	randomv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/random/v3"
	ringhashv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/ring_hash/v3"
	roundrobinv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/round_robin/v3"
	subsetv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/subset/v3"
	wrrlocalityv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/wrr_locality/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
)

// maxWrappers bounds how deeply policies may hold other policies.
const maxWrappers = 4

// typedPolicy returns an empty configuration of that type, or nil if Hearth lacks the policy.
func typedPolicy(name protoreflect.FullName) proto.Message {
	for _, m := range [...]proto.Message{
		(*roundrobinv3.RoundRobin)(nil), (*leastrequestv3.LeastRequest)(nil), (*randomv3.Random)(nil),
		(*ringhashv3.RingHash)(nil), (*maglevv3.Maglev)(nil), (*providedv3.ClusterProvided)(nil),
		(*wrrlocalityv3.WrrLocality)(nil), (*subsetv3.Subset)(nil), (*overridev3.OverrideHost)(nil),
	} {
		if proto.MessageName(m) == name {
			return m.ProtoReflect().New().Interface()
		}
	}
	return nil
}

// parseTyped applies the first policy that Hearth has.
func (c *Config) parseTyped(list *clusterv3.LoadBalancingPolicy, r config.Report, depth int) {
	if depth > maxWrappers {
		r.Invalid("", "policies are nested more than %d deep", maxWrappers)
		return
	}
	var lacking []string
	for i, policy := range list.GetPolicies() {
		extension := policy.GetTypedExtensionConfig()
		name := config.TypeName(extension.GetTypedConfig())
		m := typedPolicy(name)
		if m == nil {
			lacking = append(lacking, cmp.Or(string(name), extension.GetName(), "an unnamed policy"))
			continue
		}
		for j, name := range lacking {
			r.Index("policies", j).Ignore("", name+" is passed over for a later load balancing policy")
		}
		if r := r.Index("policies", i).At("typed_extension_config.typed_config"); r.Unpack(extension.GetTypedConfig(), m) {
			c.setTyped(m, r, depth)
		}
		return
	}
	if lacking == nil {
		r.Invalid("policies", "at least one policy is required")
		return
	}
	r.Unsupported("policies", "load balancing policy "+strings.Join(lacking, ", "))
}

func (c *Config) setTyped(policy proto.Message, r config.Report, depth int) {
	switch m := policy.(type) {
	case *roundrobinv3.RoundRobin:
		c.setSlowStart(m.GetSlowStartConfig(), r)
		c.setLocality(m.GetLocalityLbConfig(), r)
	case *leastrequestv3.LeastRequest:
		c.setLeastRequest(m, r)
		c.fullScan = m.GetSelectionMethod() == leastrequestv3.LeastRequest_FULL_SCAN
		c.setSlowStart(m.GetSlowStartConfig(), r)
		c.setLocality(m.GetLocalityLbConfig(), r)
	case *randomv3.Random:
		c.Policy = Random
		c.setLocality(m.GetLocalityLbConfig(), r)
	case *ringhashv3.RingHash:
		c.setRing(m, r)
		c.hash.murmur = m.GetHashFunction() == ringhashv3.RingHash_MURMUR_HASH_2
		c.setHashing(m) // the deprecated fields, which the message below replaces
		c.setTypedHashing(m.GetConsistentHashingLbConfig(), m.GetLocalityWeightedLbConfig() != nil)
	case *maglevv3.Maglev:
		c.setMaglev(m.GetTableSize(), r)
		c.setTypedHashing(m.GetConsistentHashingLbConfig(), m.GetLocalityWeightedLbConfig() != nil)
	case *providedv3.ClusterProvided:
		c.Policy = ClusterProvided
	case *wrrlocalityv3.WrrLocality:
		c.localityWeighted = true
		c.parseTyped(m.GetEndpointPickingPolicy(), r.At("endpoint_picking_policy"), depth+1)
	case *overridev3.OverrideHost:
		if c.subsets != nil {
			r.Unsupported("", "override_host inside a subset")
		}
		for i, source := range m.GetOverrideHostSources() {
			if source.GetHeader() == "" && source.GetMetadata() == nil {
				r.Index("override_host_sources", i).Invalid("header", "is required")
			}
			c.OverrideHeaders = append(c.OverrideHeaders, http.CanonicalHeaderKey(source.GetHeader()))
		}
		if c.parseTyped(m.GetFallbackPolicy(), r.At("fallback_policy"), depth+1); c.Policy == ClusterProvided {
			r.Unsupported("fallback_policy", "override_host over cluster_provided")
		}
	case *subsetv3.Subset:
		if c.subsets != nil {
			r.Unsupported("", "subsets of subsets")
		}
		c.subsets = parseSubsets(legacySubsets(m), m.GetAllowRedundantKeys(), r)
		c.parseTyped(m.GetSubsetLbPolicy(), r.At("subset_lb_policy"), depth+1)
	}
}

func (c *Config) setTypedHashing(m *commonv3.ConsistentHashingLbConfig, localityWeighted bool) {
	c.localityWeighted = c.localityWeighted || localityWeighted
	if m != nil {
		c.setHashing(m)
		c.HashPolicy = m.GetHashPolicy()
	}
}

func (c *Config) setLocality(m *commonv3.LocalityLbConfig, r config.Report) {
	zone := m.GetZoneAwareLbConfig()
	if zone == nil {
		c.localityWeighted = c.localityWeighted || m.GetLocalityWeightedLbConfig() != nil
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

// legacySubsets converts the typed message to the older one, whose enums have the same numbers.
func legacySubsets(m *subsetv3.Subset) *clusterv3.Cluster_LbSubsetConfig {
	legacy := &clusterv3.Cluster_LbSubsetConfig{
		FallbackPolicy:         clusterv3.Cluster_LbSubsetConfig_LbSubsetFallbackPolicy(m.GetFallbackPolicy()),
		MetadataFallbackPolicy: clusterv3.Cluster_LbSubsetConfig_LbSubsetMetadataFallbackPolicy(m.GetMetadataFallbackPolicy()),
		DefaultSubset:          m.GetDefaultSubset(),
		LocalityWeightAware:    m.GetLocalityWeightAware(),
		ScaleLocalityWeight:    m.GetScaleLocalityWeight(),
		PanicModeAny:           m.GetPanicModeAny(),
		ListAsAny:              m.GetListAsAny(),
	}
	for _, s := range m.GetSubsetSelectors() {
		legacy.SubsetSelectors = append(legacy.SubsetSelectors, &clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector{
			Keys:                s.GetKeys(),
			SingleHostPerSubset: s.GetSingleHostPerSubset(),
			FallbackPolicy:      clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_LbSubsetSelectorFallbackPolicy(s.GetFallbackPolicy()),
			FallbackKeysSubset:  s.GetFallbackKeysSubset(),
		})
	}
	return legacy
}
