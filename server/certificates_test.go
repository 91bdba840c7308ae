package server_test

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/internal/test/testcert"
)

// bundle has an authority for each number, which expires half a day after so many days.
func bundle(days ...int) *tlsv3.CommonTlsContext {
	root, text := testcert.NewCA(), ""
	for _, n := range days {
		template := testcert.Template("authority.test")
		template.IsCA, template.KeyUsage, template.NotAfter = true, x509.KeyUsageCertSign, time.Now().AddDate(0, 0, n).Add(12*time.Hour)
		text += root.Sign(template, nil).PEM
	}
	return &tlsv3.CommonTlsContext{ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{
		ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: testcert.Inline(text)},
	}}
}

func TestEveryAuthorityOfABundleCounts(t *testing.T) {
	for name, c := range map[string]struct {
		days          []int
		gauge, listed int
		text          string
	}{
		"the second is next": {[]int{90, 7, 30}, 7, 3, "one of 3 authorities that the cluster trusts, and expires at"},
		"some have expired":  {[]int{-2, 30, -3}, 30, 3, "one of 3 authorities that the cluster trusts, and expired at"},
		"all have expired":   {[]int{-2, -3}, 0, 2, "and expired at"},
		"many":               {[]int{20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, -2}, 20, 10, "one of 12 authorities that the cluster trusts, and expired at"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.start(everything)
				web := webCluster("", 1)
				web.TransportSocket = testcert.Socket(&tlsv3.UpstreamTlsContext{CommonTlsContext: bundle(c.days...)})
				r.set(cds, web)
				r.set(lds, oneRoute(toWeb, ""))
				r.wantStat("server.days_until_first_cert_expiring", c.gauge)
				text := r.explained("http://127.0.0.1:80/")
				mentions(t, text, c.text)
				same(t, "authorities in the explanation", c.listed, strings.Count(text, "that the cluster trusts"))
			})
		})
	}
}

func TestSecretsFromSDSAreCounted(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ca, secured := testcert.NewCA(), oneRoute(toWeb, "")
		secured.FilterChains[0].TransportSocket = testcert.Socket(parse(new(tlsv3.DownstreamTlsContext),
			"common_tls_context: {tls_certificate_sds_secret_configs: [{name: identity, sds_config: %s}]}", ads("0s")))
		r.start(everything)
		r.set(cds, webCluster(sdsSocket, 1))
		r.add(sds, ca.Issue("one").Secret("identity"))
		r.set(lds, secured)
		r.wantReady(true)
		r.add(sds, ca.Issue("two").Secret("identity"))
		mentions(t, r.page("/stats/prometheus"),
			`envoy_cluster_client_ssl_socket_factory_ssl_context_update_by_sds{envoy_cluster_name="web"} 2`,
			`envoy_listener_server_ssl_socket_factory_ssl_context_update_by_sds{envoy_listener_address="127.0.0.1_80"} 2`)
		same(t, "series", 2, strings.Count(r.page("/stats"), "ssl_context_update_by_sds"))
	})
}
