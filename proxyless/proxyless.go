// Package proxyless puts a Go program into a mesh without a sidecar.
//
// A [Mesh] is a server with the proxy's filters. As an [net/http.RoundTripper] it sends the program's requests through an
// outbound listener's filters and routes, with no socket between. And [Options.Handlers] answer the requests that an inbound
// listener would pass to the application. Package meshgrpc connects grpc-go's clients.
package proxyless

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/server"
)

// Options configures a [Mesh]. Every field is optional.
type Options struct {
	// Filters adds HTTP and network filters, such as those of package proxy/filter/all. What needs a missing one is closed.
	Filters []filter.Definition
	// Handlers is [proxy.Options.Handlers]. A grpc.Server is a handler too.
	Handlers map[string]http.Handler
	// Server configures the rest. Its Filters are added to the proxy's.
	Server server.Options
}

// Mesh is a program's place in a mesh. It is safe for concurrent use.
type Mesh struct {
	*server.Server
	lookup func(ctx context.Context, name string) ([]netip.Addr, error)

	mu    sync.RWMutex
	paths map[origin]*path
}

// New is [server.New] for a mesh. It is started by [server.Server.Start], or by its first request, and must be closed.
func New(boot *server.Bootstrap, opts Options) (*Mesh, error) {
	factories := proxy.Filters(proxy.Options{Filters: opts.Filters, Handlers: opts.Handlers})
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
	return &Mesh{Server: srv, lookup: lookup, paths: map[origin]*path{}}, nil
}

// ErrIncomplete says that start-up has ended without some of its configuration.
var ErrIncomplete = errors.New("start-up gave up waiting")

// Join reads a bootstrap, and returns a mesh that is ready. If start-up goes on without something, as when the control plane
// cannot be reached, it fails with [ErrIncomplete] and says what. A program that would rather go on uses [New].
func Join(ctx context.Context, bootstrapPath string, opts Options) (*Mesh, error) {
	boot, err := server.LoadBootstrap(bootstrapPath)
	if err != nil {
		return nil, err
	}
	m, err := New(boot, opts)
	if err != nil {
		return nil, err
	}
	err = m.Start(ctx)
	if err == nil {
		err = m.missing()
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// missing says what start-up went on without, or returns nil.
func (m *Mesh) missing() error {
	const shown = 3
	if late := m.Status().TimedOut; len(late) > 0 {
		return fmt.Errorf("%w for %d, among them %v", ErrIncomplete, len(late), late[:min(len(late), shown)])
	}
	return nil
}

// Client returns a client whose requests the mesh routes, also after a redirect.
func (m *Mesh) Client() *http.Client { return &http.Client{Transport: m} }
