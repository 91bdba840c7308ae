// Package testcert makes certificates for tests.
//
// They are valid from 1999 to 2099, so they also work on the clock of testing/synctest.
package testcert

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"net"
	"net/url"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

var (
	notBefore = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)
	notAfter  = time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC)
)

// Cert is a certificate with its key: an authority or a leaf.
type Cert struct {
	PEM    string // the certificate, then any intermediates
	KeyPEM string
	X509   *x509.Certificate

	key  crypto.Signer
	root bool
}

// NewCA makes a self-signed authority.
func NewCA() *Cert { return sign(authority(), nil, nil) }

// Intermediate makes an authority below c.
func (c *Cert) Intermediate() *Cert { return sign(authority(), c, nil) }

func authority() *x509.Certificate {
	return &x509.Certificate{
		Subject:  pkix.Name{CommonName: "test CA " + rand.Text()},
		IsCA:     true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
}

// Issue signs a certificate for servers and clients. Each name is an IP address, a URI, an email address or a DNS name.
func (c *Cert) Issue(names ...string) *Cert { return c.Sign(Template(names...), nil) }

// IssueRaw is [Cert.Issue] for names that go into the certificate byte for byte.
func (c *Cert) IssueRaw(names ...asn1.RawValue) *Cert {
	t := Template()
	t.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Value: must(asn1.Marshal(names))}}
	return c.Sign(t, nil)
}

// AltName is a GeneralName. The tag is 1 for an email address, 2 for a DNS name, 6 for a URI and 7 for an IP address.
func AltName(tag int, contents string) asn1.RawValue {
	return asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: tag, Bytes: []byte(contents)}
}

// OtherName is an otherName that holds an encoded value.
func OtherName(oid asn1.ObjectIdentifier, der string) asn1.RawValue {
	value := asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: []byte(der)}
	return asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: append(must(asn1.Marshal(oid)), must(asn1.Marshal(value))...)}
}

// Template is what [Cert.Issue] signs.
func Template(names ...string) *x509.Certificate {
	t := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "test leaf"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		switch ip := net.ParseIP(name); {
		case ip != nil:
			t.IPAddresses = append(t.IPAddresses, ip)
		case strings.Contains(name, "://"):
			t.URIs = append(t.URIs, must(url.Parse(name)))
		case strings.Contains(name, "@"):
			t.EmailAddresses = append(t.EmailAddresses, name)
		default:
			t.DNSNames = append(t.DNSNames, name)
		}
	}
	return t
}

// Sign signs the template for the key. A nil key means a new ECDSA one.
func (c *Cert) Sign(template *x509.Certificate, key crypto.Signer) *Cert {
	return sign(template, c, key)
}

func sign(t *x509.Certificate, parent *Cert, key crypto.Signer) *Cert {
	if t.NotBefore.IsZero() {
		t.NotBefore = notBefore
	}
	if t.NotAfter.IsZero() {
		t.NotAfter = notAfter
	}
	t.BasicConstraintsValid = true
	if key == nil {
		key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	}
	c := &Cert{key: key, root: parent == nil}
	if c.root {
		parent = &Cert{X509: t, key: key, root: true}
	}
	der := must(x509.CreateCertificate(rand.Reader, t, parent.X509, key.Public(), parent.key))
	c.X509 = must(x509.ParseCertificate(der))
	c.PEM = encode("CERTIFICATE", der)
	c.KeyPEM = encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
	if !parent.root {
		c.PEM += parent.PEM
	}
	return c
}

// CRL returns a revocation list in PEM, signed by c.
func (c *Cert) CRL(revoked ...*Cert) string { return c.ScopedCRL(nil, revoked...) }

// ScopedCRL is [Cert.CRL] with extensions.
func (c *Cert) ScopedCRL(extensions []pkix.Extension, revoked ...*Cert) string {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: notBefore, NextUpdate: notAfter, ExtraExtensions: extensions}
	for _, r := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: r.X509.SerialNumber, RevocationTime: notBefore})
	}
	return encode("X509 CRL", must(x509.CreateRevocationList(rand.Reader, list, c.X509, c.key)))
}

// TLS returns the certificate and key for a [tls.Config].
func (c *Cert) TLS() tls.Certificate { return must(tls.X509KeyPair([]byte(c.PEM), []byte(c.KeyPEM))) }

// Pool returns a pool that trusts c.
func (c *Cert) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.X509)
	return pool
}

// Proto returns the certificate and key, inline.
func (c *Cert) Proto() *tlsv3.TlsCertificate {
	return &tlsv3.TlsCertificate{CertificateChain: Inline(c.PEM), PrivateKey: Inline(c.KeyPEM)}
}

// Validation returns a validation context that trusts c.
func (c *Cert) Validation() *tlsv3.CertificateValidationContext {
	return &tlsv3.CertificateValidationContext{TrustedCa: Inline(c.PEM)}
}

// Secret returns an SDS resource: a validation context if c is an authority, else the certificate and key.
func (c *Cert) Secret(name string) *tlsv3.Secret {
	if c.X509.IsCA {
		return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: c.Validation()}}
	}
	return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: c.Proto()}}
}

// Inline returns a data source that holds the text.
func Inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

// Socket wraps the configuration of a transport socket, such as an UpstreamTlsContext.
func Socket(config proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{
		Name:       "envoy.transport_sockets.tls",
		ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: must(anypb.New(config))},
	}
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
