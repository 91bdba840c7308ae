// Package setfilterstate is Envoy's set_filter_state, as an HTTP and as a network filter. It notes strings about a request or a
// connection, for routes, hash policies, other filters and logs to read.
package setfilterstate

import (
	"cmp"
	"context"
	"fmt"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_filter_state/v3"
	networkv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/set_filter_state/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

var fields = &config.Fields{Include: []*config.Fields{stream.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.set_filter_state.v3.Config", Works: "on_request_headers clear_route_cache"},
	{Message: "envoy.extensions.filters.network.set_filter_state.v3.Config", Works: "on_new_connection on_downstream_tls_handshake"},
	{
		Message: "envoy.extensions.filters.common.set_filter_state.v3.FilterStateValue",
		Works:   "object_key format_string skip_if_empty",
		Ignored: "read_only",
		Partly: map[string]string{
			"factory_key":          "envoy.string and envoy.hashable_string",
			"shared_with_upstream": "for envoy.string, which nothing upstream reads",
		},
	},
}}

// Definition returns the HTTP filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(httpv3.Config)), Fields: fields, KeepsNothing: true, Build: build}
}

// NetworkDefinition returns the network filter.
func NetworkDefinition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(networkv3.Config)), Fields: fields, Network: buildNetwork}
}

type value struct {
	key                 string
	text                *stream.Template
	hashable, skipEmpty bool
}

type values []value

func newValues(list []*commonv3.FilterStateValue, r config.Report, field string) (vs values) {
	for i, cfg := range list {
		r := r.Index(field, i)
		v := value{key: cfg.GetObjectKey(), text: stream.NewTemplate(cfg.GetFormatString(), r.At("format_string")), skipEmpty: cfg.GetSkipIfEmpty()}
		switch factory := cmp.Or(cfg.GetFactoryKey(), v.key); factory {
		case "envoy.string":
		case "envoy.hashable_string":
			v.hashable = true
		default:
			r.Unsupported("factory_key", "filter state of the kind "+factory)
		}
		if v.hashable && cfg.GetSharedWithUpstream() != commonv3.FilterStateValue_NONE {
			r.Unsupported("shared_with_upstream", "keeping upstream connections apart by filter state")
		}
		vs = append(vs, v)
	}
	return vs
}

func (vs values) set(info *stream.Info) {
	for _, v := range vs {
		text := string(v.text.Append(nil, info))
		var entry fmt.Stringer = stream.Text(text)
		if v.hashable {
			entry = stream.HashableText(text)
		}
		if text != "" || !v.skipEmpty {
			info.SetFilterState(v.key, entry)
		}
	}
}

// level is the HTTP filter at one level of a route table. It sets its own values, and then those of each level in turn.
type level struct {
	values  values
	reroute bool
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	return level{}.below(ctx.Report, typed, filter.Level{})
}

func (l level) below(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(httpv3.Config)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	l.values = append(l.values[:len(l.values):len(l.values)], newValues(cfg.GetOnRequestHeaders(), r, "on_request_headers")...)
	l.reroute = l.reroute || cfg.GetClearRouteCache()
	request := func(x *filter.Exchange) *filter.Reply {
		l.values.set(&x.Info)
		if l.reroute {
			x.Reroute()
		}
		return nil
	}
	return &filter.Filter{PerRoute: l.below, Hooks: filter.Hooks{Request: request, Explain: filter.Edits(request)}}
}

// buildNetwork sets both lists at once, since a filter gets a connection only after its handshake.
func buildNetwork(fc *lds.FilterContext, typed *anypb.Any) (lds.Filter, error) {
	cfg := new(networkv3.Config)
	fc.Report.Unpack(typed, cfg)
	all := append(newValues(cfg.GetOnNewConnection(), fc.Report, "on_new_connection"),
		newValues(cfg.GetOnDownstreamTlsHandshake(), fc.Report, "on_downstream_tls_handshake")...)
	next := fc.Next()
	set := func(conn *lds.Conn) {
		info := stream.NewInfo(conn)
		all.set(info)
		conn.FilterState = info.State
	}
	fc.Explain(func(d *lds.DryRun, name string) {
		set(d.Conn)
		d.Note("network filter", name, "sets its filter state")
	})
	return func(ctx context.Context, conn *lds.Conn) {
		set(conn)
		next(ctx, conn)
	}, nil
}
