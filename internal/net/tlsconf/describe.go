package tlsconf

import (
	"cmp"
	"crypto/x509"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/secret"
)

// Description is what a socket would bring to a handshake now.
type Description struct {
	Leaves    []*x509.Certificate // its own certificates
	Authority *x509.Certificate   // the first that it trusts; may be nil
	// Authorities yields all that it trusts, which may be hundreds. It is nil if Authority is.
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

func (c *common) describe(holders []secret.Holder, requireCert bool) (Description, error) {
	now, err := c.credentials(holders)
	if err != nil {
		return Description{}, err
	}
	d := Description{Verifies: now.verifies, NeedsPeer: now.verifies && (requireCert || now.validation.NeedsCertificate())}
	for first := range now.validation.Authorities {
		d.Authority, d.Authorities = first.Certificate, now.validation.Authorities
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

// NameOf names a certificate for an operator.
func NameOf(c *x509.Certificate) string {
	return cmp.Or(strings.Join(slices.Concat(identity.URIs(c), identity.DNSNames(c)), ", "), identity.Subject(c))
}

// Expiry says when a certificate's time is, as the end of a sentence.
func Expiry(c *x509.Certificate) string {
	switch now := time.Now(); {
	case now.After(c.NotAfter):
		return "expired at " + c.NotAfter.UTC().Format(time.RFC3339)
	case now.Before(c.NotBefore):
		return "is not valid before " + c.NotBefore.UTC().Format(time.RFC3339)
	}
	return "expires at " + c.NotAfter.UTC().Format(time.RFC3339)
}
