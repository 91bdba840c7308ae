package rbac_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/matcher"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

const (
	denied = "403 RBAC: access denied"
	served = "200 web"
	anyone = "{any: true}"
)

var definitions = []filter.Definition{rbac.Definition(), rbac.NetworkDefinition(), matcher.Definition()}

func httpFilter(fields string) string {
	return proxytest.Filter("rbac", "filters.http.rbac.v3.RBAC", fields)
}

func networkFilter(fields string) string {
	return proxytest.Filter("rbac", "filters.network.rbac.v3.RBAC", "stat_prefix: door, "+fields)
}

func rules(action, permission, principal string) string {
	return fmt.Sprintf("rules: {action: %s, policies: {the rule: {permissions: [%s], principals: [%s]}}}", action, permission, principal)
}

func typed(name, fields string) string {
	return "{name: x, typed_config: {" + proxytest.List(`"@type": type.googleapis.com/`+name, fields) + "}}"
}

func action(name, kind string) string {
	return "{action: " + typed("envoy.config.rbac.v3.Action", "name: "+name+", action: "+kind) + "}"
}

func when(input, test, then string) string {
	return "{predicate: {single_predicate: {input: " + input + ", " + test + "}}, on_match: " + then + "}"
}

func whenCEL(expression, then string) string {
	return when(typed("xds.type.matcher.v3.HttpAttributesCelMatchInput", ""),
		"custom_match: "+typed("xds.type.matcher.v3.CelMatcher", fmt.Sprintf("expr_match: {cel_expr_string: %q}", expression)), then)
}

func list(entries ...string) string {
	return "{matcher_list: {matchers: [" + proxytest.List(entries...) + "]}}"
}

func route(prefix, config string) string {
	return "{match: {prefix: " + prefix + "}, route: {cluster: web}, typed_per_filter_config: {" + config + "}}"
}

func perRoute(fields string) string {
	return "rbac: " + proxytest.Typed("filters.http.rbac.v3.RBACPerRoute", fields)
}

func expect(t *testing.T, p *proxytest.Proxy, want, target string, headers ...string) {
	t.Helper()
	if got := p.Get(target, headers...).String(); got != want {
		t.Errorf("%s %q: got %q, want %q", target, headers, got, want)
	}
}

func TestDenials(t *testing.T) {
	admin := "{url_path: {path: {exact: /admin}}}, {uri_template: " +
		typed("envoy.extensions.path.match.uri_template.v3.UriTemplateMatchConfig", `path_template: "/users/*/keys"`) + "}"
	p := proxytest.Setup{
		Definitions: definitions, Manager: "normalize_path: true, merge_slashes: true, use_remote_address: true",
		Table: "ignore_path_parameters_in_path_matching: true",
		Filters: proxytest.List(
			httpFilter(rules("DENY", admin+", {header: {name: x-role, string_match: {exact: banned}}}", anyone)),
			httpFilter(rules("DENY", "{url_path: {path: {prefix: /office}}}", "{not_id: {remote_ip: {address_prefix: 10.0.0.0, prefix_len: 8}}}")),
		),
	}.Start(t)
	for _, target := range []string{"/admin", "/admin?x", "/a/../admin", "/%61dmin", "//admin", "/admin;x=1", "/users/7/keys", "/users/[7]/keys?x"} {
		expect(t, p, denied, target)
	}
	expect(t, p, denied, "/", "X-Role: reader", "X-Role: banned")
	expect(t, p, denied, "/office", "X-Forwarded-For: 10.0.0.1")
	expect(t, p, served, "/admins")
	expect(t, p, served, "/users/7/8/keys", "X-Role: reader")
	if a := p.Do(http.MethodPost, "/admin", nil, "Content-Type: application/grpc"); a.Header.Get("Grpc-Status") != "7" {
		t.Errorf("a gRPC client gets %v", a.Header)
	}
	p.Counts("http.test.rbac.denied", 11)
}

func TestWhatIsEmptyDenies(t *testing.T) {
	for fields, want := range map[string]string{
		"": served, "rules: {}": denied, "matcher: {}": denied, "rules: {action: DENY}": served, "shadow_rules: {}": served,
		"matcher: {}, " + rules("ALLOW", anyone, anyone): denied,
	} {
		expect(t, proxytest.Setup{Definitions: definitions, Filters: httpFilter(fields)}.Start(t), want, "/")
	}
}

// recorder is a filter that passes on the details and the metadata of each exchange.
func recorder(seen chan<- map[string]any) (filter.Definition, string) {
	const typeName = "google.protobuf.Empty"
	return filter.Definition{TypeURLs: []string{"type.googleapis.com/" + typeName}, Build: func(*filter.Context, *anypb.Any) *filter.Filter {
		return &filter.Filter{Hooks: filter.Hooks{End: func(x *filter.Exchange) {
			all := map[string]any{"details": x.Details}
			for _, namespace := range []string{"envoy.filters.http.rbac", "envoy.common"} {
				maps.Copy(all, x.Metadata[namespace].AsMap())
			}
			seen <- all
		}}}
	}}, typed(typeName, "value: {}")
}

