package upstream

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/outlier"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// builder makes one version.
type builder struct {
	*Version
	cluster *clusterv3.Cluster
	wire    []byte
	context extension.Context
}

// Build reads a cluster that r has decoded from wire, and returns it with the source of its hosts. It has no side effects,
// so call it on any goroutine. It keeps nothing of wire or of c, whose metadata may be left out. Unless r is then usable,
// drop the result; otherwise call [Version.Rebind].
func (m *Manager) Build(c *clusterv3.Cluster, wire []byte, r config.Report) (*Version, extension.Source) {
	v := &Version{
		manager:   m,
		name:      c.GetName(),
		statName:  cmp.Or(c.GetAltStatName(), c.GetName()),
		connector: m.parseConnector(c, r),
		cutOnFail: c.GetCloseConnectionsOnHostHealthFailure(),
		ordinary:  true,
	}
	b := &builder{v, c, wire, extension.Context{Cluster: c, TLS: v.connector.socket.IsTLS(), Go: m.goExtension}}
	v.limits = m.limits.Share(new(parseLimits(c.GetCircuitBreakers(), r.At("circuit_breakers"))), func(a, b *[routingPriorities]limits) bool { return *a == *b })
	b.parseProtocols(r)
	for i, f := range c.GetFilters() {
		r.Index("filters", i).Skip(f.GetName(), f.GetTypedConfig(), false)
	}
	source := b.discover(r)
	policy := lb.Parse(c, b, &m.tables, r)
	v.policy = m.policies.Share(policy, (*lb.Config).Same)
	v.ordinary = v.ordinary && v.policy != policy
	v.parseHashPolicy(r)
	v.hosts = b.hostsOf(source, r)
	b.reportInert(source, r)
	return v, source
}

// parseProtocols leaves to the program the protocol options that it has declared, and reads the rest as HTTP's.
func (b *builder) parseProtocols(r config.Report) {
	c, declared := b.cluster, b.manager.options.Extensions.ProtocolOptions
	all := c.GetTypedExtensionProtocolOptions()
	if len(declared) > 0 || all[hostOptionsType] != nil {
		c.TypedExtensionProtocolOptions = maps.Clone(all)
		delete(c.TypedExtensionProtocolOptions, hostOptionsType) // the connector has read it
		for _, name := range slices.Sorted(maps.Keys(all)) {
			if fields, ok := declared[config.TypeURL(all[name])]; ok {
				checkOptions(all[name], fields, r.At("typed_extension_protocol_options["+name+"]"))
				delete(c.TypedExtensionProtocolOptions, name)
			}
		}
	}
	b.http = pool.ParseOptions(c, r)
	c.TypedExtensionProtocolOptions = all
	if b.http != nil && b.http.HashPolicy() == nil { // protobuf messages do not suit DeepEqual
		b.http = b.manager.httpOptions.Share(b.http, func(a, b *pool.Options) bool { return reflect.DeepEqual(a, b) })
	}
}

// checkOptions can judge only a message whose type is linked.
func checkOptions(options *anypb.Any, fields *config.Fields, r config.Report) {
	if linked, err := protoregistry.GlobalTypes.FindMessageByName(config.TypeName(options)); err == nil && fields != nil {
		r.With(fields).Unpack(options, linked.New().Interface())
	}
}

// discover builds the cluster's type. It returns nil if that fails.
func (b *builder) discover(r config.Report) extension.Source {
	c, m := b.cluster, b.manager
	key, at, custom := clusterTypes[c.GetType()], r, c.GetClusterType()
	if custom != nil {
		key, at = cmp.Or(config.TypeURL(custom.GetTypedConfig()), custom.GetName()), r.At("cluster_type.typed_config")
	}
	d, foreign := find(m.options.Extensions.Discovery, m.builtIn.Discovery, key)
	b.context.Endpoints = m.noEndpoints
	if d.Build == nil {
		r.Unsupported("cluster_type", "cluster type "+cmp.Or(custom.GetName(), key))
		return nil
	}
	if listed := c.GetLoadAssignment(); listed != nil && c.GetType() != clusterv3.Cluster_EDS {
		endpoints := assignment.FromProto(listed, d.ResolvesNames, r.At("load_assignment"))
		if endpoints == nil {
			return nil
		}
		r.Fail("load_assignment.endpoints", b.checkPriorities(endpoints))
		b.context.Endpoints = endpoints
	}
	source := extend(b, d.Build, d.Fields, foreign, custom.GetTypedConfig(), at)
	switch source.(type) {
	case extension.Listed, extension.Watched, extension.Assigned, extension.OnDemand, extension.Aggregate:
		return source
	}
	if r.Err() == nil {
		at.Invalid("", "the cluster type gave %T as its source of hosts", source)
	}
	return nil
}

