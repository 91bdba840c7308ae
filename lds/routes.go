package lds

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/guard"
	"github.com/hearth/hearth/lds/internal/rds"
)

// RouteSource says where a route table comes from.
type RouteSource struct {
	Name       string               // route_config_name
	Source     *corev3.ConfigSource // config_source
	StatPrefix string               // its statistics are "http.<StatPrefix>.rds.<Name>.*"
}

// Live is a value that the control plane keeps current.
type Live[T any] struct{ value atomic.Pointer[T] }

// Load returns the current value, without a lock. It reports false if none has arrived, which a serving filter sees
// only after a fetch timeout or a rejection.
func (l *Live[T]) Load() (value T, ok bool) {
	if p := l.value.Load(); p != nil {
		return *p, true
	}
	return value, false
}

// WatchRoutes subscribes to a route table for the life of the filter, and keeps the listener warming until it arrives.
//
// Each version of the table is validated and given to compile, one call at a time, and its result is what
// Load returns. An error, a panic or a rejection through the report NACKs the table, and the last good one stays.
// Compile decides which fields it supports; [Report.Check] applies Hearth's own table. A server that closes waits at
// most 5 s for a call to return.
func WatchRoutes[T any](fc *FilterContext, from RouteSource, compile func(Report, *routev3.RouteConfiguration) (T, error)) *Live[T] {
	live, rules, log, closed := new(Live[T]), fc.Report.Fork(), fc.Logger, fc.manager.ctx
	if from.Name == "" {
		fc.Report.Invalid("rds.route_config_name", "a name is required")
	}
	fc.needs.routes = append(fc.needs.routes, &rds.Watch{
		Name: from.Name, StatPrefix: from.StatPrefix,
		Source: fc.manager.env.Sources.Resolve(from.Source, fc.Report.At("rds.config_source")),
		Compile: func(table *routev3.RouteConfiguration, r config.Report) (commit func()) {
			own := rules.Fork() // since the call may be abandoned and run on
			value, err := untilClosed(closed, func() (T, error) { return compile(own, table) })
			logPanic(log, "compiling a route table panicked", err)
			if !errors.Is(err, errAbandoned) {
				r.Merge(own)
			}
			r.Fail("", err)
			return func() { live.value.Store(&value) }
		},
	})
	return live
}

var errAbandoned = errors.New("the server has closed")

// untilClosed is [guard.Call] that abandons f if it outlasts closed by [guard.Limit]. After closed it starts nothing, so
// no call runs beside an abandoned one.
func untilClosed[T any](closed context.Context, f func() (T, error)) (T, error) {
	var none T
	if closed.Err() != nil {
		return none, errAbandoned
	}
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = guard.Call(f)
		done <- err
	}()
	var limit <-chan time.Time
	for closing := closed.Done(); ; {
		select {
		case err := <-done:
			return result, err
		case <-closing:
			closing, limit = nil, time.After(guard.Limit)
		case <-limit:
			return none, errAbandoned
		}
	}
}
