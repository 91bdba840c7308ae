package secret

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/identity"
)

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
	if json.Unmarshal(pemText(contents[0]), &file) != nil || len(file.Domains) == 0 {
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
	uris := identity.URIs(leaf)
	if len(uris) != 1 || !strings.HasPrefix(uris[0], "spiffe://") {
		return nil, errors.New("a SPIFFE certificate needs exactly one URI, a SPIFFE ID")
	}
	domain, _, _ := strings.Cut(strings.TrimPrefix(uris[0], "spiffe://"), "/")
	a := d[domain]
	if a == nil {
		return nil, fmt.Errorf("trust domain %q is unknown", domain)
	}
	return a, nil
}
