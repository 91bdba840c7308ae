// Package alpn is Istio's ALPN override, which tells a peer's sidecar that HTTP follows. Without it the peer may take HTTP for
// TCP and leave out its HTTP policies, so package proxy always links it.
package alpn

import (
	"strings"

	"google.golang.org/protobuf/types/known/anypb"
	alpnpb "istio.io/api/envoy/config/filter/http/alpn/v2alpha1"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/upstream"
)

const maxProtocolName = 255

var fields = &config.Fields{Rules: []config.Rule{
	{Message: "istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig", Works: "alpn_override"},
	{Message: "istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig.AlpnOverride", Works: "upstream_protocol alpn_override"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(alpnpb.FilterConfig)), Fields: fields, KeepsNothing: true, Build: build}
}

// build has no use for the entry of HTTP/1.0, which is never spoken to a host.
func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	cfg := new(alpnpb.FilterConfig)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	lists := map[alpnpb.FilterConfig_Protocol][]string{}
	for i, entry := range cfg.GetAlpnOverride() {
		for j, name := range entry.GetAlpnOverride() {
			if name == "" || len(name) > maxProtocolName || strings.Contains(name, ",") {
				ctx.Report.Index("alpn_override", i).Index("alpn_override", j).Invalid("", "want 1 to %d bytes, without a comma", maxProtocolName)
			}
		}
		if _, listed := lists[entry.GetUpstreamProtocol()]; !listed {
			lists[entry.GetUpstreamProtocol()] = entry.GetAlpnOverride()
		}
	}
	override := upstream.NewALPNOverride(lists[alpnpb.FilterConfig_HTTP11], lists[alpnpb.FilterConfig_HTTP2])
	request := func(x *filter.Exchange) *filter.Reply {
		if !optsOut(x.Cluster) {
			x.Hint.OverrideALPN = override
		}
		return nil
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: request, Explain: filter.Edits(request)}}
}

// optsOut reports whether istiod has turned the override off for a cluster, as for a host outside the mesh.
func optsOut(c *upstream.Cluster) bool {
	return c != nil && c.Metadata().GetFilterMetadata()["istio"].GetFields()["alpn_override"].GetStringValue() == "false"
}
