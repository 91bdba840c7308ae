package proxyless_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/extauthz"
	"github.com/hearth/hearth/proxy/filter/fault"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
)

func TestCallsGoWhereGRPCsOwnXDSSendsThem(t *testing.T) {
	at := map[string]string{}
	for _, name := range strings.Fields("a b c slow") {
		l, service := listen(t), answering(func(ctx context.Context) string {
			if name == "slow" {
				<-ctx.Done()
			}
			return name
		})
		go func() { _ = service.Serve(l) }()
		t.Cleanup(service.Stop)
		at[name] = l.Addr().String()
	}
	at["dead"] = refusing(t)
	only := func(name string) string { return locality(name, weighted, host(at[name], "")) }
	second := func(name string) string { return locality(name, weighted+"priority: 1, ", host(at[name], "")) }
	const faultType = `"@type": ` + envoy + "extensions.filters.http.fault.v3.HTTPFault"
	resources := func(split string) []string {
		routes := []string{
			`{match: {path: /exact/Method}, route: {cluster: b}}`,
			`{match: {prefix: /CASE/, case_sensitive: false}, route: {cluster: b}}`,
			`{match: {safe_regex: {regex: "/re[0-9]+/.*"}}, route: {cluster: c}}`,
			`{match: {prefix: /header/, headers: [{name: user, string_match: {exact: ann}}]}, route: {cluster: b}}`,
			`{match: {prefix: /header/, headers: [{name: shard, range_match: {start: 10, end: 20}}]}, route: {cluster: c}}`,
			`{match: {prefix: /never/, runtime_fraction: {default_value: {numerator: 0}}}, route: {cluster: b}}`,
			`{match: {prefix: /fault/}, route: {cluster: a}, typed_per_filter_config: {fault: {` + faultType + `, abort: {grpc_status: 9, percentage: {numerator: 100}}}}}`,
			`{match: {prefix: /local/}, non_forwarding_action: {}}`,
			to("/split/", "weighted_clusters: {clusters: ["+split+"]}"),
			to("/slow/", "cluster: slow, max_stream_duration: {grpc_timeout_header_max: 0.002s}"),
		}
		for _, name := range strings.Fields("spread tiers failover weightless gap aggregate empty") {
			routes = append(routes, to("/"+name+"/", "cluster: "+name))
		}
		return []string{
			clientListener("svc:80", "{name: fault, typed_config: {"+faultType+"}}, ", "rds: {route_config_name: table, config_source: {ads: {}}}"),
			`{"@type": ` + envoy + `config.route.v3.RouteConfiguration, name: table, virtual_hosts: [{domains: ["*"], routes: [` + to("/", "cluster: c") + `]},
				{domains: ["svc*"], routes: [` + strings.Join(append(routes, to("/", "cluster: a")), ", ") + "]}]}",
			edsCluster("a", "", only("a")), edsCluster("b", "", only("b")), edsCluster("c", "", only("c")), edsCluster("slow", "", only("slow")),
			edsCluster("spread", "", only("a"), only("b")), edsCluster("empty", ""), edsCluster("member", "", only("b")),
			edsCluster("tiers", "", locality("a", weighted, host(at["a"], ""), host(at["c"], "health_status: UNHEALTHY, "), host(at["slow"], "health_status: DRAINING, ")), second("b")),
			edsCluster("failover", "", only("dead"), second("c")),
			edsCluster("gap", "", locality("a", weighted, host(at["dead"], ""), host(at["b"], ""))),
			edsCluster("weightless", "", locality("a", "", host(at["a"], "")), only("c")),
			`{"@type": ` + envoy + `config.cluster.v3.Cluster, name: aggregate, cluster_type: {name: envoy.clusters.aggregate,
				typed_config: {"@type": ` + envoy + `extensions.clusters.aggregate.v3.ClusterConfig, clusters: [empty, member, a]}}}`,
		}
	}
	plane := newControlPlane(t)
	plane.set(t, resources("{name: a, weight: 1}, {name: b, weight: 1}, {name: c, weight: 0}")...)
	bootstrap := grpcBootstrap(plane.addr, "")
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting([]byte(bootstrap))
	must(t, err)
	theirs := plainClient(t, "xds:///svc:80", grpc.WithResolvers(resolver))
	ours := dial(t, grpcMesh(t, bootstrap, proxyless.Options{Filters: []filter.Definition{fault.Definition()}}), "xds:///svc:80")

	// places takes a method, and then metadata.
	places := func(conn *grpc.ClientConn, call string) func() string {
		return func() string {
			words, seen := strings.Fields(call), map[string]bool{}
			for range 32 {
				seen[ask(metadata.AppendToOutgoingContext(t.Context(), words[1:]...), conn, words[0])] = true
			}
			return strings.Join(slices.Sorted(maps.Keys(seen)), " ")
		}
	}
	for call, want := range map[string]string{
		"/other/M": "a", "/exact/Method": "b", "/exact/Methods": "a", "/case/M": "b", "/re12/M": "c", "/rex/M": "a", "/never/M": "a",
		"/header/M user ann": "b", "/header/M user bob": "a", "/header/M shard 19": "c", "/header/M shard 20": "a",
		"/split/M": "a b", "/spread/M": "a b", "/tiers/M": "a", "/failover/M": "c", "/gap/M": "b", "/weightless/M": "c", "/aggregate/M": "b",
		"/fault/M": "FailedPrecondition", "/slow/M": "DeadlineExceeded", "/empty/M": "Unavailable", "/local/M": "Unavailable",
	} {
		t.Run(call, func(t *testing.T) {
			eventually(t, want, places(theirs, call)) // it uses each host only once it has connected
			equal(t, "Hearth", places(ours, call)(), want)
		})
	}
	plane.set(t, resources("{name: c, weight: 1}")...)
	eventually(t, "c", places(theirs, "/split/M"))
	eventually(t, "c", places(ours, "/split/M"))
}

