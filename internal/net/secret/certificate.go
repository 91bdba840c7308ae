package secret

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
)

// Certificate is a certificate chain with its private key.
type Certificate struct{ pair *rotating[tls.Certificate] }

// NewCertificate loads m. The result is of use only if nothing was rejected.
func NewCertificate(m *tlsv3.TlsCertificate, r config.Report) *Certificate {
	return &Certificate{load(r, parsePair, source{"certificate_chain", m.GetCertificateChain()}, source{"private_key", m.GetPrivateKey()})}
}

// Current returns the pair for a handshake. It must not be changed.
func (c *Certificate) Current() *tls.Certificate { return c.pair.get() }

// FilesPresent reports whether every file that c was read from still exists.
func (c *Certificate) FilesPresent() bool { return c.pair.present() }

func parsePair(contents [][]byte) (*tls.Certificate, error) {
	chain, err := parseCertificates(contents[0])
	if err != nil {
		return nil, fieldError("certificate_chain", err)
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil { // its text can quote the input
		return nil, fieldError("private_key", errors.New("not an unencrypted PEM private key that matches the certificate"))
	}
	pair.Leaf = chain[0]
	return &pair, nil
}

// blocks returns the bodies of the PEM blocks of one type. There must be one, and none may be cut short.
func blocks(data []byte, kind string) ([][]byte, error) {
	var bodies [][]byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			bodies = append(bodies, block.Bytes)
		}
	}
	if bytes.Count(data, []byte("-----BEGIN "+kind+"-----")) > len(bodies) {
		return nil, fmt.Errorf("a PEM block of type %s is damaged", kind)
	}
	if bodies == nil {
		return nil, fmt.Errorf("no PEM block of type %s", kind)
	}
	return bodies, nil
}

func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	bodies, err := blocks(data, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	certs := make([]*x509.Certificate, len(bodies))
	for i, der := range bodies {
		if certs[i], err = x509.ParseCertificate(der); err != nil {
			return nil, fmt.Errorf("certificate %d: %w", i+1, err)
		}
	}
	return certs, nil
}
