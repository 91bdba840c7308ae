package upstream

import (
	"context"
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/discovery"
	"github.com/hearth/hearth/upstream/internal/health"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/policy"
	"github.com/hearth/hearth/upstream/internal/probe"
)

// Discovery is a cluster type, which a cluster names in cluster_type. Package [extension] has the contract.
type Discovery struct {
	// Fields judges the configuration that Build unpacks.
	Fields *config.Fields
	// Build says where one cluster's hosts come from.
	Build func(extension.Context, config.Report) extension.Source
	// ResolvesNames lets the cluster's load_assignment have host names in place of addresses.
	ResolvesNames bool
}

// Policy is a way to choose among eligible hosts, which a cluster names in load_balancing_policy. Package [extension] has
// the contract.
type Policy struct {
	// Fields judges the configuration that Build unpacks.
	Fields *config.Fields
	// Build reads one cluster's settings.
	Build func(extension.Context, config.Report) extension.Balancing
}

// Checker is a kind of health check, which a cluster names in custom_health_check. Package [extension] has the contract.
type Checker struct {
	// Fields judges the configuration that Build unpacks.
	Fields *config.Fields
	// Build reads one cluster's settings.
	Build func(extension.Context, config.Report) extension.Probe
}

// Extensions is what a program adds to the built-in ones, or replaces them with, by the type URL of the configuration.
type Extensions struct {
	Discovery map[string]Discovery
	Policies  map[string]Policy
	Checkers  map[string]Checker
	// ProtocolOptions lists the entries of typed_extension_protocol_options that the program reads, with their rules.
	ProtocolOptions map[string]*config.Fields
}

// The cluster types that have no typed configuration go by Envoy's names.
var clusterTypes = map[clusterv3.Cluster_DiscoveryType]string{
	clusterv3.Cluster_STATIC:       "envoy.cluster.static",
	clusterv3.Cluster_STRICT_DNS:   "envoy.cluster.strict_dns",
	clusterv3.Cluster_LOGICAL_DNS:  "envoy.cluster.logical_dns",
	clusterv3.Cluster_EDS:          "envoy.cluster.eds",
	clusterv3.Cluster_ORIGINAL_DST: "envoy.cluster.original_dst",
}

func builtIn(eds Discovery, lookup resolvers) Extensions {
	const clusters = "type.googleapis.com/envoy.extensions.clusters."
	const policies = "type.googleapis.com/envoy.extensions.load_balancing_policies."
	names := discovery.NewDNS(lookup.names)
	olderDNS := Discovery{Fields: discovery.Fields, Build: names.Older, ResolvesNames: true}
	typedDNS := Discovery{Fields: discovery.Fields, Build: names.Typed, ResolvesNames: true}
	aggregate := Discovery{Fields: discovery.Fields, Build: discovery.Aggregate, ResolvesNames: true}
	return Extensions{
		Discovery: map[string]Discovery{
			clusterTypes[clusterv3.Cluster_STATIC]:       {Build: discovery.Static},
			clusterTypes[clusterv3.Cluster_STRICT_DNS]:   olderDNS,
			clusterTypes[clusterv3.Cluster_LOGICAL_DNS]:  olderDNS,
			clusterTypes[clusterv3.Cluster_EDS]:          eds,
			clusterTypes[clusterv3.Cluster_ORIGINAL_DST]: {Fields: discovery.Fields, Build: discovery.OriginalDst},

			"envoy.cluster.dns":                                 typedDNS,
			clusters + "dns.v3.DnsCluster":                      typedDNS,
			"envoy.clusters.aggregate":                          aggregate,
			clusters + "aggregate.v3.ClusterConfig":             aggregate,
			clusters + "dynamic_forward_proxy.v3.ClusterConfig": {Fields: discovery.Fields, Build: names.Forward},
			clusters + "composite.v3.ClusterConfig":             {Fields: discovery.Fields, Build: discovery.Composite, ResolvesNames: true},
			discovery.SRVType:                                   {Fields: discovery.Fields, Build: names.SRV(lookup.services), ResolvesNames: true},
		},
		Policies: map[string]Policy{
			lb.RoundRobin:   {policy.Fields, policy.RoundRobin},
			lb.LeastRequest: {policy.Fields, policy.LeastRequest},
			lb.Random:       {policy.Fields, policy.Random},
			lb.RingHash:     {policy.Fields, policy.RingHash},
			lb.Maglev:       {policy.Fields, policy.Maglev},

			policies + "client_side_weighted_round_robin.v3.ClientSideWeightedRoundRobin": {policy.Fields, policy.ClientSideWeighted},
			policies + "peak_ewma.v3alpha.PeakEwma":                                       {policy.Fields, policy.PeakEWMA},
			policies + "pick_first.v3.PickFirst":                                          {policy.Fields, policy.PickFirst},
		},
		Checkers: map[string]Checker{
			health.HTTP: {probe.Fields, probe.HTTP},
			health.TCP:  {probe.Fields, probe.TCP},
			health.GRPC: {probe.Fields, probe.GRPC},
		},
	}
}

