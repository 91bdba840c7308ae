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

func TestListenerFiltersDecideTheChain(t *testing.T) {
	const tls = `{name: look, typed_config: {"@type": ` + proxytest.Extensions + `filters.listener.tls_inspector.v3.TlsInspector}`
	for name, c := range map[string]struct{ filter, want string }{
		"the TLS inspector": {tls + "}", "Passes"},
		"a disabled one":    {tls + ", filter_disabled: {any_match: true}}", "none matches transport raw_buffer"},
		"another filter":    {proxytest.Filter("look", "filters.listener.http_inspector.v3.HttpInspector", ""), "none matches transport raw_buffer"},
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t, proxytest.Setup{Listener: "listener_filters: [" + c.filter + "]", Chain: "filter_chain_match: {transport_protocol: tls}"})
			contains(t, admin(t, p, "/explain?format=text&listener=front&url=https://front.test/"), "listener filter", c.want)
		})
	}
}

func TestOpenCircuitBreakerIsNamed(t *testing.T) {
	p := start(t, proxytest.Setup{
		Routes:   "{match: {prefix: /}, route: {cluster: full}}",
		Clusters: []string{proxytest.Cluster("full", "circuit_breakers: {thresholds: [{max_requests: 0}]}", "127.0.0.1:1")},
	})
	contains(t, admin(t, p, "/explain?format=text&listener=front&url=http://front.test/"), "May fail", "cluster full is at its max_requests (0)")
}
