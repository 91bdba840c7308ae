package explaintest_test

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/hearth/hearth/proxy/filter/all"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

// The real request follows the dry run, and shows both that they agree and that nothing was spent.
func TestFiltersAreTried(t *testing.T) {
	const (
		always  = "{default_value: {numerator: 100}}"
		bucket  = "token_bucket: {max_tokens: 1, fill_interval: 3600s}"
		service = "grpc_service: {envoy_grpc: {cluster_name: web}}"
		deny    = "rules: {action: DENY, policies: {nobody: {permissions: [{any: true}], principals: [{any: true}]}}}"
	)
	httpFilter := func(typeName, fields string) string { return proxytest.Filter("it", "filters.http."+typeName, fields) }
	network := func(typeName, fields string) string {
		return proxytest.Filter("it", "filters.network."+typeName, fields)
	}
	cors := proxytest.Setup{
		Filters: httpFilter("cors.v3.Cors", ""),
		Host:    proxytest.PerRoute("it", "filters.http.cors.v3.CorsPolicy", "allow_origin_string_match: [{exact: 'https://a.test'}]"),
	}
	limited := proxytest.Setup{Filters: httpFilter("local_ratelimit.v3.LocalRateLimit", "stat_prefix: test, filter_enabled: "+always+", filter_enforced: "+always+", "+bucket)}
	wrapped := proxytest.Setup{Filters: proxytest.Filter("it", "common.matching.v3.ExtensionWithMatcher", "extension_config: "+httpFilter("rbac.v3.RBAC", deny)+`,
		xds_matcher: {matcher_tree: {
			input: {name: in, typed_config: {"@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: x-skip}},
			exact_match_map: {map: {"1": {action: `+proxytest.Filter("skip", "filters.common.matcher.action.v3.SkipFilter", "")+"}}}}}")}
	for name, c := range map[string]struct {
		setup   proxytest.Setup
		method  string
		headers []string
		spent   bool // a request has gone before
		want    []string
		status  int // of the real request; 0 for none
	}{
		"an origin":        {setup: cors, headers: []string{"Origin: https://b.test"}, want: []string{"Passes", `does not allow the origin "https://b.test"`}, status: 200},
		"a preflight":      {setup: cors, method: "OPTIONS", headers: []string{"Origin: https://a.test", "Access-Control-Request-Method: PUT"}, want: []string{"Passes", "answers the preflight; the client gets 200"}, status: 200},
		"a token":          {setup: limited, want: []string{"Passes", "its own bucket, which has 1 of 1 tokens"}, status: 200},
		"no token":         {setup: limited, spent: true, want: []string{"Fails", "0 of 1 tokens; the client gets 429"}, status: 429},
		"a wrapped filter": {setup: wrapped, want: []string{"Fails", `by policy "nobody"`}, status: 403},
		"a skipped filter": {setup: wrapped, headers: []string{"X-Skip: 1"}, want: []string{"Passes", "skipped by its matcher"}, status: 200},
		"a health check": {
			setup: proxytest.Setup{Filters: httpFilter("health_check.v3.HealthCheck", "pass_through_mode: false, cluster_min_healthy_percentages: {gone: {value: 1}}")},
			want:  []string{"Fails", "503 (health_check_failed_no_cluster_found)"}, status: 503,
		},
		"a large body": {
			setup: proxytest.Setup{Filters: httpFilter("buffer.v3.Buffer", "max_request_bytes: 9")}, headers: []string{"Content-Length: 10"},
			want: []string{"Fails", "more than 9 bytes; the client gets 413"},
		},
		"a call for authorization": {
			setup: proxytest.Setup{Filters: httpFilter("ext_authz.v3.ExtAuthz", service)}, want: []string{"May fail", "would call the authorization service"},
		},
		"no call for authorization": {
			setup: proxytest.Setup{Filters: httpFilter("ext_authz.v3.ExtAuthz", service+", filter_enabled: {default_value: {}}, deny_at_disable: {runtime_key: k, default_value: true}")},
			want:  []string{"Fails", "deny_at_disable; the client gets 403"}, status: 403,
		},
		"a call for a limit": {
			setup: proxytest.Setup{
				Filters: httpFilter("ratelimit.v3.RateLimit", "domain: shop, rate_limit_service: {"+service+"}"), Host: "rate_limits: [{actions: [{generic_key: {descriptor_value: a}}]}]",
			},
			want: []string{"May fail", `would ask the rate limit service about (generic_key) in domain "shop"`},
		},
		"a strict session": {
			setup: proxytest.Setup{Filters: httpFilter("stateful_session.v3.StatefulSession", "strict: true, session_state: "+
				proxytest.Filter("s", "http.stateful_session.header.v3.HeaderBasedSessionState", "name: x-session"))},
			headers: []string{"X-Session: MTI3LjAuMC4xOjE="}, want: []string{"Fails", "session's host, 127.0.0.1:1", "insists on a host"}, status: 503,
		},
		"gRPC-Web, before a guard": {
			setup: proxytest.Setup{Filters: proxytest.List(proxytest.Filter("web", "filters.http.grpc_web.v3.GrpcWeb", ""), httpFilter("rbac.v3.RBAC",
				"rules: {action: DENY, policies: {grpc: {permissions: [{header: {name: te, present_match: true}}], principals: [{any: true}]}}}"))},
			headers: []string{"Content-Type: application/grpc-web"}, want: []string{"Fails", `by policy "grpc"`},
		},
		"a limit of connections": {
			setup: proxytest.Setup{Network: network("connection_limit.v3.ConnectionLimit", "stat_prefix: test, max_connections: 1")}, spent: true,
			want: []string{"Fails", "1 of at most 1 connections"},
		},
		"a rate of connections": {
			setup: proxytest.Setup{Network: network("local_ratelimit.v3.LocalRateLimit", "stat_prefix: test, "+bucket)}, want: []string{"Passes", "1 of 1 tokens"}, status: 200,
		},
		"a subset": {
			setup: proxytest.Setup{
				Routes:   "{match: {prefix: /}, route: {cluster: parts, metadata_match: {filter_metadata: {envoy.lb: {version: v2}}}}}",
				Clusters: []string{proxytest.Cluster("parts", "lb_subset_config: {subset_selectors: [{keys: [version]}]}", "127.0.0.1:1")},
			},
			want: []string{"Fails", `{"version":"v2"}`, "no subset has the request's labels, and the cluster has no fallback"}, status: 503,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.setup.Definitions = all.Filters()
			p := c.setup.Start(t)
			if c.spent {
				p.Get("/")
				p.Counts("http.test.downstream_rq_active", 0)
			}
			const counters = "/stats?type=Counters&usedonly&filter=cors|health_check|limit|rbac|ext_authz|lb_"
			before := admin(t, p, counters)
			text := admin(t, p, "/explain?"+url.Values{"format": {"text"}, "url": {"http://" + p.Addr + "/"}, "method": {c.method}, "header": c.headers}.Encode())
			contains(t, text, c.want...)
			proxytest.Same(t, "a filter has no dry run", false, strings.Contains(text, "no dry run"))
			proxytest.Same(t, "counters", before, admin(t, p, counters))
			if c.status != 0 {
				proxytest.Same(t, "the real status", c.status, p.Do(cmp.Or(c.method, http.MethodGet), "/", nil, c.headers...).StatusCode)
			}
		})
	}
}

func TestClientsTextStaysTextAmongRecentFailures(t *testing.T) {
	p := proxytest.Setup{Routes: proxytest.Route("/b", "")}.Start(t)
	p.Get("/a'onload='x?token=secret")
	for _, target := range []string{"/", "/explain", "/status"} {
		page := admin(t, p, target)
		contains(t, page, "Recent failures", "404 route_not_found", "onload")
		proxytest.Same(t, target+" has the query", false, strings.Contains(page, "secret"))
		proxytest.Same(t, target+" has a bare quote", target == "/status", strings.Contains(page, "'onload"))
	}
}
