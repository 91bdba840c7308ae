{name: web, tls_certificate: {certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}}}
---
{name: web, tls_certificate: {certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}, watched_directory: {path: .}}}
---
# rejected, but only by its user, which wants a certificate
name: web
validation_context:
  trusted_ca: {filename: ca.pem}
  crl: {filename: crl.pem}
  match_typed_subject_alt_names: [{san_type: URI, matcher: {safe_regex: {regex: "spiffe://.*"}}}]
  verify_certificate_spki: [AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=]
---
# rejected
{name: web, tls_certificate: {certificate_chain: {inline_string: "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"}, private_key: {filename: key.pem}}}
