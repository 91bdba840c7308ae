// Package lds runs Envoy listeners for any Go data plane. It owns sockets, filter chain matching, TLS, warming and
// draining; the embedder owns what happens on a connection.
//
// An embedder gives the server a [Factory] for each type of network filter that it implements. The factory is called
// for each place where a listener names that type, and returns the [Filter] that serves connections there. All that
// a factory may ask for is in [FilterContext]. [Manager] and its options are for package server alone.
package lds

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/netip"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/net/tcp"
)

// Factory builds a network filter, unless it comes from [ListenerFilter] or [AccessLog]. An error, a panic, a rejection through fc.Report or 5 s without returning rejects the
// listener, whose last good version goes on serving. Wait for anything slow with [FilterContext.Await]. Factories may
// run concurrently. An update that leaves a filter chain unchanged keeps its filters, unless the rest of the listener changed.
//
// If the filter's configuration came in a TypedStruct and its type is linked into the program, config holds that type.
// If it is not linked, config holds the TypedStruct.
type Factory func(fc *FilterContext, config *anypb.Any) (Filter, error)

// Filter serves one connection, on a goroutine of its own. The connection is closed when the chain's first filter
// returns. When the drain time is over or the server closes, the connection is closed and ctx ends; the filter must
// then return. A panic loses only this connection.
type Filter func(ctx context.Context, conn *Conn)

// Conn is an accepted connection, and what the listener learned about it.
type Conn struct {
	// Conn is a *tls.Conn, with its handshake done, if the filter chain terminates TLS. Otherwise it is the socket
	// itself, a *net.TCPConn or *net.UnixConn, with all that the inspectors saw still unread. (A [Binder] may supply
	// other types.) A filter may replace it before it calls the next one.
	net.Conn

	// ServerName is the client's SNI in lower case, from the TLS inspector or from the handshake.
	ServerName string
	// Protocols are the application protocols that an inspector found: the client's ALPN list, or one of "http/1.0",
	// "http/1.1" and "h2c". The protocol that a handshake settled on is in TLS.
	Protocols []string
	// TLS is nil unless the filter chain terminates TLS.
	TLS *tls.ConnectionState
	// Certificate is the one that the listener presented in that handshake.
	Certificate *x509.Certificate
	// OriginalDst is where the client was connecting before it was redirected here. It is valid only if the listener
	// has use_original_dst or the original_dst filter and the system knows the answer, or if another listener filter has set it.
	OriginalDst netip.AddrPort
	// Source is valid if a listener filter has named the client, as from a PROXY protocol header. [Conn.RemoteAddr] then
	// returns it, and c.Conn.RemoteAddr() is still the direct peer.
	Source netip.AddrPort

	// Metadata is the connection's dynamic metadata, by namespace, and FilterState what filters have noted about it, by key.
	// Each is nil until a filter makes it. A filter may change them until it calls the next one.
	Metadata    map[string]*structpb.Struct
	FilterState map[string]fmt.Stringer
	// Details is where a filter that ends the connection may say why, for the listener's access logs.
	Details string
	// Outcome is where the terminal filter may leave its own account of the connection, for those logs too.
	Outcome any
}

// RemoteAddr returns the client's address: c.Source, or else that of the direct peer.
func (c *Conn) RemoteAddr() net.Addr {
	if c.Source.IsValid() {
		return net.TCPAddrFromAddrPort(c.Source)
	}
	return c.Conn.RemoteAddr()
}

// NetConn returns c.Conn.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// Abort closes a connection so that its peer sees an error, where Close would show it a complete stream. It looks through
// TLS and through any wrapper that has a method NetConn() net.Conn, so it suits a [*Conn] and a cluster's connection alike.
func Abort(conn net.Conn) { tcp.Abort(conn) }

// CloseWrite tells the client that no more data follows. It returns [errors.ErrUnsupported] if c.Conn cannot.
func (c *Conn) CloseWrite() error { return tcp.CloseWrite(c.Conn) }

// ReadFrom lets [io.Copy] reach the kernel's zero-copy path.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(c.Conn, r) }

// WriteTo lets [io.Copy] reach the kernel's zero-copy path.
func (c *Conn) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, c.Conn) }
