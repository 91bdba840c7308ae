package secret

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
)

// authorities is a set of trust anchors.
type authorities struct {
	certs []*x509.Certificate
	pool  *x509.CertPool
}

func newAuthorities(certs []*x509.Certificate) *authorities {
	a := &authorities{certs, x509.NewCertPool()}
	for _, c := range certs {
		a.pool.AddCert(c)
	}
	return a
}

// trust is the contents of trusted_ca, which may hold revocation lists beside the certificates.
type trust struct {
	*authorities
	crls revocations
}

func parseTrust(contents [][]byte) (*trust, error) {
	bodies, err := blocks(contents[0], "CERTIFICATE")
	var certs []*x509.Certificate
	for _, der := range bodies {
		// System bundles hold old roots that Go refuses. Leaving one out can only deny a peer.
		var c *x509.Certificate
		if c, err = x509.ParseCertificate(der); err == nil {
			certs = append(certs, c)
		}
	}
	if certs == nil {
		return nil, err
	}
	t := &trust{authorities: newAuthorities(certs)}
	if bytes.Contains(contents[0], []byte("-----BEGIN X509 CRL-----")) {
		crls, err := parseRevocations(contents)
		if err != nil {
			return nil, err
		}
		t.crls = *crls
	}
	return t, nil
}

type revocations []*x509.RevocationList

func parseRevocations(contents [][]byte) (*revocations, error) {
	bodies, err := blocks(contents[0], "X509 CRL")
	if err != nil {
		return nil, err
	}
	lists := make(revocations, len(bodies))
	for i, der := range bodies {
		if lists[i], err = x509.ParseRevocationList(der); err != nil {
			return nil, fmt.Errorf("list %d: %w", i+1, err)
		}
	}
	return &lists, nil
}

// check demands that the issuer has a valid list, and that none of its lists revokes the certificate.
func (lists revocations) check(cert, issuer *x509.Certificate, allowExpired bool) error {
	now, covered := time.Now(), false
	for _, list := range lists {
		if !bytes.Equal(list.RawIssuer, cert.RawIssuer) || list.CheckSignatureFrom(issuer) != nil {
			continue
		}
		if slices.ContainsFunc(list.RevokedCertificateEntries, func(e x509.RevocationListEntry) bool {
			return e.SerialNumber.Cmp(cert.SerialNumber) == 0
		}) {
			return fmt.Errorf("certificate %q is revoked", cert.Subject)
		}
		covered = covered || allowExpired || !now.Before(list.ThisUpdate) && (list.NextUpdate.IsZero() || now.Before(list.NextUpdate))
	}
	if !covered {
		return fmt.Errorf("no valid revocation list from %q", issuer.Subject)
	}
	return nil
}

// trustDomains holds the authorities of each SPIFFE trust domain.
type trustDomains map[string]*authorities

func loadSPIFFE(ext *corev3.TypedExtensionConfig, r config.Report) *rotating[trustDomains] {
	var m tlsv3.SPIFFECertValidatorConfig
	r = r.At("typed_config")
	if name := config.TypeName(ext.GetTypedConfig()); name != m.ProtoReflect().Descriptor().FullName() {
		r.Unsupported("", "certificate validator "+string(name))
		return nil
	}
	if !r.Unpack(ext.GetTypedConfig(), &m) {
		return nil
	}
	if m.GetTrustBundles() != nil {
		return load(r.At("trust_bundles"), parseBundleMap, source{"", m.GetTrustBundles()})
	}
	var names []string
	var sources []source
	for i, d := range m.GetTrustDomains() {
		if slices.Contains(names, d.GetName()) {
			r.Index("trust_domains", i).Invalid("name", "%q appears twice", d.GetName())
		}
		names = append(names, d.GetName())
		sources = append(sources, source{fmt.Sprintf("trust_domains[%d].trust_bundle", i), d.GetTrustBundle()})
	}
	return load(r, func(contents [][]byte) (*trustDomains, error) {
		domains := trustDomains{}
		for i, name := range names {
			t, err := parseTrust(contents[i:])
			if err == nil && t.crls != nil {
				err = fmt.Errorf("revocation lists in a trust bundle: %w", errors.ErrUnsupported)
			}
			if err != nil {
				return nil, fieldError(sources[i].field, err)
			}
			domains[name] = t.authorities
		}
		return &domains, nil
	}, sources...)
}

// parseBundleMap reads a SPIFFE bundle map.
func parseBundleMap(contents [][]byte) (*trustDomains, error) {
	var file struct {
		Domains map[string]struct {
			Keys []struct {
				Use string   `json:"use"`
				X5C [][]byte `json:"x5c"`
			} `json:"keys"`
		} `json:"trust_domains"`
	}
	if json.Unmarshal(contents[0], &file) != nil || len(file.Domains) == 0 {
		return nil, errors.New("not a SPIFFE bundle map with a trust domain")
	}
	domains := trustDomains{}
	for name, bundle := range file.Domains {
		var certs []*x509.Certificate
		for _, key := range bundle.Keys {
			if key.Use != "x509-svid" {
				continue
			}
			parsed, err := x509.ParseCertificates(bytes.Join(key.X5C, nil))
			if err != nil {
				return nil, fmt.Errorf("trust domain %q: %w", name, err)
			}
			certs = append(certs, parsed...)
		}
		domains[name] = newAuthorities(certs)
	}
	return &domains, nil
}

// of returns the authorities for the leaf, which must be an X.509 SVID.
func (d trustDomains) of(leaf *x509.Certificate) (*authorities, error) {
	if leaf.IsCA || leaf.KeyUsage&(x509.KeyUsageCertSign|x509.KeyUsageCRLSign) != 0 {
		return nil, errors.New("a SPIFFE certificate must not be able to sign others")
	}
	if len(leaf.URIs) != 1 || leaf.URIs[0].Scheme != "spiffe" {
		return nil, errors.New("a SPIFFE certificate needs exactly one URI, a SPIFFE ID")
	}
	a := d[leaf.URIs[0].Host]
	if a == nil {
		return nil, fmt.Errorf("trust domain %q is unknown", leaf.URIs[0].Host)
	}
	return a, nil
}
