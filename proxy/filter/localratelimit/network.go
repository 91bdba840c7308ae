package localratelimit

import (
	"context"

	networkv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/local_ratelimit/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/share"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
)

var networkFields = &config.Fields{Rules: []config.Rule{
	{Message: "envoy.extensions.filters.network.local_ratelimit.v3.LocalRateLimit", Works: "stat_prefix token_bucket runtime_enabled share_key"},
	bucketRule,
}}

// NetworkDefinition returns the network filter, which closes the connections that are over its limit. A share_key holds
// among the filters that one definition builds.
func NetworkDefinition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(networkv3.LocalRateLimit)), Fields: networkFields, Denies: true, Network: new(network).build}
}

type network struct {
	shared share.Registry[shareKey, *bucket]
}

type shareKey struct {
	name string
	spec bucketSpec
}

func (n *network) build(fc *lds.FilterContext, typed *anypb.Any) (lds.Filter, error) {
	r, cfg, next := fc.Report, new(networkv3.LocalRateLimit), fc.Next()
	if !r.Unpack(typed, cfg) {
		return func(context.Context, *lds.Conn) {}, nil
	}
	spec := newBucketSpec(cfg.GetTokenBucket(), r.At("token_bucket"))
	tokens := spec.new()
	if name := cfg.GetShareKey(); name != "" {
		var release func()
		tokens, release = n.shared.Acquire(shareKey{name, spec}, func() (*bucket, func()) { return spec.new(), nil })
		fc.OnClose(release)
	}
	enabled := r.RuntimeFlag(cfg.GetRuntimeEnabled())
	limited := fc.Stats().Counter("local_rate_limit.{envoy_local_network_ratelimit_prefix}.rate_limited", cfg.GetStatPrefix())
	fc.Explain(func(d *lds.DryRun, name string) {
		switch left, _ := tokens.level(); {
		case !enabled.Load():
			d.Note("network filter", name, "is not enabled")
		case left == 0:
			d.Fail("network filter", name, "closes it: its bucket has none of %d tokens", spec.size)
		default:
			d.Note("network filter", name, "allows it: its bucket has %d of %d tokens", left, spec.size)
		}
	})
	return func(ctx context.Context, conn *lds.Conn) {
		if enabled.Load() && !tokens.take(1) {
			limited.Add(1)
			fc.NoteDenial(conn, "local_rate_limited")
			return
		}
		next(ctx, conn)
	}, nil
}
