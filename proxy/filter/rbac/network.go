package rbac

import (
	"context"

	networkv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

const networkNamespace = "envoy.filters.network.rbac"

// NetworkDefinition returns the network filter.
func NetworkDefinition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(networkv3.RBAC)), Fields: fields, Denies: true, Network: buildNetwork}
}

func buildNetwork(fc *lds.FilterContext, typed *anypb.Any) (lds.Filter, error) {
	r, cfg, next := fc.Report, new(networkv3.RBAC), fc.Next()
	if !r.Unpack(typed, cfg) {
		return func(context.Context, *lds.Conn) {}, nil
	}
	c, scope := compiler{env: expr.NewEnv(fc)}, fc.Stats()
	name, shadowPrefix := statName{"{envoy_rbac_prefix}.rbac", []string{cfg.GetStatPrefix()}}, cfg.GetShadowRulesStatPrefix()
	g := &guard{
		enforced: mode{engine: c.engine(cfg.GetRules(), cfg.GetMatcher(), "", r), counters: newCounters(scope, name, "")},
		shadow: mode{
			engine:   c.engine(cfg.GetShadowRules(), cfg.GetShadowMatcher(), "shadow_", r),
			counters: newCounters(scope, name.with("envoy_rbac_rules_prefix", shadowPrefix), "shadow_"),
		},
	}
	g.shadow.writeTo(networkNamespace, shadowPrefix+"shadow")
	fc.Explain(g.explainConnection)
	delay, log := r.Duration("delay_deny", cfg.GetDelayDeny(), 0), fc.Logger
	return func(ctx context.Context, conn *lds.Conn) {
		info := stream.NewInfo(conn)
		denial := g.check(info)
		conn.Metadata = info.Metadata
		if denial == nil {
			next(ctx, conn)
			return
		}
		conn.Details = denial.Details
		fc.NoteDenial(conn, denial.Details)
		log.Debug("a connection is denied", "client", conn.RemoteAddr(), "details", denial.Details)
		backoff.Sleep(ctx, delay)
	}, nil
}
