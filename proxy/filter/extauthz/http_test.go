package extauthz_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func httpService(timeout string, fields ...string) string {
	return "http_service: {" + proxytest.List(`server_uri: {uri: "http://authz", cluster: authz, timeout: `+timeout+"}", proxytest.List(fields...)) + "}"
}

func httpCluster(t *testing.T, handler http.HandlerFunc) string {
	return proxytest.Cluster("authz", "", proxytest.Backend(t, handler))
}

func TestOnlyStatus200Allows(t *testing.T) {
	cluster := httpCluster(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/in")
		w.Header().Set("X-Secret", "1")
		w.WriteHeader(status)
		fmt.Fprint(w, "no")
	})
	p := setup(cluster, httpService("30s", "authorization_response: {allowed_client_headers: {patterns: [{exact: x-other}]}}")).Start(t)
	for path, want := range map[string]string{"/200": "200 /200 []", "/201": "201 no", "/204": "204", "/302": "302 no", "/401": "401 no", "/500": "403"} {
		expect(t, p.Get(path).String(), want)
	}
	got := p.Get("/302").Header
	expect(t, got.Get("Location")+got.Get("X-Secret"), "/in")
	expect(t, setup(cluster, httpService("30s")).Start(t).Get("/302").Header.Get("X-Secret"), "1")
}

func TestASlowHTTPServiceDenies(t *testing.T) {
	p := setup(httpCluster(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), httpService("0.05s")).Start(t)
	expect(t, p.Get("/").String(), "403")
	p.Counts("http.test.ext_authz.error", 1)
}

func TestADenialThatIsCutShortStaysOne(t *testing.T) {
	p := setup(httpCluster(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, "half")
	}), httpService("30s"), "failure_mode_allow: true").Start(t)
	expect(t, p.Get("/").String(), "401")
}

func TestAnApprovalThatIsCutShortIsAFailure(t *testing.T) {
	p := setup(httpCluster(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "half")
	}), httpService("30s")).Start(t)
	expect(t, p.Get("/").String(), "403")
	p.Counts("http.test.ext_authz.error", 1)
}

func TestHeadersBetweenClientServiceAndBackend(t *testing.T) {
	p := setup(httpCluster(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		expect(t, fmt.Sprintln(r.Method, r.Host, r.RequestURI, string(body)), "POST site.test /check/a%2Fb?c abc\n")
		for name, want := range map[string]string{"Authorization": "a", "X-A": "1,2", "X-B": "", "X-Key": "ours", "X-Envoy-Auth-Partial-Body": "false"} {
			expect(t, strings.Join(r.Header[name], "|"), want)
		}
		for _, name := range []string{"X-U1", "X-U2", "X-U4", "X-R"} {
			w.Header().Set(name, "service")
		}
		w.Header().Set("X-Envoy-Auth-Headers-To-Remove", "x-b, x-u3")
	}), "allowed_headers: {patterns: [{exact: x-a}, {exact: x-key}]}, with_request_body: {max_request_bytes: 3}", httpService("30s",
		"path_prefix: /check, authorization_request: {headers_to_add: [{key: x-key, value: ours}]}",
		`authorization_response: {allowed_upstream_headers: {patterns: [{exact: x-u1}]}, allowed_upstream_headers_to_append: {patterns: [{exact: x-u2}]},
		allowed_client_headers_on_success: {patterns: [{exact: x-r}]}}`)).Start(t)
	got := p.Do("POST", "/a%2Fb?c", strings.NewReader("abc"),
		"Authorization: a", "X-A: 1", "X-A: 2", "X-B: 3", "X-Key: theirs", "X-U1: client", "X-U2: client", "X-U3: client")
	expect(t, got.String(), "200 /a%2Fb?c [X-U1:[service] X-U2:[client service]]abc")
	expect(t, got.Header.Get("X-R"), "service")
}

func TestARouteNamesItsOwnService(t *testing.T) {
	var calls atomic.Int32
	s := setup(httpCluster(t, func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == 1 || r.RequestURI != "/fixed" {
			w.WriteHeader(http.StatusBadGateway)
		}
	}), "failure_mode_allow: false")
	s.Routes = "{match: {prefix: /own}, route: {cluster: web}, typed_per_filter_config: {authz: " + proxytest.Typed("filters.http.ext_authz.v3.ExtAuthzPerRoute",
		"check_settings: {"+httpService("30s", "path_override: /fixed, retry_policy: {retry_on: 5xx, retry_back_off: {base_interval: 0.001s}}")+"}") +
		"}}, {match: {prefix: /}, route: {cluster: web}}"
	p := s.Start(t)
	expect(t, p.Get("/own").String(), "200 /own []")
	expect(t, p.Get("/").String(), "500")
}

func TestARetryAvoidsTheHostThatFailed(t *testing.T) {
	failing := proxytest.Backend(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	cluster := proxytest.Cluster("authz", "lb_policy: RANDOM", failing, proxytest.Backend(t, func(http.ResponseWriter, *http.Request) {}))
	previous := proxytest.Filter("previous", "retry.host.previous_hosts.v3.PreviousHostsPredicate", "")
	p := setup(cluster, httpService("30s", `retry_policy: {retry_on: 5xx, num_retries: 1, retry_back_off: {base_interval: 0.001s},
		host_selection_retry_max_attempts: 100, retry_host_predicate: [`+previous+`]}`)).Start(t)
	for range 40 {
		expect(t, p.Get("/").String(), "200 / []")
	}
}
