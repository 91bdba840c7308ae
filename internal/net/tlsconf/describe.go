package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"iter"
	"net"
	"slices"
	"time"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/net/secret"
)

// Description is what a socket would bring to a handshake now.
type Description struct {
	Leaves []*x509.Certificate // its own certificates
	// Authorities yields all that it trusts, which may be hundreds. It is nil if there is none.
	Authorities iter.Seq[secret.Authority]
	// LeafPaths names the files of Leaves, and is empty where they are inline.
	LeafPaths []string
	// Verifies says that it checks its peer's certificate, and NeedsPeer that a listener's demands one.
	Verifies, NeedsPeer bool
}

// Expired reports whether the socket has certificates, and none of them is valid now.
func (d Description) Expired() bool {
	now := time.Now()
	return len(d.Leaves) > 0 && !slices.ContainsFunc(d.Leaves, func(c *x509.Certificate) bool {
		return !now.Before(c.NotBefore) && !now.After(c.NotAfter)
	})
}

// NextAuthority returns the next authority to expire, or one that has expired if all have. It is nil if there is none. Those
// that have expired count last, since a system's bundle often holds some.
func (d Description) NextAuthority() (next *x509.Certificate) {
	if d.Authorities == nil {
		return nil
	}
	now := time.Now()
	for a := range d.Authorities {
		if next == nil || now.After(next.NotAfter) || !now.After(a.NotAfter) && a.NotAfter.Before(next.NotAfter) {
			next = a.Certificate
		}
	}
	return next
}

// maxListed is how many authorities [Description.List] tells of.
const maxListed = 10

// List tells of the socket's own certificates, and then of the authorities that expire first. The owner is a noun, such as
// "listener", and each role can follow the word "is".
func (d Description) List(owner string, tell func(c *x509.Certificate, role string)) {
	for _, c := range d.Leaves {
		tell(c, "the "+owner+"'s")
	}
	if d.Authorities == nil {
		return
	}
	all, role := slices.Collect(d.Authorities), "the authority that the "+owner+" trusts"
	if len(all) > 1 {
		role = fmt.Sprintf("one of %d authorities that the %s trusts", len(all), owner)
	}
	order.Sort(all, func(a, b secret.Authority) int { return a.NotAfter.Compare(b.NotAfter) })
	for _, a := range all[:min(len(all), maxListed)] {
		tell(a.Certificate, role)
	}
}

func (c *common) describe(holders []secret.Holder, requireCert bool) (Description, error) {
	now, err := c.credentials(holders)
	if err != nil {
		return Description{}, err
	}
	d := Description{Verifies: now.verifies, NeedsPeer: now.verifies && (requireCert || now.validation.NeedsCertificate())}
	for range now.validation.Authorities {
		d.Authorities = now.validation.Authorities
		break
	}
	own := slices.Clone(c.certs)
	for i := range holders {
		if cert, _, _ := holders[i].Get(); cert != nil {
			own = append(own, cert)
		}
	}
	for _, cert := range own {
		d.Leaves, d.LeafPaths = append(d.Leaves, cert.Current().Leaf), append(d.LeafPaths, cert.Path())
	}
	return d, nil
}

// Describe fails if a secret is missing.
func (d *Downstream) Describe() (Description, error) {
	if d == nil || d.rejected {
		return Description{}, nil
	}
	return d.describe(d.holders, d.requireCert)
}

// Describe fails if a secret is missing.
func (u *Upstream) Describe() (Description, error) {
	if u == nil || u.client == nil || u.client.rejected {
		return Description{}, nil
	}
	return u.client.describe(u.holders, false)
}

// SecretUpdates counts the secrets that SDS has given the socket.
func (d *Downstream) SecretUpdates() uint64 {
	if d == nil {
		return 0
	}
	return secret.Updates(d.holders)
}

// SecretUpdates counts the secrets that SDS has given the socket.
func (u *Upstream) SecretUpdates() uint64 {
	if u == nil {
		return 0
	}
	return secret.Updates(u.holders)
}

// StateOf looks for TLS in a connection, through each method NetConn() net.Conn. It returns nil for nil and for plaintext.
func StateOf(conn io.Closer) *tls.ConnectionState {
	for {
		switch layer := conn.(type) {
		case interface{ ConnectionState() tls.ConnectionState }:
			return new(layer.ConnectionState())
		case interface{ NetConn() net.Conn }:
			conn = layer.NetConn()
		default:
			return nil
		}
	}
}

// identified lies under the TLS of a client that has a certificate, which crypto/tls does not tell afterwards.
type identified struct {
	net.Conn
	certificate *x509.Certificate
}

func (c *identified) NetConn() net.Conn { return c.Conn }

// OwnCertificate returns the certificate with which a connection from [Upstream.Handshake] was made, or nil. It looks as
// [StateOf] does.
func OwnCertificate(conn io.Closer) *x509.Certificate {
	switch layer := conn.(type) {
	case *identified:
		return layer.certificate
	case interface{ NetConn() net.Conn }:
		return OwnCertificate(layer.NetConn())
	}
	return nil
}
