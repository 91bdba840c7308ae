package proxyless

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	"google.golang.org/grpc/test/bufconn"

	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/lds"
)

// Listener is a [net.Listener] that takes the place of a cluster: see [Options.Listeners]. It gets the connections that the mesh
// would make to that cluster, in plaintext. Its mesh closes it, as soon as that begins to shut down.
//
// Behind tcp_proxy, each is a [*Conn] that stands for one client. Behind HTTP routes they are pooled, as a sidecar's are: gRPC
// calls come in HTTP/2, other requests in HTTP/1.1, and only headers say who the client is.
type Listener struct {
	offers       *inproc.Listener
	http1, http2 http.Transport
}

// NewListener returns a listener for one mesh.
func NewListener() *Listener {
	l := &Listener{offers: inproc.NewListener(&net.UnixAddr{Net: "mesh", Name: "mesh"})}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		near, far := bufferedPipe()
		return near, l.offers.Offer(ctx, far)
	}
	for _, t := range []*http.Transport{&l.http1, &l.http2} {
		t.DialContext, t.DisableCompression, t.MaxIdleConnsPerHost = dial, true, 64
	}
	l.http2.Protocols = new(http.Protocols)
	l.http2.Protocols.SetUnencryptedHTTP2(true)
	return l
}

// bufferedPipe is for HTTP/2, whose two sides may both write before they read. Neither call can fail while b is open.
func bufferedPipe() (near, far net.Conn) {
	b, accepted := bufconn.Listen(32<<10), make(chan net.Conn)
	go func() {
		conn, _ := b.Accept()
		accepted <- conn
	}()
	near, _ = b.Dial()
	return near, <-accepted
}

// Accept fails only with [net.ErrClosed].
func (l *Listener) Accept() (net.Conn, error) { return l.offers.Accept() }

// Addr is a placeholder. For the addresses that clients connect to, see [server.Server.ListenerAddrs].
func (l *Listener) Addr() net.Addr { return l.offers.Addr() }

// Close refuses further connections, and leaves those that have been accepted.
func (l *Listener) Close() error { return l.offers.Close() }

// Conn is a client's connection, after the listener's TLS and network filters. It has a method CloseWrite, and a read fails if
// the client has aborted.
type Conn struct {
	*end
	// TLS is nil unless the filter chain terminates TLS.
	TLS *tls.ConnectionState

	local, remote net.Addr
}

type end = inproc.End

// LocalAddr is the address to which the client has connected.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr is the client's address.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// accept is one of [proxy.Options.Acceptors].
func (l *Listener) accept(ctx context.Context, client *lds.Conn) (net.Conn, error) {
	near, far := inproc.Pipe()
	return near, l.offers.Offer(ctx, &Conn{end: far, TLS: client.TLS, local: client.LocalAddr(), remote: client.RemoteAddr()})
}

// handler passes requests on as they are.
func (l *Listener) handler() http.Handler {
	over := func(t *http.Transport) *httputil.ReverseProxy {
		return &httputil.ReverseProxy{
			Transport: t,
			Rewrite: func(r *httputil.ProxyRequest) {
				r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "application", r.In.URL.RawQuery
				for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
					if values := r.In.Header[name]; values != nil { // the connection manager has judged them
						r.Out.Header[name] = values
					}
				}
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
				http.Error(w, "the application did not answer", http.StatusServiceUnavailable)
			},
		}
	}
	calls, others := over(&l.http2), over(&l.http1)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			calls.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
	})
}

// release follows the end of the last request.
func (l *Listener) release() {
	l.http1.CloseIdleConnections()
	l.http2.CloseIdleConnections()
}
