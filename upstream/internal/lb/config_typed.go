package lb

import (
	"cmp"
	"net/http"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	providedv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/cluster_provided/v3"
	overridev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/override_host/v3"
	subsettingv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/random_subsetting/v3"
	subsetv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/subset/v3"
	wrrlocalityv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/wrr_locality/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
)

// maxWrappers bounds how deeply policies may hold other policies.
const maxWrappers = 4

// step returns an empty configuration of that type if it sets one of the steps before the policy, and otherwise nil.
func step(name protoreflect.FullName) proto.Message {
	for _, m := range [...]proto.Message{
		(*providedv3.ClusterProvided)(nil), (*wrrlocalityv3.WrrLocality)(nil), (*subsetv3.Subset)(nil), (*overridev3.OverrideHost)(nil),
		(*subsettingv3.RandomSubsetting)(nil),
	} {
		if proto.MessageName(m) == name {
			return m.ProtoReflect().New().Interface()
		}
	}
	return nil
}

// parseTyped applies the first entry that is implemented.
func (c *Config) parseTyped(list *clusterv3.LoadBalancingPolicy, policies Policies, r config.Report, depth int) {
	if depth > maxWrappers {
		r.Fail("", config.OverLimit("policies are nested more than %d deep", maxWrappers))
		return
	}
	var lacking []string
	for i, entry := range list.GetPolicies() {
		typed := entry.GetTypedExtensionConfig().GetTypedConfig()
		name, typeURL := config.TypeName(typed), config.TypeURL(typed)
		m := step(name)
		if m == nil && !policies.HasPolicy(typeURL) {
			lacking = append(lacking, cmp.Or(string(name), entry.GetTypedExtensionConfig().GetName(), "an unnamed policy"))
			continue
		}
		for j, name := range lacking {
			r.Index("policies", j).Ignore("", name+" is passed over for a later load balancing policy")
		}
		r := r.Index("policies", i).At("typed_extension_config.typed_config")
		if policies.HasPolicy(typeURL) {
			c.setPolicy(policies, typeURL, typed, r)
		} else if r.Unpack(typed, m) {
			c.setStep(m, policies, r, depth+1)
		}
		return
	}
	if lacking == nil {
		r.Invalid("policies", "at least one policy is required")
		return
	}
	r.Unsupported("policies", "load balancing policy "+strings.Join(lacking, ", "))
}

func (c *Config) setStep(step proto.Message, policies Policies, r config.Report, depth int) {
	switch m := step.(type) {
	case *providedv3.ClusterProvided:
		c.ClusterProvided = true
	case *wrrlocalityv3.WrrLocality:
		c.localityWeighted = true
		c.parseTyped(m.GetEndpointPickingPolicy(), policies, r.At("endpoint_picking_policy"), depth)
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
		c.parseTyped(m.GetFallbackPolicy(), policies, r.At("fallback_policy"), depth)
		if c.ClusterProvided {
			r.Unsupported("fallback_policy", "override_host over cluster_provided")
		}
	case *subsettingv3.RandomSubsetting:
		if c.subsets != nil || c.random.size > 0 {
			r.Unsupported("", "random_subsetting inside a subset")
		}
		c.random = randomSubset{size: config.Count(m.GetSubsetSize(), 0), byLocality: c.localityWeighted}
		c.parseTyped(m.GetChildPolicy(), policies, r.At("child_policy"), depth)
		if c.ClusterProvided {
			r.Unsupported("child_policy", "random_subsetting over cluster_provided")
		}
	case *subsetv3.Subset:
		if c.subsets != nil {
			r.Unsupported("", "subsets of subsets")
		}
		c.subsets = parseSubsets(legacySubsets(m), m.GetAllowRedundantKeys(), r)
		c.parseTyped(m.GetSubsetLbPolicy(), policies, r.At("subset_lb_policy"), depth)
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
