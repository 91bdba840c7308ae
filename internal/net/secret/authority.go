package secret

import "crypto/x509"

// FirstAuthority returns the first certificate of trusted_ca, which is the one that Envoy reports, or nil.
func (v *Validation) FirstAuthority() *x509.Certificate {
	if v == nil || v.trust == nil {
		return nil
	}
	if t := v.trust.get(); t != nil && t.authorities != nil && len(t.certs) > 0 {
		return t.certs[0]
	}
	return nil
}
