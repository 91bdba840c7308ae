package explaintest_test

import (
	"fmt"
	"testing"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestPeerAndCertificates(t *testing.T) {
	ca := testcert.NewCA()
	own := ca.Issue("front.test")
	p := start(t, proxytest.Setup{
		Chain: "transport_socket: " + proxytest.Filter("tls", "transport_sockets.tls.v3.DownstreamTlsContext", fmt.Sprintf(
			"require_client_certificate: true, common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, "+
				"private_key: {inline_string: %q}}], validation_context: {trusted_ca: {inline_string: %q}}}", own.PEM, own.KeyPEM, ca.PEM)),
		Filters: proxytest.Filter("guard", "filters.http.rbac.v3.RBAC", "rules: {policies: {friends: {permissions: [{any: true}], "+
			"principals: [{authenticated: {principal_name: {exact: 'spiffe://test/friend'}}}]}}}"),
	})
	const ask = "/explain?format=text&listener=front&url="
	contains(t, admin(t, p, ask+"http://front.test/"), "Fails", "expects TLS")
	contains(t, admin(t, p, ask+"https://front.test/"), "Fails", "demands a client certificate")
	contains(t, admin(t, p, ask+"https://front.test/&peer=spiffe://test/friend"), "Passes", "by policy \"friends\"", "expires at")
	contains(t, admin(t, p, ask+"https://front.test/&peer=spiffe://test/other"), "Fails", "no policy matches")
	contains(t, admin(t, p, "/certs"), "front.test", "ca_cert", "expiration_time")
}
