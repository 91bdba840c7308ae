package source

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

// defaultPingInterval is the shortest that a stock gRPC server puts up with.
const defaultPingInterval = 5 * time.Minute

// conn is a gRPC connection that adds a service's initial_metadata to each call, and dials again after a stream that
// reached its maximum age.
type conn struct {
	*grpc.ClientConn
	metadata []string
	resolver *manual.Resolver
	socket   atomic.Pointer[tcp.Receipts] // the latest, if the service asks for receipts

	mu      sync.Mutex
	last    context.Context // of the latest stream
	redials int
}

// address is a placeholder, since the dialer chooses the host. A new one makes gRPC drop its transport and dial, while
// the ClientConn remembers what it has learned from too_many_pings.
func (c *conn) address() resolver.State {
	return resolver.State{Addresses: []resolver.Address{{Addr: "connection-" + strconv.Itoa(c.redials)}}}
}

// Receipts returns the latest socket, which a stream that has just opened is on. It is nil unless the service asks for receipts.
func (c *conn) Receipts() *tcp.Receipts { return c.socket.Load() }

func (c *conn) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	return c.ClientConn.Invoke(metadata.AppendToOutgoingContext(ctx, c.metadata...), method, args, reply, opts...)
}

func (c *conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	c.mu.Lock()
	if c.last != nil && errors.Is(context.Cause(c.last), xdswire.ErrAged) {
		c.redials++
		c.resolver.UpdateState(c.address())
	}
	c.last = ctx
	c.mu.Unlock()
	return c.ClientConn.NewStream(metadata.AppendToOutgoingContext(ctx, c.metadata...), desc, method, opts...)
}

// connect does not block: gRPC dials on the first call.
func (s *Set) connect(svc service) (*conn, error) {
	pings := svc.keepalive
	pings.Time = cmp.Or(pings.Time, defaultPingInterval)
	c := &conn{metadata: svc.metadata, resolver: manual.NewBuilderWithScheme("source")}
	c.resolver.InitialState(c.address())
	opts := []grpc.DialOption{
		grpc.WithResolvers(c.resolver),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			socket, err := s.dial(ctx, svc)
			if err != nil || !svc.receipts {
				return socket, err
			}
			counted := tcp.WithReceipts(socket)
			c.socket.Store(counted)
			return counted, nil
		}),
		grpc.WithAuthority(cmp.Or(svc.authority, authorityOf(svc.name))),
		grpc.WithKeepaliveParams(pings),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: 20 * time.Second, Backoff: backoff.Config{
			BaseDelay: cmp.Or(svc.backoffBase, 500*time.Millisecond) / 2, MaxDelay: cmp.Or(svc.backoffMax, 30*time.Second) / 2,
			Multiplier: 1.6, Jitter: 0.5,
		}}),
		grpc.WithIdleTimeout(0),
		experimental.WithBufferPool(frames),
		grpc.WithDisableServiceConfig(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // a cluster does its own TLS
	}
	if svc.tls != nil {
		opts = append(opts, grpc.WithTransportCredentials(svc.tls.transport()))
	}
	for _, t := range svc.tokens {
		opts = append(opts, grpc.WithPerRPCCredentials(t))
	}
	var err error
	c.ClientConn, err = grpc.NewClient("source:///xds", opts...)
	return c, err
}

// authorityOf makes a cluster's name fit for a header.
func authorityOf(name string) string {
	if httpguts.ValidHeaderFieldValue(name) {
		return name
	}
	return url.PathEscape(name)
}

func (s *Set) dial(ctx context.Context, svc service) (net.Conn, error) {
	select {
	case <-s.start:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case svc.network != "":
		return s.opts.Dial(ctx, svc.network, svc.address)
	case s.opts.DialCluster == nil:
		return nil, errors.New("there is no way to dial a cluster")
	}
	c, err := s.opts.DialCluster(ctx, svc.name)
	if err == nil && svc.probe {
		probe(c)
	}
	return c, err
}

// probe turns on TCP keepalive, with Go's default timing. It finds a dead peer before the default ping does, and keeps an
// idle stream in the tables of NATs and load balancers.
func probe(c net.Conn) {
	switch c := c.(type) {
	case interface {
		SetKeepAliveConfig(net.KeepAliveConfig) error
	}:
		_ = c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true}) // the pings remain
	case interface{ NetConn() net.Conn }:
		probe(c.NetConn())
	}
}
