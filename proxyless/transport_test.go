package proxyless_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

func TestURLChoosesTheListener(t *testing.T) {
	resolve := func(_ context.Context, name string) ([]netip.Addr, time.Duration, error) {
		if name == "vip.mesh" {
			return []netip.Addr{netip.MustParseAddr("127.0.0.9")}, 0, nil
		}
		return nil, 0, nil
	}
	mesh := newMesh(t, static("",
		api("named:80", says("port")), api("named", says("name")),
		outbound("0.0.0.0", 80, manager("", says("wildcard"))), outbound("127.0.0.9", 80, manager("", says("exact"))),
		outbound("127.0.0.9", 81, manager("", says("resolved"))),
		outbound("0.0.0.0", 82, manager("", says("inbound")))+", traffic_direction: INBOUND",
		outbound("0.0.0.0", 83, `{"@type": `+envoy+`extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: t, cluster: c}`),
	), proxyless.Options{Server: server.Options{Resolve: resolve}})
	for host, want := range map[string]string{
		"named": "port", "named:1": "name", "other": "wildcard", "127.0.0.8": "wildcard", "127.0.0.9": "exact", "vip.mesh:81": "resolved",
	} {
		equal(t, host, get(mesh, "http://"+host), "200 "+want)
	}
	for host, want := range map[string]error{"other:81": proxyless.ErrNoListener, "other:82": proxyless.ErrNoListener, "other:83": proxyless.ErrNotHTTP} {
		if _, err := text(mesh.Client().Get("http://" + host)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", host, err, want)
		}
	}
}

func TestRequestsFollowTheRoutes(t *testing.T) {
	var tries atomic.Int32
	addr := backend(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == "/away":
			http.Redirect(w, r, "http://other/", http.StatusFound)
		case r.URL.Path == "/flaky" && tries.Add(1) == 1:
			w.WriteHeader(http.StatusBadGateway)
		default:
			fmt.Fprint(w, r.Host, r.RequestURI, " ", r.ContentLength, " ", string(body))
		}
	})
	mesh := newMesh(t, static(cluster("web", "", addr), api("other", says("other")),
		api("web", to("/old", "cluster: web, prefix_rewrite: /new")+", "+to("/", "cluster: web, retry_policy: {retry_on: 5xx}"))), proxyless.Options{})
	equal(t, "rewritten", get(mesh, "http://web/old/a%2Fb?c"), "200 web/new/a%2Fb?c 0 ")
	equal(t, "redirected", get(mesh, "http://web/away"), "200 other")
	for want, body := range map[string]io.Reader{"4": strings.NewReader("body"), "-1": io.MultiReader(strings.NewReader("body"))} {
		tries.Store(0)
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://web/flaky", body)
		got, _ := text(mesh.RoundTrip(req))
		equal(t, "retried", got, "200 web/flaky "+want+" body")
		equal(t, "headers added to the caller's request", len(req.Header), 0)
	}
	eventually(t, "1", stat(mesh, "cluster.web.upstream_rq_3xx"))
	eventually(t, "0", stat(mesh, "http.test.downstream_rq_active"))
}

func TestFailuresAreErrors(t *testing.T) {
	var reached atomic.Int32
	addr := backend(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/secret" {
			reached.Add(1)
			return
		}
		<-r.Context().Done()
	})
	mesh := newMesh(t, static(cluster("web", "", addr)+", "+cluster("empty", ""), api("web", strings.Join([]string{
		to("/slow", "cluster: web, timeout: 0.02s"), to("/empty", "cluster: empty"), to("/missing", "cluster: missing"), to("/hang", "cluster: web"),
		to("/long", "cluster: web, max_stream_duration: {max_stream_duration: 0.02s}"),
		to("/secret", "cluster: web, request_mirror_policies: [{cluster: web}]"),
	}, ", "))), proxyless.Options{})
	must(t, mesh.Start(t.Context()))
	for url, want := range map[string]error{
		"http://web/slow": upstream.ErrTimeout, "http://web/empty": upstream.ErrNoHealthyHost, "http://web/missing": upstream.ErrUnknownCluster,
		"http://web/": proxyless.ErrNoRoute, "https://web/secret": upstream.ErrPlaintext, "http://web/hang": context.DeadlineExceeded,
		"http://web/long": upstream.ErrTimeout,
	} {
		ctx := t.Context()
		if errors.Is(want, context.DeadlineExceeded) {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
		}
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if _, err := text(mesh.Client().Do(req)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", url, err, want)
		}
	}
	eventually(t, "0", stat(mesh, "cluster.web.upstream_rq_active"))
	mesh.Close()
	equal(t, "https requests in plaintext", reached.Load(), 0)
}

