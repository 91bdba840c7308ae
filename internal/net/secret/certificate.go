package secret

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
)

// Certificate is a certificate chain with its private key.
type Certificate struct{ pair *rotating[tls.Certificate] }

// NewCertificate loads m. The result is of use only if nothing was rejected.
func NewCertificate(m *tlsv3.TlsCertificate, r config.Report) *Certificate {
	if m.GetPkcs12() != nil || m.GetPrivateKeyProvider() != nil || m.GetPassword().GetSpecifier() != nil {
		return new(Certificate) // the rules report the lack; a key that Hearth cannot read must not pass for an invalid one
	}
	return &Certificate{load(r, parsePair, source{"certificate_chain", m.GetCertificateChain()}, source{"private_key", m.GetPrivateKey()})}
}

// Current returns the pair for a handshake. It must not be changed.
func (c *Certificate) Current() *tls.Certificate { return c.pair.get() }

// Path names the file of the chain. It is empty for one that is inline.
func (c *Certificate) Path() string { return c.pair.path() }

// FilesPresent reports whether every file that c was read from still exists.
func (c *Certificate) FilesPresent() bool { return c.pair.present() }

func parsePair(contents [][]byte) (*tls.Certificate, error) {
	chain, err := parseCertificates(contents[0])
	if err != nil {
		return nil, fieldError("certificate_chain", err)
	}
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[0].Raw})
	pair, err := tls.X509KeyPair(leaf, pemText(contents[1]))
	if err != nil { // its text can quote the input
		return nil, fieldError("private_key", keyError(contents[1]))
	}
	for _, issuer := range chain[1:] {
		pair.Certificate = append(pair.Certificate, issuer.Raw)
	}
	pair.Leaf = chain[0]
	return &pair, nil
}

func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	found, err := someBlocks(data, certificateLabels)
	if err != nil {
		return nil, err
	}
	certs := make([]*x509.Certificate, len(found))
	for i, block := range found {
		der, _ := certificateDER(block)
		certs[i], err = x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", i+1, err)
		}
	}
	return certs, nil
}