func TestFirstRequestsAreMirroredWhenTheClusterComes(t *testing.T) {
	const requests = 3
	var mirrored atomic.Int32
	copies := locality("a", weighted, host(backend(t, func(http.ResponseWriter, *http.Request) { mirrored.Add(1) }), ""))
	all := []string{
		clientListener("web", "", `route_config: {virtual_hosts: [{domains: ["*"], routes: [`+to("/", "cluster: web")+`],
			request_mirror_policies: [{cluster: copy}, {cluster_header: x-copy}, {cluster: aggregate}]}]}`),
		edsCluster("web", "", locality("a", weighted, host(backend(t, func(http.ResponseWriter, *http.Request) {}), ""))),
		edsCluster("copy", "", copies), edsCluster("named", "", copies), edsCluster("member", "", copies),
		`{"@type": ` + envoy + `config.cluster.v3.Cluster, name: aggregate, cluster_type: {name: aggregate,
			typed_config: {"@type": ` + envoy + `extensions.clusters.aggregate.v3.ClusterConfig, clusters: [member]}}}`,
	}
	plane := newControlPlane(t)
	plane.set(t, all[:2]...)
	mesh := grpcMesh(t, grpcBootstrap(plane.addr, ""), proxyless.Options{})
	for range requests { // none waits for its mirrors
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://web", strings.NewReader("body"))
		req.Header.Set("X-Copy", "named")
		_, err := text(mesh.RoundTrip(req))
		must(t, err)
	}
	plane.set(t, all...)
	eventually(t, fmt.Sprint(3*requests), func() string { return fmt.Sprint(mirrored.Load()) })
}

func TestClustersOfFiltersAndHandlesAreAskedFor(t *testing.T) {
	serving := func(name string, status int) string {
		return edsCluster(name, "", locality("a", weighted, host(backend(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, name)
		}), "")))
	}
	plane := newControlPlane(t)
	plane.set(t, serving("judge", http.StatusTeapot), serving("web", http.StatusOK), clientListener("web",
		`{name: authz, typed_config: {"@type": `+envoy+`extensions.filters.http.ext_authz.v3.ExtAuthz,
			http_service: {server_uri: {uri: "http://judge", cluster: judge, timeout: 10s}}}},`,
		`route_config: {virtual_hosts: [{domains: ["*"], routes: [`+to("/", "cluster: web")+`]}]}`))
	mesh := grpcMesh(t, grpcBootstrap(plane.addr, ""), proxyless.Options{Filters: []filter.Definition{extauthz.Definition()}})
	equal(t, "the first request", get(mesh, "http://web"), "418 judge")
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://web", nil)
	got, err := text(mesh.Cluster("web").RoundTrip(req))
	must(t, err)
	equal(t, "the handle's first", got, "200 web")
}

