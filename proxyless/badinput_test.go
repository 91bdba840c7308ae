package proxyless_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
)

var quiet = proxyless.Options{Server: server.Options{Logger: slog.New(slog.DiscardHandler)}}

func envoyBootstrap(plane, timeout string) string {
	return `node: {id: a, cluster: a}, static_resources: {clusters: [` + cluster("plane", useHTTP2, plane) + `]},
		dynamic_resources: {ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: plane}}]}, lds_config: {ads: {}, initial_fetch_timeout: ` + timeout + "}}"
}

func TestEarlyCallsSayWhatTheyWaitedFor(t *testing.T) {
	plane := refusing(t)
	for awaited, mesh := range map[string]*proxyless.Mesh{
		"LDS":           newMesh(t, envoyBootstrap(plane, "60s"), proxyless.Options{}),
		`LDS for "web"`: grpcMesh(t, grpcBootstrap(plane, ""), proxyless.Options{}),
	} {
		_ = mesh.Await(soon(t), "web")
		eventually(t, "true", func() string { return fmt.Sprint(mesh.XDS().Status().LastError != nil) })

		req, _ := http.NewRequestWithContext(soon(t), http.MethodGet, "http://web", nil)
		_, err := text(mesh.RoundTrip(req))
		if early, ok := errors.AsType[*server.NotReadyError](err); !ok || len(early.Pending) == 0 {
			t.Errorf("got %v, want what was pending", err)
		}
		is(t, err, context.DeadlineExceeded)
		contains(t, err, awaited, "connection refused")

		conn := dial(t, mesh, "web")
		contains(t, conn.Invoke(soon(t), "/test/M", wrapperspb.String(""), wrapperspb.String("")), "DeadlineExceeded", awaited, "connection refused")
		_, err = conn.NewStream(soon(t), new(grpc.StreamDesc), "/test/M")
		contains(t, err, "DeadlineExceeded", awaited, "connection refused")
	}
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestEarlyCallGoesOnWhenTheConfigurationComes(t *testing.T) {
	plane := newControlPlane(t)
	for _, mesh := range []*proxyless.Mesh{newMesh(t, envoyBootstrap(plane.addr, "60s"), proxyless.Options{}), grpcMesh(t, grpcBootstrap(plane.addr, ""), proxyless.Options{})} {
		plane.cache.ClearSnapshot("")
		answer := make(chan string)
		go func() { answer <- get(mesh, "http://web") }()
		eventually(t, "1", func() string { return fmt.Sprint(plane.watches()) })
		plane.set(t, `{"@type": `+envoy+"config.listener.v3.Listener, "+api("web", says("hello"))+"}")
		equal(t, "answer", <-answer, "200 hello")
		mesh.Close()
	}
}

func (p *controlPlane) watches() int {
	if info := p.cache.GetStatusInfo(""); info != nil {
		return info.GetNumWatches()
	}
	return 0
}

func TestUnreachableControlPlaneIsNoSuccess(t *testing.T) {
	plane, opts := refusing(t), quiet
	opts.Server.StartTimeout = 500 * time.Millisecond
	for without, bootstrap := range map[string]string{"LDS": "{" + envoyBootstrap(plane, "60s") + "}", "control plane": grpcBootstrap(plane, "")} {
		_, err := proxyless.Join(t.Context(), write(t, "bootstrap.yaml", bootstrap), opts)
		is(t, err, proxyless.ErrIncomplete)
		contains(t, err, without, "connection refused")
	}
	mesh := newMesh(t, envoyBootstrap(plane, "0.01s"), proxyless.Options{})
	is(t, mesh.Start(t.Context()), proxyless.ErrIncomplete)
	_, err := text(mesh.Client().Get("http://127.0.0.1"))
	is(t, err, proxyless.ErrNoListener)
	is(t, err, proxyless.ErrIncomplete)
}

func TestStatusSaysWhyStartUpTimedOut(t *testing.T) {
	boot, opts := new(server.Bootstrap), quiet
	must(t, boot.Merge("test.yaml", []byte("{"+envoyBootstrap(refusing(t), "60s")+"}")))
	opts.Server.StartTimeout = 500 * time.Millisecond
	mesh, err := proxyless.New(boot, opts)
	must(t, err)
	defer mesh.Close()
	must(t, mesh.Server.Start(t.Context()))
	why := mesh.Status().TimedOut[0].Waits[0].Err
	is(t, why, initmgr.ErrTimeout)
	contains(t, why, "connection refused")
}

func TestWhatGRPCsBootstrapAsksInVainIsLogged(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	plane := newControlPlane(t)
	plane.set(t, clientListener("web", "", `route_config: {virtual_hosts: [{domains: ["*"], routes: [`+to("/", "cluster: web")+`]}]}`),
		edsCluster("web", "lrs_server: {self: {}}, ", locality("a", weighted, host(backend(t, func(http.ResponseWriter, *http.Request) {}), ""))))
	at := `"server_uri": "` + plane.addr + `", "channel_creds": [{"type": "insecure"}]`
	mesh, err := proxyless.NewGRPC([]byte(`{"node": {"id": "a"}, "novelty": 1, "certificate_providers": {"a": {"plugin_name": "meshca"}},
		"authorities": {"a": {"client_listener_resource_name_template": "xdstp://a/%s"}}, "xds_servers": [
		{`+at+`, "server_features": ["xds_v3", "fail_on_data_errors"], "call_creds": [{"type": "sts"}]},
		{`+at+`, "server_features": ["ignore_resource_deletion"]}]}`), proxyless.Options{Server: server.Options{Logger: slog.New(slog.NewTextHandler(log, nil))}})
	must(t, err)
	equal(t, "answer", get(mesh, "http://web"), "200 ")
	mesh.Close()
	logged, err := os.ReadFile(log.Name())
	must(t, err)
	contains(t, errors.New(string(logged)), "novelty", "meshca", "client_listener_resource_name_template", "fail_on_data_errors", "call_creds: sts",
		"xds_servers[1].server_features: ignore_resource_deletion", "lrs_server")
	equal(t, "a word of xds_v3", strings.Contains(string(logged), "xds_v3"), false)
}

func TestServerWhosePolicyCannotBeEnforcedServesNobody(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lds.yaml")
	inbound := func(filters string) string {
		return "name: in, address: {socket_address: {address: 127.0.0.1, port_value: 0}}, filter_chains: [{filters: [{name: f, typed_config: " +
			strings.Replace(manager("", to("/", "cluster: local")), "http_filters: [", "http_filters: ["+filters, 1) + "}]}]"
	}
	publish(t, path, inbound(""))
	mesh := newMesh(t, fmt.Sprintf("dynamic_resources: {lds_config: {path_config_source: {path: %q}}}", path), proxyless.Options{
		Handlers: map[string]http.Handler{"local": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") })},
	})
	must(t, mesh.Start(t.Context()))
	client := &http.Client{Transport: new(http.Transport)} // it keeps its connection
	defer client.CloseIdleConnections()
	served := func() string {
		got, _ := text(client.Get("http://" + mesh.ListenerAddrs("in")[0].String()))
		return fmt.Sprint(got == "200 served")
	}
	equal(t, "without a policy", served(), "true")
	publish(t, path, inbound(`{name: rbac, typed_config: {"@type": `+envoy+`extensions.filters.http.rbac.v3.RBAC, rules: {}}}, `))
	eventually(t, "false", served)
	equal(t, "on a new connection", served(), "false")
	publish(t, path, inbound(""))
	eventually(t, "true", served)
}

func TestBadGRPCBootstrapNamesItsField(t *testing.T) {
	plane := refusing(t)
	server := func(fields string) string {
		return `{"xds_servers": [{"server_uri": "` + plane + `", ` + fields + `}]}`
	}
	for text, want := range map[string]string{
		"":                      "neither GRPC_XDS_BOOTSTRAP nor",
		"{":                     "GRPC_XDS_BOOTSTRAP_CONFIG: unexpected end",
		"{}":                    "xds_servers: a control plane is required",
		`{"xds_servers": 1}`:    "xds_servers",
		`{"xds_servers": [{}]}`: "xds_servers[0].server_uri",
		server(`"channel_creds": [{"type": "google_default"}, {"type": "insecure"}]`):                                                                      "xds_servers[0].channel_creds",
		server(`"channel_creds": [{"type": "tls", "config": {"certificate_file": "a"}}]`):                                                                  "channel_creds[0].config: certificate_file and",
		server(`"channel_creds": [{"type": "tls"}], "call_creds": [{"type": "jwt_token_file"}]`):                                                           "call_creds[0].config.jwt_token_file",
		server(`"channel_creds": [{"type": "insecure"}], "call_creds": [{"type": "jwt_token_file", "config": {"jwt_token_file": "t"}}]`):                   "call_creds[0]: a token needs",
		grpcBootstrap(plane, `"authorities": {"tls": {"xds_servers": [{"server_uri": "passthrough:///`+plane+`", "channel_creds": [{"type": "tls"}]}]}},`): `authorities["tls"]`,
		grpcBootstrap(plane, `"authorities": {"a": {"xds_servers": [{"server_uri": "b"}]}},`):                                                              `authorities["a"]`,
		grpcBootstrap(plane, `"certificate_providers": {"a": {"plugin_name": "file_watcher", "config": {"private_key_file": "k"}}},`):                      `certificate_providers["a"]`,
	} {
		t.Setenv("GRPC_XDS_BOOTSTRAP", "")
		t.Setenv("GRPC_XDS_BOOTSTRAP_CONFIG", text)
		_, err := proxyless.Join(t.Context(), "", quiet)
		contains(t, err, want)
	}
	untemplated := grpcMesh(t, server(`"channel_creds": [{"type": "insecure"}]`), proxyless.Options{})
	contains(t, untemplated.Serve(listen(t), http.NotFoundHandler()), "server_listener_resource_name_template")
	contains(t, newMesh(t, "", proxyless.Options{}).Serve(listen(t), http.NotFoundHandler()), "Options.Handlers")
}

func TestFaultOfAnAPIListenerNamesItsField(t *testing.T) {
	boot := new(server.Bootstrap)
	must(t, boot.Merge("test.yaml", []byte("{"+static("", api("web", `{match: {safe_regex: {regex: "("}}, route: {cluster: web}}`))+"}")))
	_, err := proxyless.New(boot, proxyless.Options{})
	contains(t, err, "api_listener.api_listener.route_config.virtual_hosts[0].routes[0].match.safe_regex")
}