func (b *builder) hostsOf(source extension.Source, r config.Report) hostSet {
	c := b.cluster
	checks := health.Parse(c.GetHealthChecks(), b.buildProbe, r)
	outliers := outlier.Parse(c.GetOutlierDetection(), r.At("outlier_detection"))
	switch s := source.(type) {
	case extension.Aggregate:
		b.checkAggregate(r)
		return &aggregate{version: b.Version, names: slices.Clone(s.Clusters), byAttempt: s.ByAttempt}
	case extension.OnDemand:
		b.checkOnDemand(r)
		if s.VerifyNames {
			b.http = b.http.WithAutoNames()
		}
		return newDestinations(b.Version, s)
	}
	if b.policy.ClusterProvided && source != nil { // an unknown type may provide one
		r.Invalid("lb_policy", "CLUSTER_PROVIDED needs an ORIGINAL_DST, aggregate or dynamic forward proxy cluster")
	}
	set := &balanced{Version: b.Version, balancer: lb.New[*Host](b.policy, b.manager.zones), removeAtOnce: c.GetIgnoreHealthOnHostRemoval()}
	if checks != nil {
		set.checks = newChecks(checks, r)
	}
	b.wantsSuccesses = outliers != nil || b.policy.Observer != nil
	if outliers != nil {
		set.ejections = &ejections{config: outliers}
	}
	switch s := source.(type) {
	case extension.Listed:
		var err error
		set.assigned, err = b.accept(s.Endpoints)
		if r.Err() == nil {
			r.Fail("cluster_type", err)
		}
	case extension.Watched:
		set.watcher = newWatcher(set, s, config.Or(c.GetWaitForWarmOnInit(), true), r)
	case extension.Assigned:
		set.subscribed, set.serviceName = true, s.ServiceName
		if c.GetLoadAssignment() != nil {
			r.Ignore("load_assignment", "an EDS cluster gets its endpoints from the control plane")
		}
	}
	return set
}

func (b *builder) checkAggregate(r config.Report) {
	const kind = "an aggregate cluster"
	if c := b.cluster; !b.policy.ClusterProvided && (c.GetLbPolicy() != clusterv3.Cluster_ROUND_ROBIN || c.GetLoadBalancingPolicy() != nil) {
		r.Ignore("lb_policy", "the members of an aggregate cluster pick by their own policies")
	}
	if len(b.policy.OverrideHeaders) > 0 {
		r.Unsupported("load_balancing_policy", "override_host in "+kind)
	}
	if b.cluster.GetLoadAssignment() != nil {
		r.Ignore("load_assignment", "an aggregate cluster has no endpoints of its own")
	}
	b.reportHealth(kind, r)
}

func (b *builder) checkOnDemand(r config.Report) {
	kind := "a cluster of hosts on demand"
	if b.cluster.GetType() == clusterv3.Cluster_ORIGINAL_DST {
		kind = "an ORIGINAL_DST cluster"
	}
	if !b.policy.ClusterProvided {
		r.Unsupported("lb_policy", kind+" with a policy other than CLUSTER_PROVIDED")
	}
	if b.cluster.GetLoadAssignment() != nil {
		r.Invalid("load_assignment", "%s has no endpoints", kind)
	}
	b.reportHealth(kind, r)
}

func (b *builder) reportHealth(kind string, r config.Report) {
	if len(b.cluster.GetHealthChecks()) > 0 {
		r.Ignore("health_checks", "health checks do not steer "+kind)
	}
	if b.cluster.GetOutlierDetection() != nil {
		r.Ignore("outlier_detection", "outlier detection does not steer "+kind)
	}
}

// reportInert reports the fields that are set, though only another type of cluster reads them.
func (b *builder) reportInert(source extension.Source, r config.Report) {
	m, kind := b.cluster.ProtoReflect(), b.cluster.GetType()
	if b.connector.capsRequests() && b.balanced() == nil {
		r.Unsupported("typed_extension_protocol_options["+hostOptionsType+"].value.max_requests", "max_requests in a cluster that lists no hosts of its own")
	}
	report := func(kind string, fields ...protoreflect.Name) {
		for _, name := range fields {
			if m.Has(clusterMessage.Fields().ByName(name)) {
				r.Ignore(string(name), string(name)+" does nothing outside "+kind)
			}
		}
	}
	if _, assigned := source.(extension.Assigned); !assigned && source != nil && b.cluster.GetEdsClusterConfig() != nil {
		r.Invalid("eds_cluster_config", "is only for an EDS cluster")
	}
	if kind != clusterv3.Cluster_ORIGINAL_DST {
		report("an ORIGINAL_DST cluster", "original_dst_lb_config", "cleanup_interval")
	}
	if _, watched := source.(extension.Watched); !watched {
		report("a DNS cluster", "wait_for_warm_on_init")
	}
	if kind != clusterv3.Cluster_STRICT_DNS && kind != clusterv3.Cluster_LOGICAL_DNS {
		report("a STRICT_DNS or LOGICAL_DNS cluster",
			"dns_refresh_rate", "dns_failure_refresh_rate", "dns_jitter", "respect_dns_ttl", "dns_lookup_family",
			"dns_resolvers", "use_tcp_for_dns_lookups", "dns_resolution_config", "typed_dns_resolver_config")
	}
}
