package lds

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/base/share"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/lds/internal/chainmatch"
	"github.com/hearth/hearth/lds/internal/overload"
	"github.com/hearth/hearth/lds/internal/rds"
	"github.com/hearth/hearth/upstream"
)

var message = (*listenerv3.Listener)(nil).ProtoReflect().Descriptor()

// ManagerOptions is what package server gives a [Manager].
type ManagerOptions struct {
	Cluster        func(name string) *upstream.Cluster // suits any goroutine
	ClusterExists  func(name string) bool              // is never called on the control goroutine
	ClustersFixed  bool                                // no cluster can come after the bootstrap's
	Node           *corev3.Node
	ClusterDemands *warm.Demands      // nil if clusters cannot be asked for
	Filters        map[string]Factory // by type URL
	DrainTime      time.Duration      // 0 closes connections at once
	Bind           Binder             // nil for the operating system
	Validating     bool               // see [FilterContext]
}

// Manager runs the listeners of one server. It is for package server; embedders cannot make one.
//
// The server calls AddStatic for the bootstrap's listeners, Start before start-up begins, Accept when that ends, and
// at last Close. Methods are to be called on the control goroutine unless they say otherwise.
type Manager struct {
	env        *warm.Env
	config     ManagerOptions
	factories  map[protoreflect.FullName]Factory
	secrets    *sds.Manager
	routes     *rds.Manager
	scopes     *warm.Feed[*warm.Members[*routeScope]]
	byMatcher  chainmatch.Compiler
	extensions *warm.Feed[*extensionConfig]
	set        *warm.Set[*listener]
	demands    *warm.Demands

	ctx      context.Context // ends with every connection
	closeAll context.CancelFunc
	stopping *signal                // sent by Shutdown and Close
	running  sync.WaitGroup         // accept loops and connections
	finished func() <-chan struct{} // closed when running is; call it only once nothing more can listen

	unhealthy     atomic.Bool
	serving       directory
	failures      failures
	callable      directory // for connections from inside the process; it keeps the listeners that are stopped
	barrier       *barrier
	limits        limits
	listenerStats share.Registry[string, *listenerStats]
	overload      *overload.Manager
	staticClaims  staticClaims
	outputs       outputs

	// The rest belongs to the loop.
	accepting  bool
	sweeping   bool              // the barrier will be swept in this batch
	handOvers  []<-chan struct{} // each is closed when a stopped socket has
	claims     claims
	sockets    map[place][]*socket
	draining   map[*retired]struct{}
	signalled  reach // by Drain
	stopped    reach
	stopTimers map[reach]*loop.Timer
	counts     struct{ inPlace, stopped, created, createFailures uint64 }
}

// NewManager returns a manager with no listeners. It suits any goroutine.
func NewManager(env *warm.Env, secrets *sds.Manager, opts ManagerOptions) *Manager {
	m := &Manager{
		env: env, config: opts, secrets: secrets, routes: rds.NewManager(env, secrets), factories: map[protoreflect.FullName]Factory{},
		scopes: newScopeFeed(env), extensions: newExtensionFeed(env, secrets),
		staticClaims: staticClaims{}, claims: claims{}, sockets: map[place][]*socket{}, draining: map[*retired]struct{}{},
		stopTimers: map[reach]*loop.Timer{}, stopping: newSignal(), barrier: newBarrier(),
		limits: limits{runtime: env.Rules.Runtime()}, overload: new(overload.Manager),
	}
	secrets.AddUser("listener", secret.Dependents{Cut: m.cutDistrusted, CutByFiles: m.cutByFiles})
	if opts.Bind == nil {
		m.limits.places = clientPlaces()
	}
	for url, factory := range opts.Filters {
		m.factories[protoreflect.FullName(url[strings.LastIndexByte(url, '/')+1:])] = factory
	}
	m.byMatcher = takeMatcher(m.factories)
	m.ctx, m.closeAll = context.WithCancel(context.Background())
	m.finished = sync.OnceValue(func() <-chan struct{} {
		done := make(chan struct{})
		go func() { m.running.Wait(); close(done) }()
		return done
	})
	m.set = warm.NewSet(env, warm.SetOptions{
		Kind: "listener", Service: "LDS", Message: message, Fetch: initmgr.FirstLDS, RemoveFirst: true,
	}, driver{m})
	m.demands = m.set.OnDemand()
	return m
}

// AddStatic builds a listener of the bootstrap, at which r stands, and names it if it has no name. It binds nothing, so
// it also serves to validate. Call it off the control goroutine, before Start.
func (m *Manager) AddStatic(cfg *listenerv3.Listener, r config.Report) {
	if cfg.GetName() == "" {
		cfg = proto.CloneOf(cfg)
		cfg.Name = strings.ToLower(rand.Text())
	}
	m.set.AddStatic(cfg.GetName(), encode(cfg, r), r)
	quiet := config.NewReport() // a bad address has been reported above
	if list := addresses(cfg, quiet); quiet.Err() == nil {
		r.Fail("address", m.staticClaims.take(cfg.GetName(), list))
	}
}

// Start binds the static listeners, and follows the source, if there is one, once the clusters are warm.
func (m *Manager) Start(lds *source.Ref) error {
	if err := m.set.Start(); err != nil {
		return err
	}
	if lds != nil {
		m.set.Subscribe(*lds)
	}
	m.watchOverload()
	return nil
}

// Accept makes the warm listeners listen, and later ones as they become warm. It fails if a static listener cannot. A
// dynamic one that cannot is rejected.
func (m *Manager) Accept() error {
	for _, p := range m.set.Sorted() {
		if p.Active == nil {
			continue
		}
		if err := m.listen(p.Active.Value); err != nil {
			if p.Static {
				return fmt.Errorf("listener %q: %w", p.Name, err)
			}
			m.set.Evict(p.Name, warm.Transient(err))
		}
	}
	m.accepting = true
	return nil
}

// Close closes every socket and connection, and returns when every filter has. Call it off the control goroutine,
// before that is closed. Hooks from [FilterContext.OnClose] may still run; closing the loop waits for them.
func (m *Manager) Close() {
	m.env.Loop.Do(func() {
		m.stop(everything)
		m.set.Close()
		m.routes.Close()
	})
	m.stopping.send()
	m.closeAll()
	<-m.finished()
	m.outputs.close()
}
