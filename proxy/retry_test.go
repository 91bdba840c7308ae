package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func retrying(policy string) string {
	return "{match: {prefix: /}, route: {cluster: web, retry_policy: {retry_back_off: {base_interval: 0.001s}, " + policy + "}}}"
}

func readAll(r io.Reader) string {
	text, _ := io.ReadAll(r)
	return string(text)
}

func TestRetryConditions(t *testing.T) {
	status := func(code int, header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if header != nil {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(code)
		}
	}
	reset := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for _, c := range []struct {
		policy string
		fail   http.HandlerFunc
		want   string // status and attempts
	}{
		{"retry_on: 5xx", status(500), "500 2"},
		{"retry_on: 5xx, num_retries: 3", status(503), "503 4"},
		{"retry_on: 5xx, num_retries: 0", status(503), "503 1"},
		{"retry_on: 5xx", status(404), "404 1"},
		{"retry_on: 5xx", reset, "503 2"},
		{"retry_on: 5xx", status(503, "X-Envoy-Ratelimited", "true"), "503 1"},
		{"retry_on: gateway-error", status(500), "500 1"},
		{"retry_on: gateway-error", status(502), "502 2"},
		{"retry_on: 'connect-failure, refused-stream,reset-before-request'", reset, "503 1"},
		{"retry_on: reset", reset, "503 2"},
		{"retry_on: retriable-4xx", status(409), "409 2"},
		{"retry_on: retriable-status-codes, retriable_status_codes: [429]", status(429), "429 2"},
		{"retry_on: reset, retriable_status_codes: [429]", status(429), "429 1"},
		{"retry_on: retriable-headers, retriable_headers: [{name: x-again}]", status(200, "X-Again", "1"), "200 2"},
		{"retry_on: unavailable", status(200, "Grpc-Status", "14"), "200 2"},
		{"retry_on: unavailable", status(200, "Grpc-Status", "13"), "200 1"},
		{"retry_on: 5xx, retriable_request_headers: [{name: ':method', string_match: {exact: PUT}}]", status(500), "500 1"},
		{"retry_on: reset, per_try_timeout: 0.03s", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "504 2"},
	} {
		f := setup{host: "include_attempt_count_in_response: true", routes: retrying(c.policy), clusters: web(backend(t, c.fail))}.start(t)
		got := f.get("/", "X-Envoy-Max-Retries: 9", "X-Envoy-Retry-On: 5xx") // which an external client may not ask for
		equal(t, c.policy, fmt.Sprint(got.StatusCode, " ", got.Header.Get("X-Envoy-Attempt-Count")), c.want)
	}
}

// failsFirst fails a request's first attempt after reading n bytes of it, and answers the next with the body.
func failsFirst(t *testing.T, n int64) string {
	return backend(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Envoy-Attempt-Count") != "1" {
			fmt.Fprint(w, readAll(r.Body))
			return
		}
		_, _ = io.CopyN(io.Discard, r.Body, n)
		w.Header().Set("Connection", "close") // or net/http waits for the rest of the body
		w.WriteHeader(http.StatusServiceUnavailable)
	})
}

func TestRetryReplaysTheBodyWithinItsLimit(t *testing.T) {
	bothVersions(t, func(t *testing.T, major int, fields string) {
		f := setup{
			host: "include_request_attempt_count: true, per_request_buffer_limit_bytes: 100000", routes: retrying("retry_on: 5xx"),
			clusters: []string{cluster("web", fields, failsFirst(t, 1<<30))},
		}.start(t)
		for size, want := range map[int]int{10: 200, 100000: 200, 100010: 503, 500000: 503} {
			text := strings.Repeat("0123456789", size/10)
			for _, body := range []io.Reader{strings.NewReader(text), io.MultiReader(strings.NewReader(text))} { // with a length and without
				resp, err := f.client(major).Post(f.url("/"), "", body)
				if got := whole(t, resp, err); got.StatusCode != want || want == 200 && got.body != text {
					t.Errorf("%d bytes: got status %d and %d bytes, want status %d", size, got.StatusCode, len(got.body), want)
				}
			}
		}
	})
}

func TestRetryWhileTheClientIsStillSending(t *testing.T) {
	for _, fields := range []string{"", useHTTP2} {
		f := setup{host: "include_request_attempt_count: true", routes: retrying("retry_on: 5xx"), clusters: []string{cluster("web", fields, failsFirst(t, 5))}}.start(t)
		w := f.dial().send(request("POST", "/", "Transfer-Encoding: chunked") + "5\r\nfirst\r\n")
		f.counts("cluster.web.upstream_rq_total", 2)
		equal(t, "answer", w.send("4\r\nlast\r\n0\r\n\r\n").answer().String(), "200 firstlast")
	}
}

