// Package meshgrpc sends the calls of an ordinary grpc-go client through a mesh's routes, or to one cluster. Each call, and
// each stream, gets a pick and a result of its own, so balancing, outlier detection and circuit breakers all apply. The cluster
// must speak HTTP/2, and decides on TLS.
//
// # Two ways
//
// The client's one connection is in memory, and each stream on it becomes a round trip. So all of grpc-go works as ever. That
// costs a second hop of HTTP/2, which a plain unary call is spared: the last interceptor makes the round trip itself. It leaves
// to the connection each call that has an option which it does not know, and all calls of a client that has such a dial option.
package meshgrpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream"
)

// NewClient is [grpc.NewClient] for calls that go through a *proxyless.Mesh or an [*upstream.Cluster].
//
// The target, such as "orders:8080" or "xds:///orders:8080", chooses the mesh's listener and virtual host. With
// "https://orders:8080", no call goes out in plaintext, and per-call credentials may demand transport security. The options
// must set no transport credentials.
func NewClient(through http.RoundTripper, target string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	c := &client{through: through, origin: url.URL{Scheme: "http", Host: strings.TrimPrefix(target, "xds:///")}}
	c.mesh, _ = through.(mesh)
	creds := insecure.NewCredentials()
	if host, secure := strings.CutPrefix(target, "https://"); secure {
		c.origin, creds = url.URL{Scheme: "https", Host: host}, neverPlaintext{creds}
	}
	if c.origin.Host == "" || !httpio.ValidHost(c.origin.Host) {
		return nil, fmt.Errorf("the target %q is not of the form host:port, xds:///host:port or https://host:port", target)
	}
	conn, err := grpc.NewClient("passthrough:///"+c.origin.Host, slices.Concat(
		[]grpc.DialOption{grpc.WithTransportCredentials(creds)}, opts,
		[]grpc.DialOption{
			grpc.WithContextDialer(bridge{through, c.origin.Scheme}.dial),
			grpc.WithChainUnaryInterceptor(c.invoke), grpc.WithChainStreamInterceptor(c.newStream),
		},
	)...)
	if err != nil {
		return nil, err
	}
	c.dialing = inspect(reflect.ValueOf(conn).Elem())
	if c.dialing.foreignCredentials {
		conn.Close()
		return nil, errors.New("the cluster decides on TLS, so the options must set no transport credentials")
	}
	c.closed = whenClosed(conn)
	return conn, nil
}

// DialOption is for code that makes its own client. It sends the calls through a *proxyless.Mesh or an [*upstream.Cluster].
// The target must be "passthrough:///host:port", and the transport credentials insecure. The unary calls of [NewClient] cost less.
func DialOption(through http.RoundTripper) grpc.DialOption {
	return grpc.WithContextDialer(bridge{through, "http"}.dial)
}

// client is the last interceptor of a [grpc.ClientConn].
type client struct {
	through http.RoundTripper
	mesh    mesh // nil for a cluster
	origin  url.URL
	dialing dialing
	closed  context.Context // ends with the ClientConn
}

// mesh is a *proxyless.Mesh, which a program that uses only clusters need not link.
type mesh interface {
	Await(ctx context.Context, host string) error
}

func whenClosed(conn *grpc.ClientConn) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		for state := conn.GetState(); state != connectivity.Shutdown; state = conn.GetState() {
			conn.WaitForStateChange(ctx, state)
		}
	}()
	return ctx
}

// await waits for a mesh's first configuration. On the connection, a call whose deadline passes would not learn what it waited for.
func (c *client) await(ctx context.Context) error {
	if c.mesh == nil {
		return nil
	}
	if err := c.mesh.Await(ctx, c.origin.Host); err != nil {
		return failure(ctx, err)
	}
	return nil
}

func (c *client) newStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if err := c.await(ctx); err != nil {
		return nil, err
	}
	return next(ctx, desc, conn, method, opts...)
}

// failure is the status of a call that has got none from a host or a filter.
func failure(ctx context.Context, err error) error {
	return status.Error(codeOf(ctx, err), err.Error())
}

func codeOf(ctx context.Context, err error) codes.Code {
	deadline, limited := ctx.Deadline()
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return codes.Canceled
	case limited && !time.Now().Before(deadline), errors.Is(err, upstream.ErrTimeout), errors.Is(err, upstream.ErrPerTryTimeout):
		return codes.DeadlineExceeded
	}
	return codes.Unavailable
}

// neverPlaintext tells grpc-go that its connection is secure, since what leaves the process is.
type neverPlaintext struct {
	credentials.TransportCredentials
}

func (neverPlaintext) ClientHandshake(_ context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, credentials.TLSInfo{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
}

func (neverPlaintext) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

func (c neverPlaintext) Clone() credentials.TransportCredentials { return c }
