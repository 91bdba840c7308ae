package lds

import (
	"context"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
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
		e := WatchExtension(fc, name, cfg.GetConfigDiscovery(), func(fc *FilterContext, typed *anypb.Any) Filter {
			r, factory := fc.Report, m.factories[config.TypeName(typed)]
			if factory == nil {
				r.Skip(name, r.Unwrap(typed), false)
				return next
			}
			typed = r.Unwrap(typed)
			if typed == nil {
				return nil
			}
			filter, err := factory(fc, typed)
			r.Fail("", err)
			switch {
			case !r.Usable():
			case fc.role != networkFilter:
				r.Invalid("", "%s is %s, not %s", config.TypeName(typed), fc.role, networkFilter)
			case filter == nil:
				r.Invalid("", "the factory returned no filter")
			case last && fc.next != nil:
				r.Invalid("", "%s is the last of its chain, so it must be a terminal filter", name)
			case !last && fc.next == nil:
				r.Invalid("", "%s is not the last of its chain, so it cannot be a terminal filter", name)
			case !last:
				*fc.next = next
			}
			return filter
		})
		return func(ctx context.Context, conn *Conn) {
			socket := conn.Conn // which filters may replace
			ctx, cut := context.WithCancel(ctx)
			defer cut()
			v, release := e.hold(cut)
			defer release()
			if v == nil || v.Closed {
				Abort(socket)
				return
			}
			defer context.AfterFunc(ctx, func() { Abort(socket) })()
			v.Value(ctx, conn)
			if ctx.Err() != nil { // before the caller closes it cleanly
				Abort(socket)
			}
		}, nil
	}
}