func TestRecords(t *testing.T) {
	seen := make(chan map[string]any, 1)
	definition, entry := recorder(seen)
	p := proxytest.Setup{
		Definitions: append(definitions[:1:1], definition),
		Filters: proxytest.List(entry, httpFilter("track_per_rule_stats: true, shadow_rules_stat_prefix: dry_, "+
			rules("DENY", "{url_path: {path: {exact: /no}}}", anyone)+", shadow_"+rules("ALLOW", "{url_path: {path: {exact: /no}}}", anyone))),
		Routes: proxytest.List(route("/open", perRoute("")), route("/shut", perRoute("rbac: {rules: {}}")),
			route("/log", perRoute("rbac: {rules_stat_prefix: own_, "+rules("LOG", anyone, anyone)+"}")), route("/", "")),
	}.Start(t)
	for target, want := range map[string]map[string]any{
		"/": {"details": "via_upstream", "enforced_engine_result": "allowed", "dry_shadow_engine_result": "denied"},
		"/no": {
			"details": "rbac_access_denied_matched_policy[the_rule]", "enforced_engine_result": "denied", "enforced_effective_policy_id": "the rule",
			"dry_shadow_engine_result": "allowed", "dry_shadow_effective_policy_id": "the rule",
		},
		"/open": {"details": "via_upstream"},
		"/shut": {"details": "rbac_access_denied_matched_policy[none]", "enforced_engine_result": "denied"},
		"/log":  {"details": "via_upstream", "own_enforced_engine_result": "allowed", "own_enforced_effective_policy_id": "the rule", "access_log_hint": true},
	} {
		p.Get(target)
		if diff := cmp.Diff(want, <-seen); diff != "" {
			t.Errorf("%s: %s", target, diff)
		}
	}
	for name, want := range map[string]int{
		"allowed": 2, "denied": 2, "dry_.shadow_allowed": 1, "dry_.shadow_denied": 1, "policy.the.rule.denied": 1, "dry_.policy.the.rule.shadow_allowed": 1,
	} {
		if page := p.Admin(http.MethodGet, "/stats?filter=rbac"); !regexp.MustCompile(fmt.Sprintf(`(?m)^http.test.rbac.%s: %d$`, name, want)).MatchString(page) {
			t.Errorf("want %s: %d in %s", name, want, page)
		}
	}
}

// withTLS asks for a client's certificate, and lets in clients that have none or an untrusted one.
func withTLS(ca *testcert.Cert) string {
	own := ca.Issue("site.test")
	return "transport_socket: " + proxytest.Filter("tls", "transport_sockets.tls.v3.DownstreamTlsContext", fmt.Sprintf(`common_tls_context: {
		tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}],
		validation_context: {trusted_ca: {inline_string: %q}, trust_chain_verification: ACCEPT_UNTRUSTED}}`, own.PEM, own.KeyPEM, ca.PEM))
}

// ask returns the status line of the answer to a client with a certificate or none, or "closed".
func ask(t *testing.T, p *proxytest.Proxy, ca, client *testcert.Cert, target string) string {
	t.Helper()
	conn, err := tls.Dial("tcp", p.Addr, &tls.Config{RootCAs: ca.Pool(), ServerName: "site.test",
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if client == nil {
				return new(tls.Certificate), nil
			}
			return new(client.TLS()), nil
		}})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: site.test\r\nConnection: close\r\n\r\n", target)
	answer, _ := io.ReadAll(conn)
	if len(answer) == 0 {
		return "closed"
	}
	return strings.Fields(string(answer))[1]
}

func TestCertificates(t *testing.T) {
	const name = "spiffe://mesh/front"
	ca := testcert.NewCA()
	by := func(path, principal string) string {
		return route(path, perRoute("rbac: {"+rules("ALLOW", anyone, principal)+"}"))
	}
	mtls := func(fields string) string {
		return "{custom: " + typed("envoy.extensions.rbac.principals.mtls_authenticated.v3.Config", fields) + "}"
	}
	p := proxytest.Setup{Definitions: definitions, Chain: withTLS(ca), Filters: httpFilter(""), Routes: proxytest.List(
		by("/named", "{authenticated: {principal_name: {exact: '"+name+"'}}}"), by("/valid", mtls("any_validated_client_certificate: true")),
		by("/san", mtls("san_matcher: {san_type: URI, matcher: {exact: '"+name+"'}}")),
		route("/cel", perRoute("rbac: {matcher: "+list(whenCEL("connection.uri_san_peer_certificate == '"+name+"'", action("front", "ALLOW")))+"}")),
	)}.Start(t)
	for i, c := range []struct {
		client *testcert.Cert
		want   string
	}{
		{nil, "403 403 403 403"},
		{ca.Issue("spiffe://mesh/other"), "403 200 403 403"},
		{ca.IssueRaw(testcert.AltName(6, "SPIFFE://mesh/front")), "403 200 403 403"},
		{testcert.NewCA().Issue(name), "200 403 403 200"}, // only mtls_authenticated looks past ACCEPT_UNTRUSTED
		{ca.Issue(name), "200 200 200 200"},
	} {
		var got []string
		for _, target := range []string{"/named", "/valid", "/san", "/cel"} {
			got = append(got, ask(t, p, ca, c.client, target))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("client %d gets %v, want %s", i, got, c.want)
		}
	}
}

