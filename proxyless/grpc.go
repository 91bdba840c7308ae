package proxyless

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxyless/internal/grpcxds"
	"github.com/hearth/hearth/server"
)

// grpcMesh is what a mesh has under gRPC's bootstrap.
type grpcMesh struct {
	*grpcxds.Dialect
	patience time.Duration // for the first stream

	mu       sync.RWMutex
	handlers map[string]http.Handler             // by the listener's name
	sockets  map[netip.AddrPort]*inproc.Listener // the latest of each address that is served; nil before the first
}

// NewGRPC is [New] for gRPC's bootstrap, in JSON. Such a mesh takes the place of grpc-go's xDS: it asks for each listener and
// cluster when it is first used, and reads them as gRPC does. Its servers use [Mesh.Serve], and opts.Server.Bind has no effect.
func NewGRPC(bootstrap []byte, opts Options) (*Mesh, error) {
	dialect, err := grpcxds.Parse(bootstrap)
	if err != nil {
		return nil, err
	}
	g := &grpcMesh{
		Dialect: dialect, patience: cmp.Or(opts.Server.StartTimeout, 15*time.Second),
		handlers: map[string]http.Handler{}, sockets: map[netip.AddrPort]*inproc.Listener{},
	}
	opts.Filters = append(slices.Clip(opts.Filters), filter.Definition{TypeURLs: []string{grpcxds.FilterType}, KeepsNothing: true, Build: g.build})
	handlers := map[string]http.Handler{grpcxds.Application: http.HandlerFunc(serveApplication)}
	maps.Copy(handlers, opts.Handlers)
	first := opts.Server.Rewrite
	opts.Handlers, opts.Server.Bind, opts.Server.FetchClusters = handlers, g.bind, true
	opts.Server.SocketGrace = cmp.Or(opts.Server.SocketGrace, time.Millisecond) // gRPC's sockets depend on no metadata
	opts.Server.Rewrite = func(resource *anypb.Any) {
		if first != nil {
			first(resource)
		}
		dialect.Rewrite(resource)
	}
	m, err := New(&server.Bootstrap{Config: dialect.Envoy}, opts)
	if err != nil {
		return nil, err
	}
	m.grpc, dialect.Log = g, m.Logger()
	dialect.NoteIgnored()
	return m, nil
}

// awaitStream stands in for the first responses, since nothing is asked for at start.
func (m *Mesh) awaitStream(ctx context.Context) error {
	poll, late := time.NewTicker(5*time.Millisecond), time.After(m.grpc.patience)
	defer poll.Stop()
	for s := m.XDS().Status(); !s.Connected && s.LastResponse.IsZero(); s = m.XDS().Status() {
		why := cmp.Or(s.LastError, errors.New("no answer"))
		select {
		case <-poll.C:
		case <-late:
			return fmt.Errorf("%w: the control plane cannot be reached: %w", ErrIncomplete, why)
		case <-ctx.Done():
			return &server.NotReadyError{Err: fmt.Errorf("%w, waiting for the control plane: %w", context.Cause(ctx), why)}
		case <-m.stopping.Done():
			return server.ErrClosed
		}
	}
	return nil
}

func (m *Mesh) fetchListener(ctx context.Context, name string) error {
	err := parts.Of(m).Listeners.Fetch(ctx, name)
	if err == nil {
		return nil
	}
	err = m.withOutage(err)
	if ctx.Err() != nil {
		return &server.NotReadyError{Err: err, Pending: m.Status().Pending}
	}
	return fmt.Errorf("%w: %w", ErrNoListener, err)
}
