package lds

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/hearth/hearth/upstream"
)

// FilterContext is what a [Factory] may ask of the server. Cluster and Draining may be called at any time; the rest
// only until the factory returns.
type FilterContext struct {
	// Report stands at the filter's typed_config.
	Report Report
	// Logger names the listener in each record.
	Logger *slog.Logger
	// Listener is the listener's name.
	Listener string
	// Validating says that the filter will never serve: the factory should check its configuration, but create no
	// file and touch no network.
	Validating bool
}

// Cluster returns the handle for a cluster name, whether or not such a cluster exists yet.
func (fc *FilterContext) Cluster(name string) *upstream.Cluster { panic("not yet") }

// Next returns the rest of the filter chain, for the filter to call with each connection that it lets through. A
// filter whose factory does not call Next is terminal. A chain must end with a terminal filter, and have no other.
func (fc *FilterContext) Next() Filter { panic("not yet") }

// Draining returns a context that ends when clients should be asked to leave: the filter chain was replaced or
// removed, or the server is draining or failing its health check. The last can be undone, so call Draining anew for
// each connection.
func (fc *FilterContext) Draining() context.Context { panic("not yet") }

// OnClose has f called once the filter is out of use and its last connection has ended, or its listener was rejected.
func (fc *FilterContext) OnClose(f func()) { panic("not yet") }

// Await keeps the listener warming until done is called, from any goroutine. Status pages show what is awaited. After
// the timeout (15 s if it is not positive) a new listener starts without it; a replacement goes on waiting.
func (fc *FilterContext) Await(what string, timeout time.Duration) (done func()) { panic("not yet") }

// Counter returns the statistic "<kind>.<prefix>.<name>", such as "http.ingress.downstream_rq_total". Filters that
// ask for the same one share it, so it outlives a listener update. In Prometheus the prefix is a label.
func (fc *FilterContext) Counter(kind, prefix, name string) *atomic.Uint64 { panic("not yet") }

// Gauge is [FilterContext.Counter] for a value that also goes down.
func (fc *FilterContext) Gauge(kind, prefix, name string) *atomic.Int64 { panic("not yet") }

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
// Each version of the table is validated and given to compile, which must not change it, and whose result is what
// Load returns. An error, a panic or a rejection through the report NACKs the table, and the last good one stays.
// Compile decides which fields it supports; [Report.Check] applies Hearth's own table.
func WatchRoutes[T any](fc *FilterContext, from RouteSource, compile func(Report, *routev3.RouteConfiguration) (T, error)) *Live[T] {
	panic("not yet")
}