func TestUpdatesReachTheClient(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lds.yaml")
	wildcard := outbound("0.0.0.0", 80, manager("", says("wildcard")))
	publish(t, path, wildcard)
	mesh := newMesh(t, fmt.Sprintf("dynamic_resources: {lds_config: {path_config_source: {path: %q}}}", path), proxyless.Options{})
	lack := `{"@type": ` + envoy + `extensions.filters.network.example.v3.Missing}`
	for _, step := range []struct {
		want      string
		listeners []string
	}{
		{"200 wildcard", []string{wildcard}},
		{"200 one", []string{wildcard, api("web", says("one"))}},
		{"200 two", []string{wildcard, api("web", says("two"))}},
		{"closed", []string{wildcard, api("web", to("/", "cluster: a, cluster_not_found_response_code: NOT_FOUND, retry_policy_typed_config: "+lack))}},
		{"200 wildcard", []string{wildcard}},
		{"closed", []string{wildcard, "name: web, api_listener: {api_listener: " + manager("proxy_status_config: {},", says("open")) + "}"}},
	} {
		publish(t, path, step.listeners...)
		eventually(t, step.want, func() string {
			got, err := text(mesh.Client().Get("http://web"))
			if errors.Is(err, proxyless.ErrClosedPart) {
				return "closed"
			}
			return got
		})
	}
}

// The requests of a host share what they wait with, one after another.
func TestEndOfAContextSparesLaterRequests(t *testing.T) {
	var earlier atomic.Pointer[context.CancelFunc]
	addr := backend(t, func(w http.ResponseWriter, _ *http.Request) {
		if cancel := earlier.Load(); cancel != nil {
			(*cancel)()
		}
		fmt.Fprint(w, "whole")
	})
	mesh := newMesh(t, static(cluster("web", "", addr), api("web", to("/", "cluster: web"))), proxyless.Options{})
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://web", nil)
		got, _ := text(mesh.RoundTrip(req))
		equal(t, "answer", got, "200 whole")
		earlier.Store(&cancel)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://web", nil)
	_, err := text(mesh.RoundTrip(req))
	is(t, err, context.Canceled)
	equal(t, "requests that were sent", stat(mesh, "cluster.web.upstream_rq_2xx")(), "20")
}

func TestUnreadBodiesEndWithTheirContextOrTheMesh(t *testing.T) {
	addr := backend(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	mesh := newMesh(t, static(cluster("web", "", addr), api("web", to("/", "cluster: web"))), proxyless.Options{})
	open := func(ctx context.Context) io.ReadCloser {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://web", nil)
		resp, err := mesh.RoundTrip(req)
		must(t, err)
		return resp.Body
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancelled, closed, kept := open(ctx), open(t.Context()), open(t.Context())
	cancel()
	must(t, closed.Close())
	eventually(t, "1", stat(mesh, "cluster.web.upstream_rq_active"))
	mesh.Close()
	for _, body := range []io.Reader{cancelled, closed, kept} {
		if _, err := io.ReadAll(body); err == nil {
			t.Error("a body that was cut looks whole")
		}
	}
}

func TestRequestsAndResponsesStayTheProgramsOwn(t *testing.T) {
	web := backend(t, func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if strings.HasPrefix(name, "Tag-") {
				w.Header().Add("Tags", name)
			}
		}
		fmt.Fprint(w, r.URL.Path)
	})
	mesh := newMesh(t, static(cluster("web", "", web), api("web", to("/", "cluster: web"))), proxyless.Options{})
	var clients sync.WaitGroup
	for client := range 4 {
		clients.Go(func() {
			var kept []*http.Response
			for i := range 40 {
				tag := fmt.Sprintf("Tag-%d-%d", client, i)
				req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://web/"+tag, nil)
				req.Header.Set(tag, "1")
				resp, err := mesh.RoundTrip(req)
				if _, err := text(resp, err); err != nil {
					t.Error(err)
					return
				}
				kept = append(kept, resp)
			}
			for i, resp := range kept {
				_, err := resp.Body.Read(make([]byte, 1))
				equal(t, "kept", fmt.Sprint(resp.Header["Tags"], resp.Header["Server"], resp.Request.Header, err, resp.Body.Close()),
					fmt.Sprintf("[Tag-%d-%d] [envoy] map[Tag-%[1]d-%[2]d:[1]] EOF <nil>", client, i))
			}
		})
	}
	clients.Wait()
}