// find prefers the program's extension, and says whether it is that.
func find[T any](given, builtIn map[string]T, key string) (found T, foreign bool) {
	if found, ok := given[key]; ok {
		return found, true
	}
	return builtIn[key], false
}

// HasPolicy is for [lb.Policies].
func (b *builder) HasPolicy(typeURL string) bool {
	p, _ := find(b.manager.options.Extensions.Policies, b.manager.builtIn.Policies, typeURL)
	return p.Build != nil
}

// BuildPolicy is for [lb.Policies].
func (b *builder) BuildPolicy(typeURL string, typed *anypb.Any, r config.Report) extension.Balancing {
	p, foreign := find(b.manager.options.Extensions.Policies, b.manager.builtIn.Policies, typeURL)
	return extend(b, p.Build, p.Fields, foreign, typed, r)
}

func (b *builder) buildProbe(typeURL string, typed *anypb.Any, r config.Report) extension.Probe {
	c, foreign := find(b.manager.options.Extensions.Checkers, b.manager.builtIn.Checkers, typeURL)
	if c.Build == nil || typed != nil && !foreign { // the built-in ones have fields of their own
		r.Unsupported("", "health check "+string(config.TypeName(typed)))
		return extension.Probe{}
	}
	return extend(b, c.Build, c.Fields, foreign, typed, r)
}

// extend calls an extension's Build. One that is foreign gets a copy of the cluster, and a limited time.
func extend[T any](b *builder, build func(extension.Context, config.Report) T, fields *config.Fields, foreign bool, typed *anypb.Any, r config.Report) T {
	x := b.context
	x.Config = typed
	if fields != nil {
		r = r.With(fields)
	}
	if !foreign {
		return build(x, r)
	}
	b.ordinary = false
	x.Cluster = new(clusterv3.Cluster)
	r.Fail("", proto.Unmarshal(b.wire, x.Cluster))
	return confine(build, x, r)
}

func confine[T any](build func(extension.Context, config.Report) T, x extension.Context, r config.Report) T {
	own := r.Fork()
	built, err := guard.Timed(func() (T, error) { return build(x, own), nil }, nil)
	if err != nil {
		r.Fail("", fmt.Errorf("the extension's Build: %w", err))
		return built
	}
	r.Merge(own)
	return built
}

// launch is [extension.Context.Go].
func (m *Manager) launch(f func(context.Context)) bool {
	return m.loop.Go(func(ctx context.Context) {
		if _, err := guard.Until(ctx, func() (struct{}, error) { f(ctx); return struct{}{}, nil }); err != nil {
			m.options.Logger.Error("an extension's goroutine failed", "error", err)
		}
	})
}

// IsForeign is for [lb.Policies].
func (b *builder) IsForeign(typeURL string) bool {
	_, given := b.manager.options.Extensions.Policies[typeURL]
	return given
}
