package lds

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/lds/internal/rds"
)

// RouteSource says where a route table comes from.
type RouteSource struct {
	Name       string               // route_config_name
	Source     *corev3.ConfigSource // config_source
	StatPrefix string               // its statistics are "http.<StatPrefix>.rds.<Name>.*"
	// Share lets filters use one compiled table. Of those that give the same text and watch the same table, only one has its
	// compile function called. So the result must depend only on the table and this text, and outlive the filter that made it.
	// Empty shares nothing.
	Share string
}

// Live is a value that the control plane keeps current.
type Live[T any] struct {
	value  atomic.Pointer[T]
	watch  *rds.Watch
	routes *rds.Manager
	closed bool
}

// Closed reports whether this is no table, but stands for a routing scope that is closed. Its requests are to be refused.
func (l *Live[T]) Closed() bool { return l.closed }

// Load returns the current value, without a lock. It reports false if there is none, which a serving filter sees after
// a fetch timeout or a rejection, and while the table is closed as a whole.
func (l *Live[T]) Load() (value T, ok bool) {
	if p := l.value.Load(); p != nil {
		return *p, true
	}
	return value, false
}

// FetchHost asks the control plane for the virtual host of an authority, and returns when Load has it, or else after 5 s at
// most. It does nothing unless the table has vhds.
func (l *Live[T]) FetchHost(ctx context.Context, authority string) error {
	return l.routes.FetchHost(ctx, l.watch, authority)
}

// KeepHost says that a request has used an authority. One that was fetched is unsubscribed from after an hour without any.
func (l *Live[T]) KeepHost(authority string) { l.routes.KeepHost(l.watch, authority) }

// WatchRoutes subscribes to a route table for the life of the filter, and keeps the listener warming until it arrives.
//
// Each version of the table is validated and given to compile, one call at a time, and its result is what Load returns. An
// error or an invalid field NACKs the table, and the last good one stays. A lack NACKs it too, but takes effect:
// compile may close a route or virtual host with [config.Report.Contain], and any other lack closes the whole table. So does a
// panic, or no result within 30 s.
//
// If the table has vhds, compile gets it anew with each change of those virtual hosts, which follow its own.
//
// Compile decides which fields it supports. A server that closes waits at most 5 s for a call to return.
func WatchRoutes[T any](fc *FilterContext, from RouteSource, compile func(Report, *routev3.RouteConfiguration) (T, error)) *Live[T] {
	if from.Name == "" {
		fc.Report.Invalid("rds.route_config_name", "a name is required")
	}
	live := liveTables(fc, compile)(from, managerOf(fc).env.Sources.ResolveFor(from.Name, from.Source, fc.Report.At("rds.config_source")))
	fc.needs.routes = append(fc.needs.routes, live.watch)
	return live
}

// liveTables returns a maker of a filter's tables, which may be called after its factory has returned.
func liveTables[T any](fc *FilterContext, compile func(Report, *routev3.RouteConfiguration) (T, error)) func(RouteSource, source.Ref) *Live[T] {
	rules, log, closed, routes := fc.Report.Fork(), fc.Logger, managerOf(fc).ctx, managerOf(fc).routes
	return func(from RouteSource, ref source.Ref) *Live[T] {
		live, turn := &Live[T]{routes: routes}, make(chan struct{}, 1)
		live.watch = &rds.Watch{
			Name: from.Name, StatPrefix: from.StatPrefix, Share: rds.Share{Key: from.Share, Result: reflect.TypeFor[T]()},
			Source: ref,
			Compile: func(table *routev3.RouteConfiguration, lacks error) (any, config.Report) {
				own := rules.Fork()
				own.Fail("", lacks)
				value, err := callInTurn(closed, turn, func() (T, error) { return compile(own, table) })
				logPanic(log, "compiling a route table panicked", err)
				r := own
				if errors.Is(err, errAbandoned) || errors.Is(err, errSlowCompile) { // the call runs on, and keeps its report
					r = rules.Fork()
				}
				if lacks != nil && table.GetName() == "" && table.GetVirtualHosts() == nil && err != nil { // the fault is the empty stand-in's, not the table's
					r, err = rules.Fork(), lacks
				}
				r.Fail("", lackIfUnanswered(err))
				if _, whole := r.Contain("the whole table"); whole {
					return (*T)(nil), r
				}
				return &value, r
			},
			Commit: func(result any) { live.value.Store(result.(*T)) },
		}
		return live
	}
}
