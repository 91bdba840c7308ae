package lds

import (
	"context"
	"log/slog"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/stats"
	"github.com/hearth/hearth/upstream"
)

// FilterContext is what a [Factory] may ask of the server. Cluster, ClusterExists, Node, Draining, Stopping, Unhealthy
// and the methods that say so may be called at any time; the rest only until the factory returns.
type FilterContext struct {
	// Report stands at the filter's typed_config.
	Report Report
	// Logger names the listener in each record.
	Logger *slog.Logger
	// Listener is the listener's name.
	Listener string
	// Inbound says that the listener's traffic_direction is INBOUND.
	Inbound bool
	// Outbound says that it is OUTBOUND. A listener may be neither.
	Outbound bool
	// BufferLimit is the listener's per_connection_buffer_limit_bytes: how much of a client's data a filter should keep.
	BufferLimit int64
	// Validating says that the filter will never serve: the factory should check its configuration, but create no
	// file and touch no network.
	Validating bool

	matcherSlot //nolint:unused // chainmatch.CompilerIn reaches it through an interface

	owner     owner
	front     *front
	scope     *scope
	stats     *stats.Scope // nil until asked for
	role      role         // of what the factory has built
	inspector Inspector
	explain   Explainer
	log       func(*Ended)
	next      *Filter // set once the factory has asked for it; filled in when the rest of the chain is built
	needs     needs
	guards    []string
	closers   []func()
}

// Cluster returns the handle for a cluster name, whether or not such a cluster exists yet.
func (fc *FilterContext) Cluster(name string) *upstream.Cluster {
	return fc.owner.settings().Cluster(name)
}

// ClusterExists reports whether a cluster of this name is active or warming, and whether one may yet come: from a control plane, or
// from the program. It is for checking configuration, as validate_clusters does, and too slow for a request.
func (fc *FilterContext) ClusterExists(name string) (exists, mayCome bool) {
	settings := fc.owner.settings()
	return settings.ClusterExists(name), !settings.ClustersFixed
}

// Node returns the server's identity, which must not be changed.
func (fc *FilterContext) Node() *corev3.Node { return fc.owner.settings().Node }

// Next returns the rest of the filter chain, for the filter to call with each connection that it lets through. A
// filter whose factory does not call Next is terminal. A chain must end with a terminal filter, and have no other.
func (fc *FilterContext) Next() Filter {
	if fc.next == nil {
		fc.next = new(Filter)
	}
	next := fc.next
	return func(ctx context.Context, conn *Conn) { (*next)(ctx, conn) }
}

// Draining returns a context that ends when clients should be asked to leave: the filter chain was replaced or
// removed, or the server is draining or failing its health check. The last can be undone, so call Draining anew for
// each connection.
func (fc *FilterContext) Draining() context.Context { return fc.scope.signal.Load().ctx }

// Stopping returns a context that ends when the server begins to shut down. The server then waits for every connection,
// up to the drain time, so a filter should close those that are idle. Draining has ended by then as well.
func (fc *FilterContext) Stopping() context.Context { return fc.owner.stoppingContext() }

// Unhealthy reports whether the operator has told the server to fail its health checks.
func (fc *FilterContext) Unhealthy() bool { return fc.owner.failsChecks() }

// OnClose has f called once the filter is out of use and its last connection has ended, or its listener was rejected.
func (fc *FilterContext) OnClose(f func()) { fc.closers = append(fc.closers, f) }
