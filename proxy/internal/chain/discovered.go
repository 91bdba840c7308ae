package chain

import (
	"cmp"
	"net/http"
	"sync"
	"sync/atomic"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

var (
	noConfig     = &filter.Reply{Status: http.StatusInternalServerError, Details: "missing_filter_config", Flag: stream.NoFilterConfig}
	filterClosed = &filter.Reply{Status: http.StatusServiceUnavailable, Details: "filter_closed", Flag: stream.NoFilterConfig}
)

type version = lds.ExtensionVersion[*filter.Filter]

// discovered is a filter that comes by ECDS. An exchange keeps the version that it first meets.
type discovered struct {
	name      string
	extension *lds.Extension[*filter.Filter]
	rules     config.Report
	held      filter.Slot[*binding]
}

// placement is a discovered filter at one level of a route table. Tables and filters change apart, so the level's configuration
// is given to a version when the first request meets both.
type placement struct {
	*discovered
	above  *placement // nil at the connection manager
	config *anypb.Any // may be nil
	level  filter.Level

	mu    sync.Mutex // held to bind
	bound atomic.Pointer[binding]
}

// binding is one version at one level.
type binding struct {
	version *version // nil if there is none
	filter  *filter.Filter
	refusal *filter.Reply // set in place of the filter
}

// discover is build for an entry that has config_discovery.
func (b *Builder) discover(r config.Report, cfg *hcmv3.HttpFilter) *filter.Filter {
	name, optional, source := cfg.GetName(), cfg.GetIsOptional(), cfg.GetConfigDiscovery()
	if r.Skipped(name) {
		r.Skip(name, nil, false)
		return nil
	}
	fc := b.Context
	outer := fc.Report
	defer func() { fc.Report = outer }()
	fc.Report = r.At("config_discovery")
	denies := false
	for _, url := range source.GetTypeUrls() {
		def := b.Definitions[config.TypeURL(&anypb.Any{TypeUrl: url})]
		denies = denies || def == nil || def.Denies
		if def != nil && def.Fields != nil {
			b.LevelFields = append(b.LevelFields, def.Fields)
		}
	}
	if denies {
		fc.Guard(name)
	}
	prefix, limits, definitions := b.StatPrefix, b.HeaderLimits, b.Definitions
	d := &discovered{name: name, rules: r.Fork()}
	d.extension = lds.WatchExtension(fc, name, source, func(fc *lds.FilterContext, typed *anypb.Any) *filter.Filter {
		own := Builder{Context: fc, StatPrefix: prefix, HeaderLimits: limits, Definitions: definitions}
		return cmp.Or(own.build(fc.Report, "", name, typed, optional), skipped)
	})
	return (&placement{discovered: d}).filter()
}

// skipped stands for a version that is left out. Its per-route configuration is, too.
var skipped = &filter.Filter{}

func (p *placement) filter() *filter.Filter {
	return &filter.Filter{
		Hooks: filter.Hooks{Request: p.request, Response: p.response, End: p.end, Explain: p.explain}, ReadsLevels: true,
		PerRoute: func(_ config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
			return (&placement{discovered: p.discovered, above: p, config: typed, level: level}).filter()
		},
	}
}

func (p *placement) request(x *filter.Exchange) *filter.Reply {
	b := p.hold(x)
	if b.refusal != nil || b.filter.Request == nil {
		return b.refusal
	}
	return b.filter.Request(x)
}

func (p *placement) response(x *filter.Exchange, resp *http.Response) {
	if b := p.hold(x); b.refusal == nil && b.filter.Response != nil {
		b.filter.Response(x, resp)
	}
}

func (p *placement) end(x *filter.Exchange) {
	b := p.hold(x)
	defer b.version.Release()
	if b.refusal == nil && b.filter.End != nil {
		b.filter.End(x)
	}
}

func (p *placement) explain(x *filter.Exchange) filter.Verdict {
	b := p.bind(p.extension.Acquire())
	defer b.version.Release()
	switch b.refusal {
	case nil:
		return b.filter.DryRun(x)
	case noConfig:
		return filter.Verdict{Text: "has no configuration from ECDS", Reply: noConfig}
	}
	return filter.Verdict{Text: "is closed: its configuration from ECDS cannot be used, as the status page or the log says", Reply: b.refusal}
}

func (p *placement) hold(x *filter.Exchange) *binding {
	b := p.held.Get(x)
	if b == nil {
		b = p.bind(p.extension.Acquire())
		p.held.Set(x, b)
	}
	return b
}

func (p *placement) bind(v *version) *binding {
	if b := p.bound.Load(); b != nil && b.version == v {
		return b
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.bound.Load()
	switch {
	case b != nil && b.version == v:
	case v == nil:
		b = &binding{refusal: noConfig}
	case v.Closed:
		b = &binding{version: v, refusal: filterClosed}
	case p.above == nil:
		b = &binding{version: v, filter: v.Value}
	default:
		b = p.descend(p.above.bind(v))
	}
	p.bound.Store(b)
	return b
}

// descend applies the level's configuration. If the version cannot take it, the routes below are closed.
func (p *placement) descend(above *binding) *binding {
	f := above.filter
	if above.refusal != nil || f == skipped || p.config == nil && !f.ReadsLevels {
		return above
	}
	r := p.rules.Fork()
	below := p.perRoute(f, r)
	if err := r.Err(); err != nil {
		r.Logger().Warn("routes are closed to traffic, since a filter from ECDS refuses their configuration", "filter", p.name, "cause", err)
		return &binding{version: above.version, refusal: filterClosed}
	}
	return &binding{version: above.version, filter: cmp.Or(below, f)}
}

func (p *placement) perRoute(f *filter.Filter, r config.Report) *filter.Filter {
	if f.PerRoute == nil {
		r.Invalid("", "the filter takes no per-route configuration")
		return nil
	}
	var below *filter.Filter
	if panicked := guard.Run(func() { below = f.PerRoute(r, p.config, p.level) }); panicked != nil {
		r.Invalid("", "%v", panicked)
	}
	return below
}
