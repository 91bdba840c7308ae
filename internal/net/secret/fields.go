package secret

import (
	"github.com/hearth/hearth/config"
)

const tlsPackage = "envoy.extensions.transport_sockets.tls.v3."

// Fields judges secrets.
var Fields = &config.Fields{
	Rules: []config.Rule{
		{Message: tlsPackage + "Secret", Works: "name tls_certificate validation_context", Ignored: "session_ticket_keys generic_secret"},
		{Message: tlsPackage + "TlsCertificate", Works: "certificate_chain private_key watched_directory", OffOnly: "password"},
		{Message: tlsPackage + "CertificateValidationContext",
			Works: `trusted_ca watched_directory verify_certificate_spki verify_certificate_hash match_typed_subject_alt_names
			match_subject_alt_names crl only_verify_leaf_cert_crl allow_expired_certificate max_verify_depth
			suppress_client_ca_list trust_chain_verification`,
			OffOnly: "require_signed_certificate_timestamp",
			Partly:  map[string]string{"custom_validator_config": "the SPIFFE validator"}},
		{Message: tlsPackage + "SubjectAltNameMatcher", Works: "matcher san_type oid"},
		{Message: tlsPackage + "SPIFFECertValidatorConfig", Works: "trust_domains trust_bundles"},
		{Message: tlsPackage + "SPIFFECertValidatorConfig.TrustDomain", Works: "name trust_bundle"},
	},
}
