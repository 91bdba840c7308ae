package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/identity"
)

// VersionName is Envoy's name for a version of TLS, such as "TLSv1.3".
func VersionName(version uint16) string {
	return strings.Replace(tls.VersionName(version), " ", "v", 1)
}

// CipherName is Envoy's name for a cipher suite: OpenSSL's, which from TLS 1.3 on is the standard one.
func CipherName(suite uint16) string {
	for name, id := range ciphers {
		if id == suite {
			return name
		}
	}
	return tls.CipherSuiteName(suite)
}

// curveName is Envoy's name for a key exchange, such as "P-256".
func curveName(id tls.CurveID) string { return strings.Replace(id.String(), "CurveP", "P-", 1) }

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
