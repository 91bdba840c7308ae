package lds

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/guard"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds/internal/rds"
	"github.com/hearth/hearth/upstream"
)

// FilterContext is what a [Factory] may ask of the server. Cluster, Draining, Stopping and Unhealthy may be called at
// any time; the rest only until the factory returns.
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

	manager *Manager
	scope   *scope
	next    *Filter // set once the factory has asked for it; filled in when the rest of the chain is built
	needs   needs
	closers []func()
}

// needs is what a filter chain waits for and is kept current with. Each listener version that has the chain declares
// them anew.
type needs struct {
	routes  []*rds.Watch
	secrets []sds.Needs
	gates   []*gate
}

func (n *needs) add(more needs) {
	n.routes, n.secrets, n.gates = append(n.routes, more.routes...), append(n.secrets, more.secrets...), append(n.gates, more.gates...)
}

// Cluster returns the handle for a cluster name, whether or not such a cluster exists yet.
func (fc *FilterContext) Cluster(name string) *upstream.Cluster {
	return fc.manager.config.Cluster(name)
}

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
func (fc *FilterContext) Stopping() context.Context { return fc.manager.stopping.ctx }

// Unhealthy reports whether the operator has told the server to fail its health checks.
func (fc *FilterContext) Unhealthy() bool { return fc.manager.unhealthy.Load() }

// OnClose has f called once the filter is out of use and its last connection has ended, or its listener was rejected.
func (fc *FilterContext) OnClose(f func()) { fc.closers = append(fc.closers, f) }

// Await keeps the listener warming until done is called, from any goroutine. Status pages show what is awaited. After
// the timeout (15 s if it is not positive) a new listener starts without it; a replacement goes on waiting.
func (fc *FilterContext) Await(what string, timeout time.Duration) (done func()) {
	if timeout <= 0 {
		timeout = initmgr.DefaultTimeout
	}
	g := &gate{what: initmgr.Wait{Kind: "filter", Name: what}, timeout: timeout}
	fc.needs.gates = append(fc.needs.gates, g)
	return func() { fc.manager.env.Loop.Post(g.open) }
}

// gate is one call of [FilterContext.Await], or a wait for an address. It belongs to the loop.
type gate struct {
	what    initmgr.Wait
	timeout time.Duration
	opened  bool
	report  func(error) // to the latest version that waits here
}

func (g *gate) declare(c *warm.Candidate) {
	c.Await(g.what, g.timeout, func(report func(error)) {
		if g.report = report; g.opened {
			g.open()
		}
	})
}

func (g *gate) open() {
	if g.opened = true; g.report != nil {
		g.report(nil)
		g.report = nil
	}
}

// Counter returns the statistic "<kind>.<prefix>.<name>", such as "http.ingress.downstream_rq_total". Filters that
// ask for the same one share it, so it outlives a listener update. In Prometheus the prefix is a label.
func (fc *FilterContext) Counter(kind, prefix, name string) *atomic.Uint64 {
	return &fc.stat(statKey{kind, prefix, name, stats.Counter}).counter
}

// Gauge is [FilterContext.Counter] for a value that also goes down.
func (fc *FilterContext) Gauge(kind, prefix, name string) *atomic.Int64 {
	return &fc.stat(statKey{kind, prefix, name, stats.Gauge}).gauge
}

func (fc *FilterContext) stat(key statKey) *stat {
	if key.kind == "" || strings.Trim(key.kind, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		fc.Report.Invalid("", "the kind of a statistic must be a lower-case word, not %q", key.kind)
		return new(stat)
	}
	s, release := fc.manager.filterStats.acquire(key)
	fc.OnClose(release)
	return s
}

// Certificate follows a tls_certificate secret, from SDS or the bootstrap, and keeps the listener warming until it
// arrives. The function returns the current pair, which must not be changed, or an error if there is none.
func (fc *FilterContext) Certificate(from *tlsv3.SdsSecretConfig) func() (*tls.Certificate, error) {
	holder := fc.secret(from, secret.KindCertificate)
	return func() (*tls.Certificate, error) {
		certificate, _, err := holder.Get()
		if err != nil {
			return nil, err
		}
		return certificate.Current(), nil
	}
}

// Verifier is [FilterContext.Certificate] for a validation_context secret. The function checks a peer's certificates,
// leaf first, against the current one.
func (fc *FilterContext) Verifier(from *tlsv3.SdsSecretConfig) func(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
	holder := fc.secret(from, secret.KindValidation)
	return func(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
		_, validation, err := holder.Get()
		if err != nil {
			return err
		}
		return validation.Verify(chain, usage)
	}
}

func (fc *FilterContext) secret(from *tlsv3.SdsSecretConfig, kind secret.Kind) *secret.Holder {
	holder := &secret.NewHolders([]secret.Ref{{Name: from.GetName(), Source: from.GetSdsConfig(), Kind: kind}})[0]
	fc.needs.secrets = append(fc.needs.secrets, fc.manager.secrets.Resolve([]*secret.Holder{holder}, fc.Report))
	return holder
}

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
