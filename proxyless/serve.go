package proxyless

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxyless/internal/grpcxds"
	"github.com/hearth/hearth/server"
)

type handlerKey struct{}

func serveApplication(w http.ResponseWriter, r *http.Request) {
	r.Context().Value(handlerKey{}).(http.Handler).ServeHTTP(w, r)
}

var wrongAction = &filter.Reply{
	Status: http.StatusServiceUnavailable, Details: "wrong_route_action",
	Body: "a server's route must have non_forwarding_action, and a client's must not",
}

// build makes the filter before the router. It keeps a client's routes and a server's apart, and chooses a server's handler.
func (g *grpcMesh) build(ctx *filter.Context, _ *anypb.Any) *filter.Filter {
	inbound, listener := ctx.Inbound, ctx.Listener
	return &filter.Filter{Hooks: filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
		switch {
		case x.Cluster == nil:
		case inbound != (x.Cluster.Name() == grpcxds.Application):
			return wrongAction
		case inbound:
			g.mu.RLock()
			defer g.mu.RUnlock()
			x.Request = x.Request.WithContext(context.WithValue(x.Context(), handlerKey{}, g.handlers[listener]))
		}
		return nil
	}}}
}

// bind is an [lds.Binder] for the addresses that the program serves.
func (g *grpcMesh) bind(_, address string) (lds.Socket, error) {
	at, _ := netip.ParseAddrPort(address) // an invalid one is not served
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, served := g.sockets[at]; !served {
		return nil, errors.New("the program does not serve that address")
	}
	g.sockets[at] = inproc.NewListener(net.TCPAddrFromAddrPort(at))
	return g.sockets[at], nil
}

// Serve is for a mesh with gRPC's bootstrap. It asks for the listener that server_listener_resource_name_template gives for l's
// address, and has the handler, which may be a grpc.Server, answer its routes with non_forwarding_action.
//
// It accepts nobody before that listener has come, and fails if it does not within 15 s. While the control plane has removed it,
// connections are closed. Serve closes l and returns when l fails, or with [server.ErrClosed] when the mesh begins to shut down.
func (m *Mesh) Serve(l net.Listener, handler http.Handler) error {
	defer l.Close()
	if m.grpc == nil {
		return errors.New("only a mesh with gRPC's bootstrap can Serve: with Envoy's, use Options.Handlers")
	}
	name, at, err := m.grpc.register(l.Addr().String(), handler)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(m.stopping)
	defer cancel()
	context.AfterFunc(ctx, func() { l.Close() })
	err = m.Server.Start(ctx)
	if err == nil {
		err = m.fetchListener(ctx, name)
	}
	if err == nil {
		var keeper sync.WaitGroup
		keeper.Go(func() { m.keepListener(ctx, name) })
		err = m.grpc.accept(ctx, l, at)
		cancel()
		keeper.Wait()
	}
	if m.stopping.Err() != nil {
		return server.ErrClosed
	}
	return err
}

func (g *grpcMesh) register(address string, handler http.Handler) (name string, at netip.AddrPort, err error) {
	at, err = netip.ParseAddrPort(address)
	if err == nil {
		name, err = g.ServerListener(address)
	}
	if err != nil {
		return "", at, fmt.Errorf("cannot serve %s: %w", address, err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handlers[name] = handler
	if _, served := g.sockets[at]; !served {
		g.sockets[at] = nil
	}
	return name, at, nil
}

// keepListener keeps a name subscribed to, also while the control plane lacks it.
func (m *Mesh) keepListener(ctx context.Context, name string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
			_ = parts.Of(m).Listeners.Fetch(ctx, name) // the server reports what is missing
		}
	}
}

func (g *grpcMesh) accept(ctx context.Context, l net.Listener, at netip.AddrPort) error {
	for {
		conn, err := l.Accept()
		if failure, ok := errors.AsType[interface {
			error
			Temporary() bool
		}](err); ok && failure.Temporary() && ctx.Err() == nil { // such as a lack of descriptors
			time.Sleep(50 * time.Millisecond)
			continue
		}
		if err != nil {
			return err
		}
		g.mu.RLock()
		socket := g.sockets[at]
		g.mu.RUnlock()
		if socket == nil {
			conn.Close()
		} else {
			_ = socket.Offer(ctx, conn) // it closes one that no listener is there for
		}
	}
}
