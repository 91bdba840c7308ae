package jwtauthn_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hearth/hearth/proxy/internal/proxytest"
)

const fetchFailed = "401 Jwks remote fetch is failed"

func remote(t *testing.T, timeout, fields string, server http.HandlerFunc) proxytest.Setup {
	s := setup("providers: {a: {remote_jwks: {"+proxytest.List(`http_uri: {uri: "http://keys.test/jwks?v=1", cluster: keys, timeout: `+timeout+"}", fields)+"}}}", requireA)
	s.Clusters = []string{proxytest.Cluster("keys", "", proxytest.Backend(t, server))}
	return s
}

func eventually(t *testing.T, p *proxytest.Proxy, header, want string) {
	t.Helper()
	for end := time.Now().Add(30 * time.Second); p.Get("/", header).String() != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never got %q", want)
		}
	}
}

func TestRequestsShareOneFetch(t *testing.T) {
	key := newSigner("k")
	var fetches atomic.Int32
	release := make(chan struct{})
	p := remote(t, "30s", "", func(w http.ResponseWriter, r *http.Request) {
		fetches.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
		if r.Host+r.RequestURI == "keys.test/jwks?v=1" {
			fmt.Fprint(w, keySet(key))
		}
	}).Start(t)
	var clients sync.WaitGroup
	for range 5 {
		clients.Go(func() { expect(t, p.Get("/", bearer(key.sign("{}"))), "200 / []") })
	}
	p.Counts("http.test.jwt_authn.jwt_cache_miss", 5)
	close(release)
	clients.Wait()
	expect(t, p.Get("/", bearer(newSigner("other").sign("{}"))), "401 Jwks doesn't have key to match kid or alg from Jwt")
	if fetches.Load() != 1 {
		t.Errorf("got %d fetches", fetches.Load())
	}
}

func TestAKeyServerInTroubleDeniesAndIsNotFlooded(t *testing.T) {
	key := newSigner("k")
	for name, server := range map[string]http.HandlerFunc{
		"error":    func(w http.ResponseWriter, _ *http.Request) { http.Error(w, keySet(key), 500) },
		"nonsense": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"too long": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, keySet(key), strings.Repeat(" ", 1<<20)) },
		"silent":   func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			p := remote(t, "0.2s", "async_fetch: {failed_refetch_duration: 600s}", server).Start(t)
			for range 3 {
				expect(t, p.Get("/", bearer(key.sign("{}"))), fetchFailed)
			}
			p.Counts("http.test.jwt_authn.jwks_fetch_failed", 1)
		})
	}
}

func TestAFetchIsRetried(t *testing.T) {
	key := newSigner("k")
	var fetches atomic.Int32
	p := remote(t, "30s", "retry_policy: {num_retries: 2, retry_back_off: {base_interval: 0.001s}}", func(w http.ResponseWriter, _ *http.Request) {
		if fetches.Add(1) < 3 {
			w.WriteHeader(503)
		}
		fmt.Fprint(w, keySet(key))
	}).Start(t)
	expect(t, p.Get("/", bearer(key.sign("{}"))), "200 / []")
}

func TestTheListenerWaitsForTheKeys(t *testing.T) {
	var served atomic.Bool
	p := remote(t, "30s", "async_fetch: {}", func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(100 * time.Millisecond) // the server is slow
		served.Store(true)
		fmt.Fprint(w, keySet(newSigner("k")))
	}).Start(t)
	if !served.Load() {
		t.Error("the server was ready before its keys")
	}
	p.Counts("http.test.jwt_authn.jwks_fetch_success", 1)
}

func TestAFastListenerDoesNotWait(t *testing.T) {
	p := remote(t, "600s", "async_fetch: {fast_listener: true}", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).Start(t)
	expect(t, p.Get("/"), "401 Jwt is missing")
}

func TestACachedTokenGoesWithItsKey(t *testing.T) {
	for _, fields := range []string{"", "async_fetch: {}"} {
		old, next := newSigner("k"), newSigner("k")
		var keys atomic.Value
		keys.Store(keySet(old))
		p := remote(t, "30s", proxytest.List("cache_duration: 0.05s", fields), func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, keys.Load()) }).Start(t)
		oldToken, nextToken := bearer(old.sign("{}")), bearer(next.sign("{}"))
		expect(t, p.Get("/", oldToken), "200 / []")
		keys.Store(keySet(next))
		eventually(t, p, nextToken, "200 / []")
		expect(t, p.Get("/", oldToken), "401 Jwt verification fails")
		keys.Store("")
		eventually(t, p, nextToken, fetchFailed)
	}
}

func TestTheClusterMayComeFromCDS(t *testing.T) {
	key := newSigner("k")
	s := remote(t, "30s", "async_fetch: {failed_refetch_duration: 600s}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, keySet(key)) })
	file := filepath.Join(t.TempDir(), "cds.yaml")
	resources := `resources: [{"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, ` + s.Clusters[0][1:] + "]"
	if err := os.WriteFile(file, []byte(resources), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Clusters, s.Extra = nil, fmt.Sprintf("node: {id: n, cluster: c}, dynamic_resources: {cds_config: {path_config_source: {path: %q}}}", file)
	p := s.Start(t)
	expect(t, p.Get("/", bearer(key.sign("{}"))), "200 / []")
	p.Counts("http.test.jwt_authn.jwks_fetch_failed", 0)
}

func TestFiltersThatAreAlikeShareTheirKeys(t *testing.T) {
	s := remote(t, "30s", "async_fetch: {}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, keySet(newSigner("k"))) })
	s.Filters = proxytest.List(s.Filters, s.Filters)
	s.Start(t).Counts("http.test.jwt_authn.jwks_fetch_success", 1)
}

func TestKeysAtAnHTTPSURIAreNotFetchedInPlaintext(t *testing.T) {
	s := remote(t, "30s", "", func(http.ResponseWriter, *http.Request) { t.Error("the keys were asked for in plaintext") })
	s.Filters = strings.Replace(s.Filters, "http://keys", "https://keys", 1)
	expect(t, s.Start(t).Get("/", bearer(newSigner("k").sign("{}"))), fetchFailed)
}
