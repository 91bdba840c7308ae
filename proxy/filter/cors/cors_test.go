package cors_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/cors"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	policy  = "filters.http.cors.v3.CorsPolicy"
	good    = "Origin: https://good.test"
	asksPut = "Access-Control-Request-Method: PUT"
)

func start(t *testing.T, host string, routes ...string) *proxytest.Proxy {
	return proxytest.Setup{
		Definitions: []filter.Definition{cors.Definition()}, Filters: proxytest.Filter("cors", "filters.http.cors.v3.Cors", ""),
		Host: host, Routes: proxytest.List(append(routes, proxytest.Route("/", ""))...),
	}.Start(t)
}

func seen(a proxytest.Answer) string {
	const prefix = "Access-Control-"
	return a.String() + " " + a.Headers(prefix+"Allow-Origin", prefix+"Allow-Methods", prefix+"Allow-Headers", prefix+"Allow-Credentials", prefix+"Expose-Headers")
}

func TestLevelsAreMergedFieldByField(t *testing.T) {
	p := start(t, proxytest.PerRoute("cors", policy, `allow_origin_string_match: [{exact: "https://good.test"}], allow_methods: GET,
		allow_credentials: true, expose_headers: x-id`),
		proxytest.Route("/any", proxytest.PerRoute("cors", policy, `allow_methods: "*", allow_headers: "*", allow_credentials: false`)),
		proxytest.Route("/strict", proxytest.PerRoute("cors", policy, "forward_not_matching_preflights: false")),
		proxytest.Route("/shadow", proxytest.PerRoute("cors", policy, "filter_enabled: {default_value: {}}, shadow_enabled: {default_value: {numerator: 100}}")))
	for _, c := range []struct {
		method, path string
		headers      []string
		want         string
	}{
		{"GET", "/", []string{"Origin: https://good.test.bad.test"}, "200 web ||||"},
		{"OPTIONS", "/", []string{"Origin: https://bad.test", asksPut}, "200 web ||||"},
		{"OPTIONS", "/strict", []string{"Origin: https://bad.test", asksPut}, "200 ||||"},
		{"GET", "/", nil, "200 web ||||"},
		{"GET", "/", []string{good}, "200 web https://good.test|||true|x-id"},
		{"OPTIONS", "/", []string{good}, "200 web https://good.test|||true|x-id"},
		{"OPTIONS", "/", []string{good, asksPut}, "200 https://good.test|GET||true|x-id"},
		{"OPTIONS", "/any", []string{good, asksPut, "Access-Control-Request-Headers: x-a"}, "200 https://good.test|PUT|x-a||x-id"},
		{"OPTIONS", "/shadow", []string{good, asksPut}, "200 web ||||"},
	} {
		proxytest.Same(t, c.method+" "+c.path, c.want, seen(p.Do(c.method, c.path, nil, c.headers...)))
	}
	p.Counts("http.test.cors.origin_invalid", 3)
	p.Counts("http.test.cors.origin_valid", 5)
}

func TestDeprecatedFieldsCountOnlyWithoutATypedPolicy(t *testing.T) {
	p := start(t, `cors: {allow_origin_string_match: [{exact: "*"}], allow_methods: GET}`,
		"{match: {prefix: /old}, route: {cluster: web, cors: {allow_methods: PUT}}}",
		proxytest.Route("/new", proxytest.PerRoute("cors", policy, "allow_methods: POST")))
	proxytest.Same(t, "the host's", "200 https://good.test|GET|||", seen(p.Do("OPTIONS", "/", nil, good, asksPut)))
	proxytest.Same(t, "the route's", "200 https://good.test|PUT|||", seen(p.Do("OPTIONS", "/old", nil, good, asksPut)))
	proxytest.Same(t, "a typed one that names no origin", "200 web ||||", seen(p.Do("OPTIONS", "/new", nil, good, asksPut)))
}
