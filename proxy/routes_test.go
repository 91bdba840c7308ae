package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestRewrites(t *testing.T) {
	addr, requests := recorder(t)
	for _, c := range []struct{ match, action, target, want string }{
		{"prefix: /old/", "prefix_rewrite: /", "/old/a%2fb?q", "site.test/a%2fb?q"},
		{"path_separated_prefix: /OLD, case_sensitive: false", "prefix_rewrite: /new", "/old/a", "site.test/new/a"},
		{"safe_regex: {regex: '/v[0-9]+'}", "prefix_rewrite: /v", "/v12?q", "site.test/v?q"},
		{"prefix: /", `regex_rewrite: {pattern: {regex: '^/(\w+)/(\w+)'}, substitution: '/\2x/$1/\1'}`, "/a/b?q", "site.test/bx/$1/a?q"},
		{"prefix: /", `regex_rewrite: {pattern: {regex: '^/'}, substitution: ''}`, "/http://other.test/", "site.test/http://other.test/"},
		{"prefix: /", `path_rewrite: "/by/%REQ(x-to)%"`, "/?q", "site.test/by/other.test?q"},
		{"prefix: /", "host_rewrite_literal: new.test", "/", "new.test/"},
		{"prefix: /", "host_rewrite_header: x-to", "/", "other.test/"},
		{"prefix: /", `host_rewrite_path_regex: {pattern: {regex: '^/(.+)/.+$'}, substitution: '\1'}`, "/in.test/a", "in.test/in.test/a"},
		{"prefix: /", "auto_host_rewrite: true", "/", "named.test/"},
	} {
		hosts := "{lb_endpoints: [" + strings.Replace(endpoint(addr, ""), "endpoint: {", "endpoint: {hostname: named.test, ", 1) + "]}"
		f := setup{routes: "{match: {" + c.match + "}, route: {cluster: web, " + c.action + "}}", clusters: []string{clusterOf("web", "", hosts)}}.start(t)
		equal(t, c.action, f.get(c.target, "X-To: other.test").StatusCode, 200)
		got := receive(t, requests)
		equal(t, c.action, got.Host+got.Target, c.want)
		if got.Target != c.target {
			equal(t, "original path", got.Header.Get("X-Envoy-Original-Path"), c.target)
		}
	}
}

func TestRedirects(t *testing.T) {
	for redirect, want := range map[string]string{
		"https_redirect: true":                       "301 https://site.test/old/a?q",
		"port_redirect: 8443, response_code: FOUND":  "302 http://site.test:8443/old/a?q",
		"host_redirect: new.test, strip_query: true": "301 http://new.test/old/a",
		"path_redirect: /new":                        "301 http://site.test:80/new?q",
		"path_redirect: '/new?r', strip_query: true": "301 http://site.test:80/new?r",
		"prefix_rewrite: /new":                       "301 http://site.test:80/new/a?q",
	} {
		got := setup{routes: "{match: {prefix: /old}, redirect: {" + redirect + "}}"}.start(t).get("http://site.test:80/old/a?q")
		equal(t, redirect, got.String()+" "+got.Header.Get("Location"), want)
	}
	f := setup{host: "require_tls: ALL", routes: "{match: {prefix: /}, direct_response: {status: 204}}"}.start(t)
	equal(t, "require_tls", f.get("/a").Header.Get("Location"), "https://site.test/a")
	equal(t, "behind TLS", f.get("/a", "X-Forwarded-Proto: https").StatusCode, 204)
}

func TestLocalReplies(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		to := func(name, fields string) string {
			return fmt.Sprintf("{match: {path: /%s}, route: {%s}}", name, list("cluster: "+name, fields))
		}
		f := setup{
			routes: list(to("missing", ""), to("gone", "cluster_not_found_response_code: NOT_FOUND"), to("empty", ""), to("refusing", ""), to("rude", ""),
				to("full", ""), to("slow", "timeout: 0.02s"), to("switching", ""), "{match: {path: /direct}, direct_response: {status: 418, body: {inline_string: tea}}}"),
			clusters: []string{
				cluster("empty", ""), cluster("refusing", "", refusing(t)), cluster("rude", "", scripted(t, "")),
				cluster("full", "circuit_breakers: {thresholds: [{max_requests: 0}]}", named(t, "full")),
				cluster("slow", "", backend(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })),
				cluster("switching", "", scripted(t, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")),
			},
		}.start(t)
		const reset = " upstream connect error or disconnect/reset before headers. reset reason: "
		w := f.dial() // none of them costs the connection
		for path, want := range map[string][2]string{
			"/nowhere": {"404", "12"}, "/missing": {"503", "14"}, "/gone": {"404", "12"}, "/empty": {"503 no healthy upstream", "14"},
			"/refusing": {"503" + reset + "remote connection failure", "14"}, "/rude": {"503" + reset + "connection termination", "14"},
			"/full": {"503" + reset + "overflow", "14"}, "/slow": {"504 upstream request timeout", "14"},
			"/switching": {"502" + reset + "protocol error", "14"}, "/direct": {"418 tea", "2"},
		} {
			got := w.send(request("GET", path)).answer()
			equal(t, path, got.String(), want[0])
			equal(t, path+" overloaded", got.Header.Get("X-Envoy-Overloaded") != "", path == "/full")
			got = f.get(path, "Content-Type: application/grpc+proto")
			equal(t, path+" by gRPC", got.String()+" "+got.Header.Get("Grpc-Status"), "200 "+want[1])
		}
		f.counts("http.test.no_route", 2)
		f.counts("http.test.downstream_rq_total", 20)
	})
}

