package statefulsession_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/statefulsession"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start has two hosts, which answer with their numbers.
func start(t *testing.T, cluster, fields string) (p *proxytest.Proxy, hosts []string) {
	for i := range 2 {
		hosts = append(hosts, proxytest.Backend(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, i) }))
	}
	return proxytest.Setup{
		Definitions: []filter.Definition{statefulsession.Definition()}, Clusters: []string{proxytest.Cluster("two", cluster, hosts...)},
		Filters: proxytest.Filter("session", "filters.http.stateful_session.v3.StatefulSession", "stat_prefix: s, "+fields),
		Routes:  "{match: {prefix: /}, route: {cluster: two}}",
	}.Start(t), hosts
}

func state(kind, fields string) string {
	return "session_state: {name: state, typed_config: " + proxytest.Typed("http.stateful_session."+kind, fields) + "}"
}

var byHeader = state("header.v3.HeaderBasedSessionState", "name: x-host")

func naming(address string) string {
	return "X-Host: " + base64.StdEncoding.EncodeToString([]byte(address))
}

func TestCookieKeepsAClientOnItsHost(t *testing.T) {
	p, _ := start(t, "", state("cookie.v3.CookieBasedSessionState", "cookie: {name: sid, path: /app, ttl: 60s, attributes: [{name: Secure}]}"))
	first := p.Get("/app/a")
	cookie, attributes, _ := strings.Cut(first.Headers("Set-Cookie"), "; ")
	proxytest.Same(t, "attributes", "Max-Age=60; Path=/app; Secure; HttpOnly", attributes)
	for range 4 {
		again := p.Get("/app?b", "Cookie: "+cookie)
		proxytest.Same(t, "the host, and no new cookie", first.Text, again.Text+again.Headers("Set-Cookie"))
	}
	proxytest.Same(t, "outside the path", "", p.Get("/apple").Headers("Set-Cookie"))
	p.Counts("http.test.stateful_session.s.routed", 4)
}

func TestOnlyTheClustersHostsCanBeNamed(t *testing.T) {
	outsider := naming(proxytest.Backend(t, func(http.ResponseWriter, *http.Request) { t.Error("a host outside the cluster was reached") }))
	p, _ := start(t, "", byHeader)
	answer := p.Get("/", outsider)
	proxytest.Same(t, "the new session", answer.Text, p.Get("/", "X-Host: "+answer.Headers("X-Host")).Text)
	p.Counts("http.test.stateful_session.s.failed_open", 1)

	p, hosts := start(t, "", byHeader+", strict: true")
	proxytest.Same(t, "strict", 503, p.Get("/", outsider).StatusCode)
	proxytest.Same(t, "strict, with no address", 503, p.Get("/", naming("x")).StatusCode)
	proxytest.Same(t, "strict, with a host", "200 1", p.Get("/", naming(hosts[1])).String())
	p.Counts("http.test.stateful_session.s.failed_closed", 2)
}

func TestTheHostsHealthMustBeAllowed(t *testing.T) {
	p, hosts := start(t, "common_lb_config: {override_host_status: {statuses: [DRAINING]}}", byHeader+", strict: true")
	proxytest.Same(t, "a healthy host", 503, p.Get("/", naming(hosts[0])).StatusCode)
}
