package proxy_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"
)

func TestHedging(t *testing.T) {
	type try struct {
		takes  time.Duration
		status int
	}
	const s = time.Second
	for name, c := range map[string]struct {
		tries []try
		want  string
		after time.Duration
	}{
		"in time":                   {[]try{{s / 2, 200}}, "200 1 body", s / 2},
		"the second is faster":      {[]try{{5 * s, 200}, {s / 2, 200}}, "200 2 body", 3 * s / 2},
		"the first is still faster": {[]try{{3 * s / 2, 200}, {5 * s, 200}}, "200 1 body", 3 * s / 2},
		"a late failure is dropped": {[]try{{5 * s / 4, 500}, {s / 2, 200}}, "200 2 body", 3 * s / 2},
		"a failure is retried":      {[]try{{0, 500}, {0, 200}}, "200 2 body", 0},
		"the first outlasts both":   {[]try{{4 * s, 200}, {0, 500}, {0, 500}}, "200 1 body", 4 * s},
		"all fail":                  {[]try{{4 * s, 502}, {0, 500}, {0, 500}}, "502 1 body", 4 * s},
		"all hang":                  {[]try{{20 * s, 200}, {20 * s, 200}, {20 * s, 200}}, "504 upstream request timeout", 10 * s},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t testing.TB) {
				var count, active atomic.Int32
				f := setup{
					host: "hedge_policy: {hedge_on_per_try_timeout: true}",
					routes: `{match: {prefix: /}, route: {cluster: web, timeout: 10s,
						retry_policy: {retry_on: 5xx, num_retries: 2, per_try_timeout: 1s, retry_back_off: {base_interval: 0.001s}}}}`,
					clusters: web(backend(t, func(w http.ResponseWriter, r *http.Request) {
						n, body := count.Add(1), readAll(r.Body)
						active.Add(1)
						defer active.Add(-1)
						select {
						case <-time.After(c.tries[n-1].takes):
						case <-r.Context().Done():
						}
						w.WriteHeader(c.tries[n-1].status)
						fmt.Fprint(w, n, " ", body)
					})),
				}.start(t)
				start := time.Now()
				equal(t, "answer", f.dial().send(request("POST", "/", "Content-Length: 4")+"body").answer().String(), c.want)
				equal(t, "time", time.Since(start).Truncate(s/4), c.after)
				time.Sleep(time.Millisecond)
				equal(t, "attempts, and those under way", fmt.Sprint(count.Load(), active.Load()), fmt.Sprint(len(c.tries), 0))
				f.counts("cluster.web.upstream_rq_active", 0)
			})
		})
	}
}

func TestHedgeThatWaitsForAHostHoldsUpNoResponse(t *testing.T) {
	for status, want := range map[int]string{http.StatusOK: "200 1 body", http.StatusBadGateway: "200 2 body"} {
		inMemory(t, func(t testing.TB) {
			var count atomic.Int32
			f := setup{
				host: "hedge_policy: {hedge_on_per_try_timeout: true}",
				routes: `{match: {prefix: /}, route: {cluster: web, timeout: 10s,
					retry_policy: {retry_on: 5xx, per_try_timeout: 1s, retry_back_off: {base_interval: 0.001s}}}}`,
				clusters: []string{cluster("web", oneAtATime, backend(t, func(w http.ResponseWriter, r *http.Request) {
					n, body := count.Add(1), readAll(r.Body)
					if n == 1 {
						time.Sleep(2 * time.Second)
						w.WriteHeader(status)
					}
					fmt.Fprint(w, n, " ", body)
				}))},
			}.start(t)
			start := time.Now()
			equal(t, "answer", f.dial().send(request("POST", "/", "Content-Length: 4")+"body").answer().String(), want)
			equal(t, "time", time.Since(start).Truncate(time.Second), 2*time.Second)
			f.counts("cluster.web.upstream_rq_pending_active", 0)
			f.counts("cluster.web.upstream_rq_active", 0)
			equal(t, "the host has room again", f.get("/").StatusCode, http.StatusOK)
		})
	}
}

func TestRouteTimeoutRunsWhileNoHostTakesTheBody(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		busy := make(chan struct{})
		f := setup{
			routes: `{match: {path: /hold}, route: {cluster: web, timeout: 0s}}, {match: {prefix: /}, route: {cluster: web, timeout: 2s}}`,
			clusters: []string{cluster("web", "circuit_breakers: {thresholds: [{max_connections: 1}]}", backend(t, func(_ http.ResponseWriter, r *http.Request) {
				busy <- struct{}{}
				<-r.Context().Done()
			}))},
		}.start(t)
		f.dial().send(request("GET", "/hold"))
		receive(t, busy)
		start := time.Now()
		equal(t, "status", f.dial().send(request("POST", "/", "Content-Length: 4")+"body").answer().StatusCode, 504)
		equal(t, "time", time.Since(start), 2*time.Second)
	})
}
