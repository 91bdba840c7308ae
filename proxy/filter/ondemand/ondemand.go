// Package ondemand is Envoy's on_demand filter. It lets a request fetch the virtual host (VHDS), the route table of its scope,
// and the cluster (on-demand CDS) that it needs.
package ondemand

import (
	ondemandv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/on_demand/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

const pkg = "envoy.extensions.filters.http.on_demand.v3."

var fields = &config.Fields{Rules: []config.Rule{
	{Message: pkg + "OnDemand", Works: "odcds"},
	{Message: pkg + "PerRouteConfig", Works: "odcds"},
	{Message: pkg + "OnDemandCds", Works: "source timeout"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs((*ondemandv3.OnDemand)(nil)), Fields: fields, Build: build}
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	cfg := new(ondemandv3.OnDemand)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	return &filter.Filter{
		Hooks: hooks(ctx, ctx.Report, cfg.GetOdcds()), FetchesRoutes: true,
		PerRoute: func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
			cfg := new(ondemandv3.PerRouteConfig)
			if !r.Unpack(typed, cfg) {
				return nil
			}
			return &filter.Filter{Hooks: hooks(ctx, r, cfg.GetOdcds())}
		},
	}
}

// hooks leaves the reply to the router if the cluster does not come, as Envoy does.
func hooks(ctx *filter.Context, r config.Report, cfg *ondemandv3.OnDemandCds) filter.Hooks {
	if cfg == nil {
		return filter.Hooks{}
	}
	fetch := ctx.OnDemandClusters(r.At("odcds"), "source", cfg.GetSource(), cfg.GetTimeout())
	return filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
		if x.Cluster == nil {
			return nil
		}
		if err := fetch(x.Context(), x.Cluster); err != nil {
			x.UpstreamError = err
		}
		return nil
	}, Explain: explain}
}

func explain(x *filter.Exchange) filter.Verdict {
	if x.Cluster == nil || x.Cluster.Exists() {
		return filter.Verdict{Text: "has no cluster to fetch"}
	}
	v := filter.Untried("ask the control plane for the cluster")(x)
	v.FetchesCluster = true
	return v
}