// issue writes a provider's files, and returns the bootstrap's field.
func issue(t *testing.T, dir string, ca *testcert.Cert, name string) string {
	cert := ca.Issue(name)
	for file, text := range map[string]string{"cert": cert.PEM, "key": cert.KeyPEM, "ca": ca.PEM} {
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	return fmt.Sprintf(`"certificate_providers": {"default": {"plugin_name": "file_watcher", "config":
		{"certificate_file": "%[1]s/cert", "private_key_file": "%[1]s/key", "ca_certificate_file": "%[1]s/ca", "refresh_interval": "900s"}}},`, dir)
}

func TestServerUnderGRPCsBootstrap(t *testing.T) {
	ca, plane, l, clientFiles := testcert.NewCA(), newControlPlane(t), listen(t), t.TempDir()
	addr := l.Addr().String()
	socket := func(kind, common string) string {
		return `transport_socket: {name: envoy.transport_sockets.tls, typed_config: {"@type": ` + envoy + `extensions.transport_sockets.tls.v3.` + kind + `, common_tls_context: {` + common + `}}}, `
	}
	present := func(instance string) string {
		return socket("DownstreamTlsContext, require_client_certificate: true",
			"tls_certificate_provider_instance: {instance_name: default}, validation_context: {ca_certificate_provider_instance: {instance_name: "+instance+"}}")
	}
	deprecated := socket("UpstreamTlsContext", `tls_certificate_certificate_provider_instance: {instance_name: default}, combined_validation_context: {
		default_validation_context: {match_subject_alt_names: [{exact: "spiffe://mesh/app"}]}, validation_context_certificate_provider_instance: {instance_name: default}}`)
	table := func(routes string) string {
		return `route_config: {virtual_hosts: [{domains: ["*"], routes: [` + routes + `]}]}`
	}
	inbound := func(tls, filters string) string {
		return fmt.Sprintf(`{"@type": %sconfig.listener.v3.Listener, name: "inbound/%s", address: %s, filter_chains: [{%s filters: [{name: http, typed_config: %s}]}]}`,
			envoy, addr, socketAddress(addr), tls, grpcManager(filters, table(to("/forward/", "cluster: app")+", {match: {prefix: /}, non_forwarding_action: {}}")))
	}
	allow := func(principal string) string {
		return `{name: rbac, typed_config: {"@type": ` + envoy + `extensions.filters.http.rbac.v3.RBAC, rules: {policies: {only: {permissions: [{any: true}], principals: [` + principal + `]}}}}}, `
	}
	set := func(clientTLS string, listeners ...string) {
		plane.set(t, append(listeners, clientListener("app", "", table(to("/", "cluster: app"))), edsCluster("app", clientTLS, locality("a", weighted, host(addr, ""))))...)
	}
	set(deprecated, inbound(present("default"), ""))

	app := grpcMesh(t, grpcBootstrap(plane.addr, issue(t, t.TempDir(), ca, "spiffe://mesh/app")), proxyless.Options{
		Filters: []filter.Definition{rbac.Definition()}, Server: server.Options{DrainTime: -1},
	})
	service := answering(func(ctx context.Context) string {
		caller, _ := peer.FromContext(ctx)
		return identity.Principal(caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0])
	})
	served := make(chan error, 1)
	go func() {
		served <- app.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				service.ServeHTTP(w, r)
			} else {
				fmt.Fprint(w, r.Proto)
			}
		}))
	}()
	client := grpcMesh(t, grpcBootstrap(plane.addr, issue(t, clientFiles, ca, "spiffe://mesh/client")), proxyless.Options{})
	conn := dial(t, client, "app")
	call := func() string {
		return ask(metadata.AppendToOutgoingContext(t.Context(), "x-forwarded-for", "192.0.2.1"), conn, "/test/M")
	}
	equal(t, "the first call", call(), "spiffe://mesh/client")
	equal(t, "an HTTP request", get(client, "https://app"), "200 HTTP/1.1")
	equal(t, "a route that forwards", ask(t.Context(), conn, "/forward/M"), "Unavailable")

	issue(t, clientFiles, ca, "spiffe://mesh/rotated")
	time.Sleep(time.Second) // files are looked at once in that time, and each step has the client connect anew
	for _, step := range []struct {
		what, clientTLS string
		listeners       []string
		want            string
	}{
		{"a claimed address", deprecated, []string{inbound(present("default"), allow("{remote_ip: {address_prefix: 192.0.2.1, prefix_len: 32}}"))}, "PermissionDenied"},
		{"an unknown provider", deprecated, []string{inbound(present("other"), "")}, "Unavailable"},
		{"the real address", deprecated, []string{inbound(present("default"), allow("{remote_ip: {address_prefix: 127.0.0.1, prefix_len: 32}}"))}, "spiffe://mesh/rotated"},
		{"a filter that is not linked", deprecated, []string{inbound(present("default"), "{name: jwt, typed_config: {'@type': "+envoy+"extensions.filters.http.jwt_authn.v3.JwtAuthentication, rules: [{match: {prefix: /}, requires: {allow_missing: {}}}]}}, ")}, "Unavailable"},
		{"mended", deprecated, []string{inbound(present("default"), "")}, "spiffe://mesh/rotated"},
		{"removed", deprecated, nil, "Unavailable"},
		{"back", deprecated, []string{inbound(present("default"), "")}, "spiffe://mesh/rotated"},
		{"a server that would trust anybody", deprecated, []string{inbound(socket("DownstreamTlsContext, require_client_certificate: true", "tls_certificate_provider_instance: {instance_name: default}"), "")}, "Unavailable"},
		{"mended again", deprecated, []string{inbound(present("default"), "")}, "spiffe://mesh/rotated"},
		{"a client's checks without a CA", socket("UpstreamTlsContext", "tls_certificate_provider_instance: {instance_name: default}, validation_context: {allow_expired_certificate: true}"), []string{inbound(present("default"), "")}, "Unavailable"},
		{"the client mended", deprecated, []string{inbound(present("default"), "")}, "spiffe://mesh/rotated"},
		{"a client that would trust anybody", socket("UpstreamTlsContext", "tls_certificate_provider_instance: {instance_name: default}"), []string{inbound(present("default"), "")}, "Unavailable"},
	} {
		t.Log(step.what)
		set(step.clientTLS, step.listeners...)
		eventually(t, strings.Repeat(step.want, 3), func() string { return call() + call() + call() }) // one may be cut by the change itself
	}
	must(t, app.Shutdown(t.Context()))
	is(t, <-served, server.ErrClosed)
}

func TestJoinFindsGRPCsBootstrap(t *testing.T) {
	plane := newControlPlane(t)
	plane.set(t, clientListener("xdstp://mesh/envoy.config.listener.v3.Listener/web", "", `route_config: {virtual_hosts: [{domains: ["*"], routes: [`+says("hello")+`]}]}`))
	text := grpcBootstrap(plane.addr, `"authorities": {"mesh": {}}, "client_default_listener_resource_name_template": "xdstp://mesh/envoy.config.listener.v3.Listener/%s",`)
	path := write(t, "bootstrap.json", "\ufeff"+text)
	for _, from := range []struct{ argument, file, config string }{{path, "", "{"}, {"", path, "{"}, {"", "", text}} {
		t.Setenv("GRPC_XDS_BOOTSTRAP", from.file)
		t.Setenv("GRPC_XDS_BOOTSTRAP_CONFIG", from.config)
		mesh, err := proxyless.Join(t.Context(), from.argument, quiet)
		must(t, err)
		equal(t, "answer", get(mesh, "http://web"), "200 hello")
		mesh.Close()
	}
}
