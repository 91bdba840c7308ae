package upstream

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	dnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	forwardv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dynamic_forward_proxy/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Build reads a cluster that r has decoded. It has no side effects and keeps no reference to c, so call it on any
// goroutine. If r then holds an error, drop the result.
func (m *Manager) Build(c *clusterv3.Cluster, r config.Report) *Version {
	v := &Version{
		manager:      m,
		name:         c.GetName(),
		statName:     cmp.Or(c.GetAltStatName(), c.GetName()),
		policy:       lb.Parse(c, r),
		limits:       new(parseLimits(c.GetCircuitBreakers(), r.At("circuit_breakers"))),
		connector:    m.parseConnector(c, r),
		http:         pool.ParseOptions(c, r),
		cutOnFail:    c.GetCloseConnectionsOnHostHealthFailure(),
		removeAtOnce: c.GetIgnoreHealthOnHostRemoval(),
	}
	v.shareSettings()
	for i, f := range c.GetFilters() {
		r.Index("filters", i).Skip(f.GetName(), f.GetTypedConfig(), false)
	}
	v.parseType(c, r)
	v.parseHashPolicy(r)

	checks := health.Parse(c.GetHealthChecks(), r)
	outliers := outlier.Parse(c.GetOutlierDetection(), r.At("outlier_detection"))
	if v.aggregate != nil || v.originalDst != nil {
		v.checkOwnPolicy(c, r)
		return v
	}
	if v.policy.Policy == lb.ClusterProvided && (c.GetClusterType() == nil || v.dns != nil) { // an unknown type may provide one
		r.Invalid("lb_policy", "CLUSTER_PROVIDED needs an ORIGINAL_DST, aggregate or dynamic forward proxy cluster")
	}
	v.balancer, v.bounded = lb.New[*Host](v.policy, m.zones), v.policy.Bounded()
	if checks != nil {
		v.checks = newChecks(checks, r)
	}
	if outliers != nil {
		v.ejections = &ejections{config: outliers}
	}
	return v
}

// checkOwnPolicy judges a cluster of a type that picks hosts without a balancer.
func (v *Version) checkOwnPolicy(c *clusterv3.Cluster, r config.Report) {
	kind := "an aggregate cluster"
	if v.originalDst != nil && v.originalDst.forward != nil {
		kind = "a dynamic forward proxy"
	} else if v.originalDst != nil {
		kind = "an ORIGINAL_DST cluster"
	}
	if v.originalDst != nil && v.policy.Policy != lb.ClusterProvided {
		r.Unsupported("lb_policy", kind+" with a policy other than CLUSTER_PROVIDED")
	}
	if p := v.policy.Policy; v.aggregate != nil && p != lb.ClusterProvided && p != lb.RoundRobin { // the latter may mean unset
		r.Ignore("lb_policy", "the members of an aggregate cluster pick by their own policies")
	}
	if len(v.policy.OverrideHeaders) > 0 && v.aggregate != nil {
		r.Unsupported("load_balancing_policy", "override_host in "+kind)
	}
	if c.GetLoadAssignment() != nil && v.originalDst != nil {
		r.Invalid("load_assignment", "%s has no endpoints", kind)
	} else if c.GetLoadAssignment() != nil {
		r.Ignore("load_assignment", "an aggregate cluster has no endpoints of its own")
	}
	if len(c.GetHealthChecks()) > 0 {
		r.Ignore("health_checks", "health checks do not steer "+kind)
	}
	if c.GetOutlierDetection() != nil {
		r.Ignore("outlier_detection", "outlier detection does not steer "+kind)
	}
}

// parseType sets up the source of the cluster's hosts.
func (v *Version) parseType(c *clusterv3.Cluster, r config.Report) {
	switch kind := c.GetType(); {
	case c.GetClusterType() != nil:
		v.parseCustomType(c, r)
	case kind == clusterv3.Cluster_EDS:
		v.eds, v.serviceName = true, c.GetEdsClusterConfig().GetServiceName()
		if c.GetLoadAssignment() != nil {
			r.Ignore("load_assignment", "an EDS cluster gets its endpoints from the control plane")
		}
	case kind == clusterv3.Cluster_STRICT_DNS, kind == clusterv3.Cluster_LOGICAL_DNS:
		v.parseDNS(c, legacyDNS(c, r), r)
	case kind == clusterv3.Cluster_ORIGINAL_DST:
		v.originalDst = parseOriginalDst(c)
	default:
		v.parseEndpoints(c, assignment.RejectNames, r)
	}
	if !v.eds && c.GetEdsClusterConfig() != nil {
		r.Invalid("eds_cluster_config", "is only for an EDS cluster")
	}
	if v.originalDst == nil || c.GetClusterType() != nil {
		reportInert(c, r, "an ORIGINAL_DST cluster", "original_dst_lb_config", "cleanup_interval")
	}
	if v.dns == nil {
		reportInert(c, r, "a DNS cluster", "wait_for_warm_on_init")
	}
	if v.dns == nil || c.GetClusterType() != nil {
		reportInert(c, r, "a STRICT_DNS or LOGICAL_DNS cluster",
			"dns_refresh_rate", "dns_failure_refresh_rate", "dns_jitter", "respect_dns_ttl", "dns_lookup_family",
			"dns_resolvers", "use_tcp_for_dns_lookups", "dns_resolution_config", "typed_dns_resolver_config")
	}
}

// reportInert reports those of the fields that are set, though only another kind of cluster reads them.
func reportInert(c *clusterv3.Cluster, r config.Report, kind string, fields ...protoreflect.Name) {
	m := c.ProtoReflect()
	declared := m.Descriptor().Fields()
	for _, name := range fields {
		if m.Has(declared.ByName(name)) {
			r.Ignore(string(name), string(name)+" does nothing outside "+kind)
		}
	}
}

func (v *Version) parseCustomType(c *clusterv3.Cluster, r config.Report) {
	cfg, at := c.GetClusterType().GetTypedConfig(), r.At("cluster_type.typed_config")
	aggregated, resolved, forwarded := new(aggregatev3.ClusterConfig), new(dnsv3.DnsCluster), new(forwardv3.ClusterConfig)
	switch name, typ := c.GetClusterType().GetName(), config.TypeName(cfg); {
	case typ == proto.MessageName(aggregated), typ == "" && name == "envoy.clusters.aggregate":
		at.Unpack(cfg, aggregated)
		v.aggregate = &aggregate{names: aggregated.GetClusters()}
	case typ == proto.MessageName(resolved), typ == "" && name == "envoy.cluster.dns":
		if at.Unpack(cfg, resolved) {
			v.parseDNS(c, typedDNS(resolved, at), r)
		}
	case typ == proto.MessageName(forwarded):
		if at.Unpack(cfg, forwarded) {
			v.parseForward(forwarded, at)
		}
	default:
		r.Unsupported("cluster_type", "cluster type "+name)
	}
}

func (v *Version) parseEndpoints(c *clusterv3.Cluster, names assignment.Names, r config.Report) {
	r = r.At("load_assignment")
	if v.assigned = assignment.FromProto(c.GetLoadAssignment(), names, r); v.assigned != nil {
		r.Fail("endpoints", v.checkPriorities(v.assigned))
	}
}
