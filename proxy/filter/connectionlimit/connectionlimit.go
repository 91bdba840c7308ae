// Package connectionlimit is Envoy's connection_limit network filter, which caps the connections of one filter chain.
package connectionlimit

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	limitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
)

var fields = &config.Fields{Rules: []config.Rule{
	{Message: "envoy.extensions.filters.network.connection_limit.v3.ConnectionLimit", Works: "stat_prefix max_connections delay runtime_enabled"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(limitv3.ConnectionLimit)), Fields: fields, Denies: true, Network: build}
}

type limiter struct {
	limit   int64
	delay   time.Duration
	enabled config.RuntimeFlag
	next    lds.Filter
	fc      *lds.FilterContext

	admitted atomic.Int64
	active   *atomic.Int64
	limited  *atomic.Uint64
}

func build(fc *lds.FilterContext, typed *anypb.Any) (lds.Filter, error) {
	r, cfg := fc.Report, new(limitv3.ConnectionLimit)
	if r.Unpack(typed, cfg) && cfg.GetMaxConnections() == nil {
		r.Invalid("max_connections", "is required")
	}
	l := &limiter{
		limit: int64(min(cfg.GetMaxConnections().GetValue(), math.MaxInt64)), delay: r.Duration("delay", cfg.GetDelay(), 0),
		enabled: r.RuntimeFlag(cfg.GetRuntimeEnabled()), next: fc.Next(), fc: fc,
		active:  fc.Gauge("connection_limit", cfg.GetStatPrefix(), "active_connections"),
		limited: fc.Counter("connection_limit", cfg.GetStatPrefix(), "limited_connections"),
	}
	fc.Explain(l.explain)
	return l.serve, nil
}

func (l *limiter) explain(d *lds.DryRun, name string) {
	switch open := l.admitted.Load(); {
	case !l.enabled.Load():
		d.Note("network filter", name, "is not enabled")
	case open >= l.limit:
		d.Fail("network filter", name, "closes it: %d of at most %d connections are open", open, l.limit)
	default:
		d.Note("network filter", name, "allows it: %d of at most %d connections are open", open, l.limit)
	}
}

func (l *limiter) serve(ctx context.Context, conn *lds.Conn) {
	if !l.enabled.Load() {
		l.next(ctx, conn)
		return
	}
	l.active.Add(1)
	defer l.active.Add(-1)
	if l.admit() {
		defer l.admitted.Add(-1)
		l.next(ctx, conn)
		return
	}
	l.limited.Add(1)
	l.fc.NoteDenial(conn, "connection_limit")
	backoff.Sleep(ctx, l.delay)
}

func (l *limiter) admit() bool {
	for n := l.admitted.Load(); n < l.limit; n = l.admitted.Load() {
		if l.admitted.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}