func TestRetryPredicates(t *testing.T) {
	var failures atomic.Int64
	bad := backend(t, func(w http.ResponseWriter, _ *http.Request) {
		failures.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	})
	good := endpoint(named(t, "good"), "")
	oneLevel := "{lb_endpoints: [" + list(good, endpoint(bad, "load_balancing_weight: 5, metadata: {filter_metadata: {envoy.lb: {canary: true}}}")) + "]}"
	predicate := func(typ string) string {
		return `host_selection_retry_max_attempts: 20, retry_host_predicate: [{name: p, typed_config: {"@type": ` + extensions + "retry.host." + typ + "}}]"
	}
	for policy, localities := range map[string]string{
		predicate("previous_hosts.v3.PreviousHostsPredicate"):                                                                    oneLevel,
		predicate("omit_canary_hosts.v3.OmitCanaryHostsPredicate"):                                                               oneLevel,
		predicate("omit_host_metadata.v3.OmitHostMetadataConfig, metadata_match: {filter_metadata: {envoy.lb: {canary: true}}}"): oneLevel,

		`retry_priority: {name: p, typed_config: {"@type": ` + extensions + `retry.priority.previous_priorities.v3.PreviousPrioritiesConfig,
  update_frequency: 1}}`: "{lb_endpoints: [" + endpoint(bad, "") + "]}, {priority: 1, lb_endpoints: [" + good + "]}",
	} {
		failures.Store(0)
		f := setup{routes: retrying("retry_on: 5xx, " + policy), clusters: []string{clusterOf("web", "", localities)}}.start(t)
		for range 6 {
			equal(t, policy, f.get("/").String(), "200 good")
		}
		if failures.Load() == 0 {
			t.Errorf("%s: nothing was retried", policy)
		}
		f.counts("cluster.web.upstream_rq_retry_success", int(failures.Load()))
	}
}

func TestRetriesObeyTheBreaker(t *testing.T) {
	f := setup{routes: retrying("retry_on: connect-failure"), clusters: []string{cluster("web", "circuit_breakers: {thresholds: [{max_retries: 0}]}", refusing(t))}}.start(t)
	equal(t, "status", f.get("/").StatusCode, 503)
	f.counts("cluster.web.upstream_rq_retry_overflow", 1)
}

func TestRetriesObeyTheTimeout(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{
			routes: `{match: {prefix: /}, route: {cluster: web, timeout: 0.2s,
  retry_policy: {retry_on: 5xx, rate_limited_retry_back_off: {reset_headers: [{name: retry-after}]}}}}`,
			clusters: web(scripted(t, "HTTP/1.1 503 No\r\nRetry-After: 200\r\nContent-Length: 0\r\n\r\n")),
		}.start(t)
		equal(t, "during the back-off", f.get("/").StatusCode, 504)
	})
}

func TestRetryTakesTheNextOverrideHost(t *testing.T) {
	const policies = extensions + "load_balancing_policies."
	failing, second := backend(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) }), named(t, "second")
	f := setup{routes: retrying("retry_on: 5xx"), clusters: []string{cluster("web", `load_balancing_policy: {policies: [
		{typed_extension_config: {name: o, typed_config: {"@type": `+policies+`override_host.v3.OverrideHost, override_host_sources: [{header: x-hosts}],
		fallback_policy: {policies: [{typed_extension_config: {name: r, typed_config: {"@type": `+policies+`round_robin.v3.RoundRobin}}}]}}}}]}`,
		named(t, "unlisted"), failing, second)}}.start(t)
	for range 3 {
		equal(t, "answer", f.get("/", "X-Hosts: "+failing+","+second).String(), "200 second")
	}
}

func TestUpstreamIsToldTheTimeThatIsLeft(t *testing.T) {
	for route, want := range map[string][]string{
		"timeout: 10s, retry_policy: {retry_on: 5xx":                      {"10000 1H", "LEFT 1H"},
		"timeout: 10s, retry_policy: {retry_on: 5xx, per_try_timeout: 7s": {"7000 1H", "LEFT 1H"},
		"timeout: 0s, retry_policy: {retry_on: 5xx, per_try_timeout: 7s":  {"7000 1H", "7000 1H"},
		"max_grpc_timeout: 10s, retry_policy: {retry_on: 5xx":             {"10000 10000m", "LEFT LEFTm"},
	} {
		inMemory(t, func(t testing.TB) {
			told, left, end := make(chan string, 2), make(chan int64, 2), time.Now().Add(10*time.Second)
			f := setup{
				routes: "{match: {prefix: /}, route: {cluster: web, " + route + "}}}",
				clusters: web(backend(t, func(w http.ResponseWriter, r *http.Request) {
					left <- time.Until(end).Milliseconds() // the back-off is random
					told <- r.Header.Get("X-Envoy-Expected-Rq-Timeout-Ms") + " " + r.Header.Get("Grpc-Timeout")
					time.Sleep(4 * time.Second)
					w.WriteHeader(http.StatusServiceUnavailable)
				})),
			}.start(t)
			f.get("/", "Content-Type: application/grpc", "Grpc-Timeout: 1H")
			for _, headers := range want {
				equal(t, route, receive(t, told), strings.ReplaceAll(headers, "LEFT", fmt.Sprint(receive(t, left))))
			}
		})
	}
}
