// Package matcher is Envoy's ExtensionWithMatcher, which wraps an HTTP filter and skips it for the requests that an xDS
// matcher picks.
//
// The matcher is asked once for each exchange, before the first of the filter's hooks. It can read the request, but not the response.
package matcher

import (
	"net/http"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	matchingv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	actionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match/tree"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

var fields = &config.Fields{Include: []*config.Fields{expr.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.common.matching.v3.ExtensionWithMatcher", Works: "matcher xds_matcher extension_config"},
	{Message: "envoy.extensions.common.matching.v3.ExtensionWithMatcherPerRoute", Works: "xds_matcher"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(matchingv3.ExtensionWithMatcher)), Fields: fields, Build: build}
}

// wrapper is the filter as it stands at one level of a route table.
type wrapper struct {
	env   expr.Env
	name  string
	inner *filter.Filter                       // nil if it is left out
	skips tree.Matcher[*stream.Info, struct{}] // nil skips every request, as in Envoy
	runs  *filter.Slot[decision]
}

type decision uint8

const (
	undecided decision = iota
	run
	skip
)

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(matchingv3.ExtensionWithMatcher)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	w := wrapper{env: expr.NewEnv(ctx.FilterContext), name: cfg.GetExtensionConfig().GetName(), runs: new(filter.Slot[decision])}
	w.inner = ctx.Nested(r.At("extension_config.typed_config"), w.name, cfg.GetExtensionConfig().GetTypedConfig())
	if cfg.GetXdsMatcher() != nil {
		w.compile(cfg.GetXdsMatcher(), r.At("xds_matcher"))
	} else if older := cfg.GetMatcher(); older != nil {
		w.compile(tree.FromEnvoy(older, r), r.At("matcher"))
	}
	return w.filter()
}

func (w *wrapper) compile(m *xdsmatcherv3.Matcher, r config.Report) {
	w.skips = tree.New(m, r, w.env.Inputs(true), func(action *xdscorev3.TypedExtensionConfig, r config.Report) (skip struct{}) {
		if typ := config.TypeName(action.GetTypedConfig()); typ != proto.MessageName(new(actionv3.SkipFilter)) {
			r.UnsupportedExtension("", action.GetName(), typ)
		}
		return skip
	})
}

// perRoute takes either a new matcher or configuration for the wrapped filter. A level keeps the other from above.
func (w wrapper) perRoute(r config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
	cfg := new(matchingv3.ExtensionWithMatcherPerRoute)
	switch {
	case config.TypeName(typed) == proto.MessageName(cfg):
		if r.Unpack(typed, cfg) && cfg.GetXdsMatcher() != nil {
			w.compile(cfg.GetXdsMatcher(), r.At("xds_matcher"))
		}
		if w.inner == nil || !w.inner.ReadsLevels || level.Cors == nil && len(level.RateLimits) == 0 {
			return w.filter()
		}
		typed = nil
	case w.inner == nil:
		r.Skip(w.name, typed, false)
		return nil
	case w.inner.PerRoute == nil:
		r.Invalid("", "the filter %s takes no per-route configuration", w.name)
		return nil
	}
	if below := w.inner.PerRoute(r, typed, level); below != nil {
		w.inner = below
	}
	return w.filter()
}

func (w wrapper) filter() *filter.Filter {
	f := &filter.Filter{PerRoute: w.perRoute, ReadsLevels: w.inner != nil && w.inner.ReadsLevels}
	if w.inner == nil || w.skips == nil {
		return f
	}
	if request := w.inner.Request; request != nil || w.inner.Response != nil || w.inner.End != nil {
		f.Request = func(x *filter.Exchange) *filter.Reply {
			if w.applies(x) && request != nil {
				return request(x)
			}
			return nil
		}
		f.Explain = w.explain
	}
	if response := w.inner.Response; response != nil {
		f.Response = func(x *filter.Exchange, resp *http.Response) {
			if w.applies(x) {
				response(x, resp)
			}
		}
	}
	if end := w.inner.End; end != nil {
		f.End = func(x *filter.Exchange) {
			if w.applies(x) {
				end(x)
			}
		}
	}
	return f
}

func (w wrapper) explain(x *filter.Exchange) filter.Verdict {
	if !w.applies(x) {
		return filter.Verdict{Text: "is skipped by its matcher"}
	}
	return w.inner.DryRun(x)
}

func (w wrapper) applies(x *filter.Exchange) bool {
	d := w.runs.Get(x)
	if d == undecided {
		d = run
		if _, skipped := w.skips(&x.Info); skipped {
			d = skip
		}
		w.runs.Set(x, d)
	}
	return d == run
}
