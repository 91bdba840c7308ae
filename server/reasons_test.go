package server_test

import (
	"crypto/tls"
	"fmt"
	"html"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/server"
)

const (
	toWeb      = "match: {prefix: /}, route: {cluster: web, timeout: 1s}"
	httpCheck  = "health_checks: [{timeout: 1s, interval: 1s, unhealthy_threshold: 1, healthy_threshold: 1, http_health_check: {path: /ready}}]"
	neverPanic = "common_lb_config: {healthy_panic_threshold: {value: 0}}"
	denyAll    = `{name: guard, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC,
		rules: {action: DENY, policies: {nobody: {permissions: [{any: true}], principals: [{any: true}]}}}}},`
)

func webCluster(fields string, ports ...int) *clusterv3.Cluster {
	c := parse(new(clusterv3.Cluster), "name: web, %s", fields)
	c.LoadAssignment = assignment("web", ports...)
	return c
}

func oneRoute(route, filters string) *listenerv3.Listener {
	return httpFront(`route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{`+route+`}]}]}`, filters)
}

func answerWith(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

// explained is what hearth explain prints.
func (r *rig) explained(url string) string { return r.page("/explain?format=text&url=" + url) }

func TestEachCauseIsInTheLogOnTheStatusPageAndInExplain(t *testing.T) {
	ca, old := testcert.NewCA(), testcert.Template("web")
	old.NotAfter = time.Date(1999, 6, 1, 0, 0, 0, 0, time.UTC)
	secured := func(leaf *testcert.Cert) func(*rig) {
		return func(r *rig) {
			r.host(1, &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}}, answerWith(http.StatusOK))
			c := webCluster("", 1)
			c.TransportSocket = testcert.Socket(&tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
				ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: ca.Validation()},
			}})
			r.set(cds, c)
		}
	}
	checked := func(fields string) func(*rig) {
		return func(r *rig) {
			r.host(1, nil, answerWith(http.StatusTeapot))
			r.set(cds, webCluster(httpCheck+", "+fields, 1))
		}
	}
	for name, c := range map[string]struct {
		clusters        func(*rig) // after start-up
		route, filters  string
		status          int
		verdict         string
		everywhere      []string
		noted, inDryRun string // beside those: in the log and on the status page, and in the explanation
	}{
		"a refused port": {
			clusters: func(r *rig) { r.set(cds, webCluster("", 1)) }, status: 503, verdict: "May fail", everywhere: []string{"127.0.0.1:1", "connection refused"},
		},
		"an unknown authority": {
			clusters: secured(testcert.NewCA().Issue("web")), status: 503, verdict: "May fail", everywhere: []string{"127.0.0.1:1", "unknown authority"},
			inDryRun: "the authority that the cluster trusts, and expires at 2099-01-01",
		},
		"an expired certificate": {
			clusters: secured(ca.Sign(old, nil)), status: 503, verdict: "May fail", everywhere: []string{"127.0.0.1:1", "expired", "1999-06-01"},
		},
		"a failed check": {
			clusters: checked(neverPanic), status: 503, verdict: "Fails", everywhere: []string{"127.0.0.1:1", "fails its health check", "418"},
		},
		"panic": {clusters: checked(""), status: 418, verdict: "May fail", everywhere: []string{"in panic", "fails its health check"}},
		"a warming cluster": {
			clusters: func(r *rig) { r.set(cds, edsCluster("web", "0s", "")) }, status: 504, verdict: "Fails",
			everywhere: []string{"still warming"}, inDryRun: `waits for EDS "web"`,
		},
		"a rejected cluster": {
			clusters: func(r *rig) { r.push(cds, true, webCluster("connect_timeout: -1s", 1)) }, status: 503, verdict: "Fails",
			everywhere: []string{"rejected", "connect_timeout"},
		},
		"a closed route": {route: toWeb + ", " + lackingHeader, status: 503, verdict: "Fails", everywhere: []string{"route_closed", "is closed", "NO_SUCH"}},
		"no route": {
			route: "match: {prefix: /api}, route: {cluster: web}", status: 404, verdict: "Fails", everywhere: []string{"route_not_found"},
			noted: "GET 127.0.0.1:80/", inDryRun: `the path does not begin with "/api"`,
		},
		"a denial": {filters: denyAll, status: 403, verdict: "Fails", everywhere: []string{"rbac_access_denied_matched_policy[nobody]"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.options.Filters = proxy.Filters(proxy.Options{Filters: []filter.Definition{rbac.Definition()}})
				r.start(everything)
				r.set(cds)
				if c.route == "" {
					c.route = toWeb
				}
				r.push(lds, true, oneRoute(c.route, c.filters))
				r.wantReady(true)
				if c.clusters != nil {
					c.clusters(r)
				}
				pass(time.Second)
				same(t, "the answer", fmt.Sprint("status ", c.status), r.get(80))
				pass(time.Second)

				log, home := r.log.String(), html.UnescapeString(r.page("/"))
				for _, text := range []string{log, r.page("/status"), home} {
					mentions(t, text, append(c.everywhere, c.noted)...)
				}
				const counters = "/stats?type=Counters&filter=^(http|listener|cluster.web.(upstream|lb))[._]"
				before, text := r.page(counters), r.explained("http://127.0.0.1:80/")
				outcome, _, _ := strings.Cut(text, "\n")
				mentions(t, outcome, append(c.everywhere, c.verdict+": ")...)
				mentions(t, text, c.inDryRun)
				if link := regexp.MustCompile(`href="(explain\?.*?)"`).FindStringSubmatch(home); link != nil {
					same(t, "the explanation that the status page links to", text, r.page("/"+link[1]+"&format=text"))
				} else if c.status != http.StatusTeapot {
					t.Error("the status page links to no explanation")
				}
				pass(0)
				same(t, "the counters after a dry run", before, r.page(counters))
				same(t, "the log after a dry run", log, r.log.String())
			})
		})
	}
}

