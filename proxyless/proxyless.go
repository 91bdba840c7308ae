// Package proxyless puts a Go program into a mesh without a sidecar.
//
// A [Mesh] is a server with the proxy's filters. As an [net/http.RoundTripper] it sends the program's requests through an
// outbound listener's filters and routes, with no socket between. And [Options.Handlers] answer the requests that an inbound
// listener would pass to the application. Package meshgrpc connects grpc-go's clients.
//
// With gRPC's bootstrap in place of Envoy's, a mesh takes the place of grpc-go's own xDS: see [NewGRPC] and [Mesh.Serve].
package proxyless

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxyless/internal/grpcxds"
	"github.com/hearth/hearth/server"
)

// Options configures a [Mesh]. Every field is optional.
type Options struct {
	// Filters adds HTTP and network filters, such as those of package proxy/filter/all. What needs a missing one is closed.
	Filters []filter.Definition
	// Handlers is [proxy.Options.Handlers]. A grpc.Server is a handler too.
	Handlers map[string]http.Handler
	// Listeners take the place of clusters too, by name, for a server that needs a [net.Listener].
	Listeners map[string]*Listener
	// Server configures the rest. Its Filters are added to the proxy's.
	Server server.Options
}

// Mesh is a program's place in a mesh. It is safe for concurrent use.
type Mesh struct {
	*server.Server
	lookup    func(ctx context.Context, name string) ([]netip.Addr, error)
	grpc      *grpcMesh // nil with Envoy's bootstrap
	listeners []*Listener
	stopping  context.Context // ends when Shutdown or Close is called
	stop      context.CancelFunc

	mu    sync.RWMutex
	paths map[origin]*path
}

// New is [server.New] for a mesh. It is started by [Mesh.Start], or by its first request, and must be closed.
func New(boot *server.Bootstrap, opts Options) (*Mesh, error) {
	local := proxy.Options{
		Filters: opts.Filters, Handlers: map[string]http.Handler{}, Acceptors: map[string]func(context.Context, *lds.Conn) (net.Conn, error){},
	}
	for name, l := range opts.Listeners {
		local.Handlers[name], local.Acceptors[name] = l.handler(), l.accept
	}
	maps.Copy(local.Handlers, opts.Handlers)
	factories := proxy.Filters(local)
	maps.Copy(factories, opts.Server.Filters)
	opts.Server.Filters = factories
	srv, err := server.New(boot, opts.Server)
	if err != nil {
		return nil, err
	}
	lookup := func(ctx context.Context, name string) ([]netip.Addr, error) {
		if opts.Server.Resolve == nil {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
		addrs, _, err := opts.Server.Resolve(ctx, name)
		return addrs, err
	}
	m := &Mesh{Server: srv, lookup: lookup, listeners: slices.Collect(maps.Values(opts.Listeners)), paths: map[origin]*path{}}
	m.stopping, m.stop = context.WithCancel(context.Background())
	return m, nil
}

// ErrIncomplete says that start-up has ended without some of its configuration.
var ErrIncomplete = errors.New("start-up is incomplete")

// Join reads a bootstrap, Envoy's or gRPC's, and returns a mesh that [Mesh.Start] has found ready. Without a path it reads
// gRPC's from where GRPC_XDS_BOOTSTRAP or GRPC_XDS_BOOTSTRAP_CONFIG says. A program that would go on after [ErrIncomplete]
// uses [New] or [NewGRPC].
func Join(ctx context.Context, bootstrapPath string, opts Options) (*Mesh, error) {
	m, err := load(bootstrapPath, opts)
	if err != nil {
		return nil, err
	}
	if err := m.Start(ctx); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func load(path string, opts Options) (*Mesh, error) {
	var data []byte
	var err error
	name := path
	if path == "" {
		name, data, err = grpcxds.FromEnvironment()
	} else {
		data, err = protoyaml.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	if path == "" || grpcxds.Is(data) {
		m, err := NewGRPC(data, opts)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return m, nil
	}
	boot := new(server.Bootstrap)
	if err := boot.Merge(name, data); err != nil {
		return nil, err
	}
	return New(boot, opts)
}

// Start is [server.Server.Start], but if start-up has gone on without something, as when the control plane cannot be reached,
// it returns [ErrIncomplete] and says what and why. The mesh then runs all the same, and takes what comes later.
func (m *Mesh) Start(ctx context.Context) error {
	if err := m.Server.Start(ctx); err != nil {
		return err
	}
	if m.grpc != nil {
		return m.awaitStream(ctx)
	}
	return m.missing()
}

// Shutdown is [server.Server.Shutdown]. It first ends [Mesh.Serve] and closes each [Listener].
func (m *Mesh) Shutdown(ctx context.Context) error {
	m.stopAccepting()
	defer m.Close()
	return m.Server.Shutdown(ctx)
}

// Close is [server.Server.Close], and does the same first.
func (m *Mesh) Close() {
	m.stopAccepting()
	m.Server.Close()
	for _, l := range m.listeners {
		l.release()
	}
}

func (m *Mesh) stopAccepting() {
	m.stop()
	for _, l := range m.listeners {
		l.Close()
	}
}

// missing says what start-up went on without, or returns nil.
func (m *Mesh) missing() error {
	late := m.Status().TimedOut
	if len(late) == 0 {
		return nil
	}
	err := fmt.Errorf("%w: %s", ErrIncomplete, warm.Summary(late))
	return m.withOutage(err)
}

// withOutage adds to err why the control plane cannot be reached, if that is so.
func (m *Mesh) withOutage(err error) error {
	if m.XDS() == nil {
		return err
	}
	if s := m.XDS().Status(); !s.Connected && s.LastError != nil && !errors.Is(err, s.LastError) {
		return fmt.Errorf("%w (%w)", err, s.LastError)
	}
	return err
}

// Client returns a client whose requests the mesh routes, also after a redirect.
func (m *Mesh) Client() *http.Client { return &http.Client{Transport: m} }