func TestNetworkMatcher(t *testing.T) {
	ca, uri := testcert.NewCA(), typed("envoy.extensions.matching.common_inputs.ssl.v3.UriSanInput", "")
	p := proxytest.Setup{Definitions: definitions, Chain: withTLS(ca), Network: networkFilter("delay_deny: 0.001s, shadow_matcher: {}, matcher: " + list(
		when(uri, "value_match: {exact: 'spiffe://mesh/bad'}", action("bad", "DENY")), when(uri, "value_match: {prefix: 'spiffe://mesh/'}", action("mesh", "ALLOW")),
	))}.Start(t)
	for client, want := range map[*testcert.Cert]string{
		nil: "closed", ca.Issue("spiffe://mesh/bad"): "closed", ca.Issue("spiffe://other/a"): "closed", ca.Issue("spiffe://mesh/a"): "200",
	} {
		if got := ask(t, p, ca, client, "/"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	p.Counts("door.rbac.denied", 3)
	p.Counts("door.rbac.allowed", 1)
	p.Counts("door.rbac.shadow_denied", 4)
}

func TestSilentClientIsDenied(t *testing.T) {
	p := proxytest.Setup{Definitions: definitions, Network: networkFilter(rules("ALLOW", "{url_path: {path: {safe_regex: {regex: '.*'}}}}", anyone))}.Start(t)
	conn, err := net.Dial("tcp", p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if n, err := conn.Read(make([]byte, 1)); n != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("read %d bytes: %v", n, err)
	}
}

func TestCondition(t *testing.T) {
	condition := `condition: {call_expr: {function: _==_, args: [{const_expr: {string_value: a}}, {call_expr: {function: "_[_]", args: [
		{select_expr: {operand: {ident_expr: {name: request}}, field: headers}}, {const_expr: {string_value: x-key}}]}}]}}`
	p := proxytest.Setup{Definitions: definitions,
		Filters: httpFilter("rules: {policies: {p: {permissions: [{any: true}], principals: [{any: true}], " + condition + "}}}")}.Start(t)
	expect(t, p, denied, "/")
	expect(t, p, denied, "/", "X-Key: b")
	expect(t, p, denied, "/", "X-Key: a", "X-Key: b")
	expect(t, p, served, "/", "X-Key: a")
}

func TestRefusals(t *testing.T) {
	for want, setup := range map[string]proxytest.Setup{
		"policies[the rule].permissions[0].header: a network filter cannot": {Network: networkFilter(rules("DENY", "{header: {name: a}}", anyone))},
		"destination_port_range: want 0 <= start":                           {Filters: httpFilter(rules("DENY", "{destination_port_range: {start: 2, end: 2}}", anyone))},
		`remote_ip.address_prefix: "ten" is not`:                            {Filters: httpFilter(rules("DENY", anyone, "{remote_ip: {address_prefix: ten}}"))},
		"permissions[0].matcher: unsupported":                               {Filters: httpFilter(rules("DENY", "{matcher: "+typed("google.protobuf.Empty", "value: {}")+"}", anyone))},
		"unsupported: the attribute xds.listener_metadata":                  {Filters: httpFilter("matcher: " + list(whenCEL("has(xds.listener_metadata.a)", action("a", "DENY"))))},
	} {
		setup.Definitions = definitions
		if _, err := setup.Try(t); err == nil || !strings.Contains(regexp.MustCompile(` \(in ".*?"\)`).ReplaceAllString(err.Error(), ""), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestInsideExtensionWithMatcher(t *testing.T) {
	skipIf := func(value string) string {
		return list(when(typed("envoy.type.matcher.v3.HttpRequestHeaderMatchInput", "header_name: x-skip"), "value_match: {exact: "+value+"}",
			"{action: "+typed("envoy.extensions.filters.common.matcher.action.v3.SkipFilter", "")+"}"))
	}
	for _, field := range []string{"xds_matcher", "matcher"} {
		p := proxytest.Setup{
			Definitions: definitions,
			Filters:     proxytest.Filter("rbac", "common.matching.v3.ExtensionWithMatcher", field+": "+skipIf("a")+", extension_config: "+httpFilter("rules: {}")),
			Routes: proxytest.List(route("/open", perRoute("")),
				route("/b", "rbac: "+proxytest.Typed("common.matching.v3.ExtensionWithMatcherPerRoute", "xds_matcher: "+skipIf("b"))), route("/", "")),
		}.Start(t)
		expect(t, p, denied, "/")
		expect(t, p, denied, "/", "X-Skip: b")
		expect(t, p, denied, "/b", "X-Skip: a")
		expect(t, p, served, "/", "X-Skip: a")
		expect(t, p, served, "/b", "X-Skip: b")
		expect(t, p, served, "/open")
	}
}