func TestHostThatHasRecoveredRaisesNoDoubt(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(everything)
		r.set(cds, webCluster("", 1))
		r.set(lds, oneRoute(toWeb, ""))
		same(t, "the answer", "status 503", r.get(80))
		r.backend(1)
		same(t, "the answer", "1", r.get(80))
		pass(0)
		mentions(t, r.explained("http://127.0.0.1/"), "Passes: ", "last failure at", "connection refused")
	})
}

func TestFailedHandshakeOfAClientIsExplained(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ca, l := testcert.NewCA(), oneRoute(toWeb, "")
		l.FilterChains[0].TransportSocket = testcert.Socket(&tlsv3.DownstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
			TlsCertificates:       []*tlsv3.TlsCertificate{ca.Issue("front").Proto()},
			ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: ca.Validation()},
		}})
		r.start(listenersOnly)
		r.set(lds, l)
		stranger := testcert.NewCA().Issue("stranger").TLS()
		for range 2 {
			same(t, "the answer", "refused", r.keep(&tls.Config{
				RootCAs: ca.Pool(), ServerName: "front", MaxVersion: tls.VersionTLS12,
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &stranger, nil },
			})())
		}
		pass(time.Second)
		same(t, "lines in the log", 1, strings.Count(r.log.String(), "unknown authority"))
		mentions(t, r.page("/status"), "listener front", "client_certificate_refused", "unknown authority")
		pass(10 * time.Minute)
		same(t, "the status page still has it", false, strings.Contains(r.page("/status"), "Recent failures"))
	})
}

func TestCertsNamesTheFiles(t *testing.T) {
	ca, path := testcert.NewCA(), filepath.Join(t.TempDir(), "chain.pem")
	leaf := ca.Issue("web")
	must(0, os.WriteFile(path, []byte(leaf.PEM), 0o600))
	inBubble(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, webCluster(fmt.Sprintf(`transport_socket: {name: tls, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {
				tls_certificates: [{certificate_chain: {filename: %q}, private_key: {inline_string: %q}}],
				validation_context: {trusted_ca: {inline_string: %q}}}}}`, path, leaf.KeyPEM, ca.PEM+testcert.NewCA().PEM), 1))
		same(t, "authorities", 2, strings.Count(compact(r.page("/certs")), `"path":"<inline>"`))
		mentions(t, compact(r.page("/certs")), `"ca_cert":[{"path":"<inline>"`, compact(`"cert_chain":[{"path":"`+path+`"`))
	})
}

func TestOutlierLogIsOpenedAtTheStartAndReopened(t *testing.T) {
	path := filepath.Join(t.TempDir(), "outliers")
	const fields = "cluster_manager: {outlier_detection: {event_log_path: %q}}"
	_, err := server.New(bootstrap(t, fmt.Sprintf(fields, path+"/missing")), quiet)
	mentions(t, fmt.Sprint(err), "cluster_manager.outlier_detection.event_log_path", "no such file")

	inBubble(t, func(t *testing.T, r *rig) {
		r.boot(everything, fmt.Sprintf(fields, path))
		must(0, os.Rename(path, path+".1"))
		status, _ := r.admin(http.MethodPost, "/reopen_logs")
		same(t, "status", http.StatusOK, status)
		r.set(cds, webCluster("outlier_detection: {consecutive_5xx: 1, max_ejection_percent: 100}", 1))
		r.set(lds, oneRoute(toWeb, ""))
		same(t, "the answer", "status 503", r.get(80))
		pass(0)
		r.srv.Close()
		mentions(t, string(must(os.ReadFile(path))), `"upstream_url":"127.0.0.1:1","action":"EJECT"`)
	})
}
