package explaintest_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/fault"
	"github.com/hearth/hearth/proxy/filter/jwtauthn"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func start(t *testing.T, s proxytest.Setup) *proxytest.Proxy {
	s.Definitions = []filter.Definition{rbac.Definition(), rbac.NetworkDefinition(), fault.Definition(), jwtauthn.Definition()}
	s.Web = func(http.ResponseWriter, *http.Request) { t.Error("a dry run has reached the host") }
	return s.Start(t)
}

func admin(t *testing.T, p *proxytest.Proxy, target string) string {
	w := httptest.NewRecorder()
	p.AdminHandler().ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost"+target, nil))
	return fmt.Sprint(w.Code, " ", w.Body)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestEachCauseIsNamed(t *testing.T) {
	const deny = "rules: {action: DENY, policies: {nobody: {permissions: [{any: true}], principals: [{any: true}]}}}"
	for name, c := range map[string]struct {
		setup proxytest.Setup
		fails bool
		want  []string
	}{
		"earlier routes": {
			proxytest.Setup{Routes: proxytest.List(proxytest.Route("/b", ""),
				"{match: {prefix: /, headers: [{name: x-canary, present_match: true}]}, route: {cluster: web}}", proxytest.Route("/a", "name: third"))},
			false, []string{"listener front", "routes[0] misses: the path does not begin with \"/b\"", "not headers x-canary", "third matches", "goes to cluster web", "is healthy"},
		},
		"no route":   {proxytest.Setup{Routes: proxytest.Route("/b", "")}, true, []string{"404 (route_not_found)"}},
		"no cluster": {proxytest.Setup{Routes: "{match: {prefix: /}, route: {cluster: gone}}"}, true, []string{"cluster gone"}},
		"RBAC": {
			proxytest.Setup{Filters: proxytest.Filter("guard", "filters.http.rbac.v3.RBAC", deny)},
			true, []string{"guard denies it by policy \"nobody\"; the client gets 403"},
		},
		"network RBAC": {
			proxytest.Setup{Network: proxytest.Filter("guard", "filters.network.rbac.v3.RBAC", "stat_prefix: test, "+deny)},
			true, []string{"network filter guard denies it by policy \"nobody\""},
		},
		"fault": {
			proxytest.Setup{Filters: proxytest.Filter("fault", "filters.http.fault.v3.HTTPFault", "abort: {http_status: 503, percentage: {numerator: 25}}")},
			false, []string{"an abort for 25% of such requests", "may decide otherwise: fault"},
		},
		"JWT": {
			proxytest.Setup{Filters: proxytest.Filter("jwt", "filters.http.jwt_authn.v3.JwtAuthentication",
				"providers: {p: {local_jwks: {inline_string: '{\"keys\":[{\"kty\":\"oct\",\"k\":\""+strings.Repeat("A", 44)+"\"}]}'}}}, "+
					"rules: [{match: {prefix: /}, requires: {provider_name: p}}]")},
			true, []string{"denies it by rules[0]; the client gets 401"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t, c.setup)
			const counters = "/stats?type=Counters&usedonly&filter=^(http|test|cluster.web.upstream)[._]"
			before := admin(t, p, counters)
			e, err := p.Explain(t.Context(), lds.Question{URL: "http://" + p.Addr + "/a"})
			if err != nil {
				t.Fatal(err)
			}
			text := e.Outcome
			for _, s := range e.Steps {
				text += "\n" + s.Kind + " " + s.Name + " " + s.Text
			}
			contains(t, text, c.want...)
			proxytest.Same(t, "fails", c.fails, e.Fails)
			proxytest.Same(t, "counters", before, admin(t, p, counters))
		})
	}
}

func TestPage(t *testing.T) {
	p := start(t, proxytest.Setup{})
	contains(t, admin(t, p, "/explain"), "200 ", "<form")
	form := url.Values{"url": {"http://web/"}, "listener": {"<b>x</b>"}, "header": {"A: </textarea><b>"}}
	page := admin(t, p, "/explain?"+form.Encode())
	contains(t, page, "200 ", "&lt;b&gt;x", "no active listener has this name")
	if strings.Contains(page, "<b>") {
		t.Errorf("a user's text became markup:\n%s", page)
	}
	contains(t, admin(t, p, "/explain?format=text&listener=front&url=http://web/&header=A:+b"), "200 Passes: goes to cluster web")
	for query, want := range map[string]string{
		"url=web": "400 url:", "url=http://web/&header=A": "400 header:", "url=http://web/&peer=web": "400 peer:",
		"url=http://web/&source=web": "400 source:", "url=http://web/&method=A+B": "400 method:",
	} {
		contains(t, admin(t, p, "/explain?format=text&"+query), want)
	}
}

func TestInlineTableIsDumped(t *testing.T) {
	p := start(t, proxytest.Setup{Table: "name: inside"})
	contains(t, admin(t, p, "/config_dump?resource=static_route_configs"), "200 ", "\"inside\"")
}

func TestWithoutCertificates(t *testing.T) {
	p := start(t, proxytest.Setup{})
	contains(t, admin(t, p, "/certs"), "200 {")
	contains(t, admin(t, p, "/stats?filter=days_until"), "server.days_until_first_cert_expiring: 4294967295")
}
