package extauthz_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestOnlyAVerifiedCertificateGivesAPrincipal(t *testing.T) {
	const id = "spiffe://shop.test/client"
	ca := testcert.NewCA()
	own := ca.Issue("site.test")
	record, asked := recorder()
	s := setup(serve(t, record), grpcService, "include_peer_certificate: true, include_tls_session: true")
	s.Chain = "transport_socket: " + proxytest.Filter("tls", "transport_sockets.tls.v3.DownstreamTlsContext", fmt.Sprintf(`common_tls_context: {
		tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}],
		validation_context: {trusted_ca: {inline_string: %q}, trust_chain_verification: ACCEPT_UNTRUSTED}}`, own.PEM, own.KeyPEM, ca.PEM))
	p := s.Start(t)
	for cert, want := range map[*testcert.Cert]string{ca.Issue(id): id, testcert.NewCA().Issue(id): ""} {
		client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
			RootCAs: ca.Pool(), ServerName: "site.test",
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(cert.TLS()), nil },
		}}}
		resp, err := client.Get("https://" + p.Addr)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		got := <-asked
		shown, _ := url.PathUnescape(got.GetSource().GetCertificate())
		expect(t, []string{got.GetSource().GetPrincipal(), shown, got.GetDestination().GetPrincipal(), got.GetTlsSession().GetSni()},
			[]string{want, cert.PEM, "site.test", "site.test"})
	}
}
