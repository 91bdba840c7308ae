package lds

import (
	"crypto/tls"
	"crypto/x509"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/internal/net/secret"
)

// Certificate follows a tls_certificate secret, from SDS or the bootstrap, and keeps the listener warming until it
// arrives. The function returns the current pair, which must not be changed, or an error if there is none.
func (fc *FilterContext) Certificate(from *tlsv3.SdsSecretConfig) func() (*tls.Certificate, error) {
	holder := fc.secret(from, secret.KindCertificate)
	return func() (*tls.Certificate, error) {
		certificate, _, err := holder.Get()
		if err != nil {
			return nil, err
		}
		return certificate.Current(), nil
	}
}

// Verifier is [FilterContext.Certificate] for a validation_context secret. The function checks a peer's certificates,
// leaf first, against the current one. When that closes, the connections of the filter's chain are cut.
func (fc *FilterContext) Verifier(from *tlsv3.SdsSecretConfig) func(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
	holder := fc.secret(from, secret.KindValidation)
	fc.needs.verifiers = append(fc.needs.verifiers, holder)
	return func(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
		_, validation, err := holder.Get()
		if err != nil {
			return err
		}
		return validation.Verify(chain, usage)
	}
}

func (fc *FilterContext) secret(from *tlsv3.SdsSecretConfig, kind secret.Kind) *secret.Holder {
	holder := &secret.NewHolders([]secret.Ref{{Name: from.GetName(), Source: from.GetSdsConfig(), Kind: kind}})[0]
	fc.needs.secrets = append(fc.needs.secrets, managerOf(fc).secrets.Resolve([]*secret.Holder{holder}, fc.Report))
	return holder
}