func TestChoiceOfClusterAndSubset(t *testing.T) {
	version := func(v string) string { return "{filter_metadata: {envoy.lb: {version: " + v + "}}}" }
	f := setup{
		routes: `{match: {path: /header}, route: {cluster_header: x-cluster}},
  {match: {path: /weighted}, route: {metadata_match: ` + version("v1") + `, weighted_clusters: {header_name: x-n, clusters: [
    {name: a, weight: 2}, {name: missing, weight: 0}, {name: web, weight: 1}, {name: web, weight: 1, metadata_match: ` + version("v2") + `}]}}}`,
		clusters: []string{cluster("a", "", named(t, "a")), clusterOf("web", "lb_subset_config: {subset_selectors: [{keys: [version]}]}",
			"{lb_endpoints: ["+list(endpoint(named(t, "v1"), "metadata: "+version("v1")), endpoint(named(t, "v2"), "metadata: "+version("v2")))+"]}")},
	}.start(t)
	equal(t, "by header", []string{f.get("/header", "X-Cluster: a").String(), f.get("/header").String()}, []string{"200 a", "503"})
	var got []string
	for n := range 5 {
		got = append(got, f.get("/weighted", fmt.Sprint("X-N: ", n)).body)
	}
	equal(t, "by weight", got, []string{"a", "a", "v1", "v2", "a"})
}

func TestHashing(t *testing.T) {
	addrs := []string{named(t, "a"), named(t, "b"), named(t, "c")}
	own := `lb_policy: RING_HASH, typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {
  "@type": ` + extensions + `upstreams.http.v3.HttpProtocolOptions, explicit_http_config: {http_protocol_options: {}}, hash_policy: [{query_parameter: {name: user}}]}}`
	f := setup{
		routes: `{match: {path: /own}, route: {cluster: own, hash_policy: [{connection_properties: {source_ip: true}}]}},
  {match: {prefix: /}, route: {cluster: web, hash_policy: [{cookie: {name: sticky, ttl: 60s, path: /}}]}}`,
		clusters: []string{cluster("web", "lb_policy: RING_HASH", addrs...), cluster("own", own, addrs...)},
	}.start(t)
	used := map[string]bool{}
	for i := range 30 {
		first := f.get("/")
		cookie, attributes, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
		equal(t, "attributes", attributes, " Max-Age=60; Path=/; HttpOnly")
		again := f.get("/", "Cookie: other=1; "+cookie)
		equal(t, "with the cookie", again.body+again.Header.Get("Set-Cookie"), first.body)

		host := f.get(fmt.Sprint("/own?user=", i)).body
		equal(t, "by the cluster's policy", f.get(fmt.Sprint("/own?x&user=", i)).body, host)
		used[host] = true
	}
	if len(used) < 2 {
		t.Error("the route's policy was used, and not the cluster's")
	}
}

func TestMirroring(t *testing.T) {
	copies := make(chan seen, 10)
	addr, originals := recorder(t)
	f := setup{
		routes: `{match: {prefix: /}, per_request_buffer_limit_bytes: 10, route: {cluster: web, prefix_rewrite: /new/, request_mirror_policies: [
  {cluster: shadow, runtime_fraction: {default_value: {numerator: 0}}}, {cluster: missing}, {cluster: shadow}]}}`,
		clusters: []string{cluster("web", "", addr), cluster("shadow", "", backend(t, func(_ http.ResponseWriter, r *http.Request) {
			copies <- seen{Target: r.RequestURI, Host: r.Host, Body: readAll(r.Body)}
			<-r.Context().Done() // a mirror that never answers holds nobody up
		}))},
	}.start(t)
	for _, body := range []string{"over the limit of ten", "small", ""} {
		got := f.dial().send(request("POST", "http://site.test:81/a", fmt.Sprint("Content-Length: ", len(body))) + body).answer()
		equal(t, "original", got.String()+receive(t, originals).Body, "200"+body)
		equal(t, "copy", receive(t, copies), seen{Target: "/new/a", Host: "site.test-shadow:81", Body: body})
	}
	f.counts("cluster.shadow.upstream_rq_total", 3)
}

