package lds

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/netip"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/net/tcp"
	"github.com/hearth/hearth/lds/internal/inspect"
)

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

// Peek calls enough with ever longer beginnings of what the client has sent, until that returns true, and leaves it all to
// be read. It fails if limit bytes are not enough. It is for an [Inspector].
func (c *Conn) Peek(limit int, enough func(data []byte) bool) (err error) {
	c.Conn, err = inspect.Peek(c.Conn, limit, enough)
	return err
}
