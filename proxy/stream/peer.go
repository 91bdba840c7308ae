package stream

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/upstream"
)

// Peer is the client's connection. All its requests share it, so it must not be changed.
type Peer struct {
	// Downstream holds the two ends, which are invalid on a unix socket. Local is the original destination, if known.
	upstream.Downstream
	// DirectRemote is the socket's own peer. It differs from Remote where a PROXY protocol header has named the client.
	DirectRemote netip.AddrPort
	// RemoteIP is Remote's address as text, or empty.
	RemoteIP string

	// These are the fields of [lds.Conn].
	OriginalDst netip.AddrPort
	ServerName  string
	TLS         *tls.ConnectionState
	Certificate *x509.Certificate
	Metadata    map[string]*structpb.Struct
	State       map[string]fmt.Stringer

	names atomic.Pointer[Names]
}

// Names is what the certificates of a connection say. It is shared, and must not be changed.
type Names struct {
	// URIs, DNS and Subject are the client's. They have been checked only if [Peer.Validated] says so.
	URIs, DNS []string
	Subject   string
	// LocalURIs are the listener's.
	LocalURIs []string
}

// Names reads the certificates, once for all the connection's requests.
func (p *Peer) Names() *Names {
	names := p.names.Load()
	if names == nil {
		c := p.ClientCertificate()
		names = &Names{URIs: identity.URIs(c), DNS: identity.DNSNames(c), Subject: identity.Subject(c), LocalURIs: identity.URIs(p.Certificate)}
		p.names.Store(names)
	}
	return names
}

// NewPeer describes conn as it now is.
func NewPeer(conn *lds.Conn) *Peer {
	p := &Peer{
		OriginalDst: conn.OriginalDst, ServerName: conn.ServerName, TLS: conn.TLS, Certificate: conn.Certificate,
		Metadata: conn.Metadata, State: conn.FilterState,
	}
	p.Remote, p.Local = addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr())
	p.DirectRemote = addrPort(conn.Conn.RemoteAddr())
	if p.OriginalDst.IsValid() {
		p.Local = p.OriginalDst
	}
	if p.Remote.IsValid() {
		p.RemoteIP = p.Remote.Addr().String()
	}
	return p
}

func addrPort(addr net.Addr) netip.AddrPort {
	ip := listen.IPOf(addr)
	return netip.AddrPortFrom(ip.Addr().WithZone(""), ip.Port())
}

// Hint returns what a cluster may want to know about the connection.
func (p *Peer) Hint() upstream.Hint {
	return upstream.Hint{OriginalDst: p.OriginalDst, Downstream: &p.Downstream}
}

// ClientCertificate returns the one that the client presented, or nil. It was validated only if [Peer.Validated] says so.
func (p *Peer) ClientCertificate() *x509.Certificate {
	if p.TLS == nil || len(p.TLS.PeerCertificates) == 0 {
		return nil
	}
	return p.TLS.PeerCertificates[0]
}

// Validated reports whether the client presented a certificate that passed the listener's checks.
func (p *Peer) Validated() bool { return p.TLS != nil && len(p.TLS.VerifiedChains) > 0 }