const mirrored = `{match: {prefix: /}, route: {cluster: web, request_mirror_policies: [{cluster: shadow}]}}`

func TestBodyPastTheBufferLimitIsMirrored(t *testing.T) {
	bothVersions(t, func(t *testing.T, major int, clusterFields string) {
		addr, originals := recorder(t)
		shadow, copies := recorder(t)
		f := setup{routes: mirrored, clusters: []string{cluster("web", "", addr), cluster("shadow", clusterFields, shadow)}}.start(t)
		text := strings.Repeat("0123456789", 300_000)
		for framing, body := range map[string]io.Reader{"declared": strings.NewReader(text), "unknown": io.MultiReader(strings.NewReader(text))} {
			resp, err := f.client(major).Post(f.url("/"), "text/plain", body)
			equal(t, framing, whole(t, resp, err).StatusCode, 200)
			if receive(t, originals).Body != text || receive(t, copies).Body != text {
				t.Errorf("a body of %s length has changed", framing)
			}
		}
		f.counts("http.test.rq_mirror_abandoned", 0)
	})
}

func TestMirrorThatFallsBehindIsAbandoned(t *testing.T) {
	const size = 48 << 20
	resume, outcome := make(chan struct{}), make(chan error, 1)
	f := setup{routes: mirrored, clusters: []string{
		cluster("web", "", backend(t, func(w http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n)
		})),
		cluster("shadow", "", backend(t, func(_ http.ResponseWriter, r *http.Request) {
			<-resume
			_, err := io.Copy(io.Discard, r.Body)
			outcome <- err
		})),
	}}.start(t)
	resp, err := f.client(1).Post(f.url("/"), "text/plain", io.MultiReader(bytes.NewReader(make([]byte, size))))
	close(resume)
	equal(t, "original", whole(t, resp, err).String(), fmt.Sprint("200 ", size))
	f.counts("http.test.rq_mirror_abandoned", 1)
	if receive(t, outcome) == nil {
		t.Error("the mirror took a part of the body for the whole")
	}
}

func TestMirrorOfABrokenRequestBreaksToo(t *testing.T) {
	begun, outcome := make(chan struct{}), make(chan error, 1)
	f := setup{routes: mirrored, clusters: []string{
		cluster("web", "", backend(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })),
		cluster("shadow", "", backend(t, func(_ http.ResponseWriter, r *http.Request) {
			close(begun)
			_, err := io.Copy(io.Discard, r.Body)
			outcome <- err
		})),
	}}.start(t)
	w := f.dial().send(request("POST", "/", "Transfer-Encoding: chunked") + "4\r\npart\r\n")
	receive(t, begun)
	w.Close()
	if receive(t, outcome) == nil {
		t.Error("the mirror took a part of the body for the whole")
	}
}

func TestMirrorsGetTrailers(t *testing.T) {
	addr, _ := recorder(t)
	shadow, copies := recorder(t)
	c := openHTTP2(setup{
		routes:   mirrored,
		clusters: []string{cluster("web", "", addr), cluster("shadow", "http_protocol_options: {enable_trailers: true}", shadow)},
	}.start(t))
	c.post(1, "trailer", "sum")
	must(t, c.WriteData(1, false, []byte("body")))
	c.fields(1, true, "sum", "7")
	equal(t, "original", c.status(), "200")
	got := receive(t, copies)
	equal(t, "copy", got.Body+" "+got.Trailer.Get("Sum"), "body 7")
}

func TestMaxStreamDurationReplacesTheDefaultTimeout(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		clusters := web(backend(t, func(_ http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(20 * time.Second):
			case <-r.Context().Done():
			}
		}))
		for fields, want := range map[string]int{
			"": 504,
			"max_stream_duration: {max_stream_duration: 60s}":              200,
			"max_stream_duration: {max_stream_duration: 60s}, timeout: 5s": 504,
		} {
			f := setup{routes: "{match: {prefix: /}, route: {" + list("cluster: web", fields) + "}}", clusters: clusters}.start(t)
			equal(t, fields, f.get("/").StatusCode, want)
		}
	})
}
