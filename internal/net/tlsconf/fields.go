package tlsconf

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
)

const tlsPackage = "envoy.extensions.transport_sockets.tls.v3."

// Fields judges transport sockets.
var Fields = &config.Fields{
	Include: []*config.Fields{secret.Fields},
	Rules: []config.Rule{
		{Message: "envoy.config.core.v3.TransportSocket", Works: "name",
			Partly: map[string]string{"typed_config": "TLS, raw_buffer and, towards upstreams, the PROXY protocol and http_11_proxy"}},
		{Message: httpProxyType, Works: "transport_socket default_proxy_address"},
		{Message: "envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport",
			Works: "config transport_socket", Ignored: "tlv_as_pool_key", OffOnly: "allow_unspecified_address"},
		{Message: "envoy.config.core.v3.ProxyProtocolConfig", Works: "version added_tlvs"},
		{Message: "envoy.config.core.v3.TlvEntry", Works: "type value"},

		{Message: tlsPackage + "UpstreamTlsContext",
			Works:  "common_tls_context sni auto_host_sni auto_sni_san_validation allow_renegotiation max_session_keys",
			Partly: map[string]string{"enforce_rsa_key_usage": "always on, as in Envoy"}},
		{Message: tlsPackage + "DownstreamTlsContext",
			Works: `common_tls_context require_client_certificate disable_stateless_session_resumption
			disable_stateful_session_resumption full_scan_certs_on_sni_mismatch`,
			Ignored: "session_ticket_keys session_ticket_keys_sds_secret_config prefer_client_ciphers",
			Partly:  map[string]string{"session_timeout": "older tickets are refused, but the lifetime that a ticket announces is Go's"},
			OffOnly: "require_sni ocsp_staple_policy"},
		{Message: tlsPackage + "CommonTlsContext",
			Works: `tls_params tls_certificates tls_certificate_sds_secret_configs validation_context
			validation_context_sds_secret_config combined_validation_context`,
			Ignored: "key_log",
			Partly:  map[string]string{"alpn_protocols": "istio-peer-exchange is left out"}},
		{Message: tlsPackage + "CommonTlsContext.CombinedCertificateValidationContext",
			Works: "default_validation_context validation_context_sds_secret_config"},
		{Message: tlsPackage + "TlsParameters", Works: "tls_minimum_protocol_version tls_maximum_protocol_version",
			Partly: map[string]string{
				"cipher_suites": "suites by name; no aliases or operators, and the order has no effect",
				"ecdh_curves":   "X25519, X25519MLKEM768, P-256, P-384 and P-521",
			}},
		{Message: tlsPackage + "SdsSecretConfig", Works: "name sds_config"},
	},
}
