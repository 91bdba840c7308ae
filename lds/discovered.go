package lds

import (
	"context"
	"errors"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tcp"
)

// discovered is the factory of a network filter that has config_discovery. Each connection keeps the version that it began with,
// until a later one closes a part of that. It is reset if there is none.
func (m *Manager) discovered(cfg *listenerv3.Filter, last bool) Factory {
	name := cfg.GetName()
	return func(fc *FilterContext, _ *anypb.Any) (Filter, error) {
		next := Filter(func(context.Context, *Conn) {})
		if !last {
			next = fc.Next()
			fc.Guard(name) // nothing says what it will be
		}
		e := WatchExtension(fc, name, cfg.GetConfigDiscovery(), func(fc *FilterContext, typed *anypb.Any) *Filter {
			filter, known := m.buildDiscovered(fc, networkFilter, name, typed)
			switch r := fc.Report; {
			case !known:
				return &next
			case !r.Usable():
			case last && fc.next != nil:
				r.Invalid("", "%s is the last of its chain, so it must be a terminal filter", name)
			case !last && fc.next == nil:
				r.Invalid("", "%s is not the last of its chain, so it cannot be a terminal filter", name)
			case !last:
				*fc.next = next
			}
			return &filter
		})
		fc.Explain(func(d *DryRun, name string) { explainDiscovered(e, d, name) })
		return func(ctx context.Context, conn *Conn) {
			socket := conn.Conn // which filters may replace
			ctx, cut := context.WithCancel(ctx)
			defer cut()
			v, release := e.hold(cut)
			defer release()
			if v == nil || v.Closed {
				fc.front.stats.countRefusal(v != nil, networkFilter)
				Abort(socket)
				return
			}
			defer context.AfterFunc(ctx, func() { Abort(socket) })()
			(*v.Value)(ctx, conn)
			if ctx.Err() != nil { // before the caller closes it cleanly
				Abort(socket)
			}
		}, nil
	}
}

// buildDiscovered calls the factory for one version of a filter. If there is none, the filter is judged as one to be skipped.
func (m *Manager) buildDiscovered(fc *FilterContext, wanted role, name string, typed *anypb.Any) (filter Filter, known bool) {
	r, factory := fc.Report, m.factories[config.TypeName(typed)]
	typed = r.Unwrap(typed)
	if factory == nil {
		r.Skip(name, typed, false)
		return nil, false
	}
	if typed == nil {
		return nil, true
	}
	filter, err := factory(fc, typed)
	r.Fail("", err)
	switch {
	case !r.Usable():
	case fc.role != wanted:
		r.Invalid("", "%s is %s, not %s", config.TypeName(typed), fc.role, wanted)
	case filter == nil:
		r.Invalid("", "the factory returned no filter")
	}
	return filter, true
}

var errNoConfig = errors.New("a listener filter has no configuration from ECDS")

// discoveredInspector is [Manager.discovered] for a listener filter. It returns the zero value if that is rejected.
func (b *builder) discoveredInspector(cfg *listenerv3.ListenerFilter, transparent bool, r Report) inspector {
	m, name := b.manager, cfg.GetName()
	build := func(fc *FilterContext, typed *anypb.Any) *inspector {
		if in := builtInInspector(name, typed, transparent, fc.Report); in.run != nil {
			return &in
		}
		if _, known := m.buildDiscovered(fc, listenerFilter, name, typed); known {
			return new(fc.inspector.adapt())
		}
		return &inspector{run: func(*arrival) error { return nil }}
	}
	var e *Extension[*inspector]
	watch := func(fc *FilterContext, _ *anypb.Any) (Filter, error) {
		fc.role = listenerFilter
		fc.Guard(name) // nothing says what it will be
		e = WatchExtension(fc, name, cfg.GetConfigDiscovery(), build)
		return placeholder(true), nil
	}
	if fc, _ := b.callFactory(&b.front.part, listenerFilter, watch, new(anypb.Any), r); fc == nil {
		return inspector{}
	}
	return inspector{restoresDst: true, dry: dryDiscovered(e), run: func(a *arrival) error {
		ctx, cut := context.WithCancel(context.Background())
		stop := context.AfterFunc(ctx, func() { tcp.Abort(a.raw) })
		v, release := e.hold(cut)
		a.releases = append(a.releases, func() { stop(); cut(); release() })
		if v != nil && !v.Closed {
			return v.Value.run(a)
		}
		a.front.stats.countRefusal(v != nil, listenerFilter)
		tcp.Abort(a.raw)
		if v == nil {
			return errNoConfig
		}
		return ErrClosedPart
	}}
}
