package grpcxds

import (
	"cmp"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
)

const fileWatcher = "file_watcher"

// demandTrust closes a context that does not say whom it trusts. Envoy would trust anybody, where gRPC refuses the resource.
func demandTrust(c *tlsv3.CommonTlsContext) {
	v := c.GetValidationContext()
	switch {
	case v == nil && c.GetValidationContextType() != nil: // a provider or a secret
	case v.GetCaCertificateProviderInstance() != nil, v.GetTrustedCa() != nil, v.GetSystemRootCerts() != nil, v.GetCustomValidatorConfig() != nil:
	case len(v.GetVerifyCertificateSpki()) > 0, len(v.GetVerifyCertificateHash()) > 0:
	default:
		c.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContextCertificateProviderInstance{
			ValidationContextCertificateProviderInstance: &tlsv3.CommonTlsContext_CertificateProviderInstance{InstanceName: "(the resource names none)"},
		}
	}
}

// certificates puts the files of the providers in place of their names, in the present fields and the deprecated ones.
func (d *Dialect) certificates(c *tlsv3.CommonTlsContext, resource string) {
	find := func(instance, field string, path func(files) string) (files, bool) {
		p := d.source.Providers[instance]
		found := p.Plugin == fileWatcher && path(p.Config) != ""
		if !found {
			d.Log.Error("the bootstrap has no file_watcher certificate provider of this name with this field", "resource", resource, "name", instance, "field", field)
		}
		return p.Config, found
	}

	if present, old := c.GetTlsCertificateProviderInstance(), c.GetTlsCertificateCertificateProviderInstance(); present != nil || old != nil {
		if f, ok := find(cmp.Or(present.GetInstanceName(), old.GetInstanceName()), "certificate_file", func(f files) string { return f.Certificate }); ok {
			c.TlsCertificateProviderInstance, c.TlsCertificateCertificateProviderInstance, c.TlsCertificateSdsSecretConfigs = nil, nil, nil
			c.TlsCertificates = []*tlsv3.TlsCertificate{{CertificateChain: file(f.Certificate), PrivateKey: file(f.Key)}}
		}
	}

	combined := c.GetCombinedValidationContext()
	validation := cmp.Or(c.GetValidationContext(), combined.GetDefaultValidationContext(), new(tlsv3.CertificateValidationContext))
	present := validation.GetCaCertificateProviderInstance()
	old := cmp.Or(combined.GetValidationContextCertificateProviderInstance(), c.GetValidationContextCertificateProviderInstance())
	if present == nil && old == nil {
		return
	}
	if f, ok := find(cmp.Or(present.GetInstanceName(), old.GetInstanceName()), "ca_certificate_file", func(f files) string { return f.CA }); ok {
		validation.CaCertificateProviderInstance, validation.SystemRootCerts, validation.TrustedCa = nil, nil, file(f.CA)
		c.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation}
	}
}
