package proxyless_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/proxyless/meshgrpc"
	"github.com/hearth/hearth/server"
)

// pair puts a handler behind an inbound listener with mutual TLS. The client, spiffe://mesh/client, reaches it as "app". The
// server can call "other".
func pair(t *testing.T, handler http.Handler) (client, app *proxyless.Mesh) {
	routes := `{match: {prefix: /admin}, direct_response: {status: 403}}, ` + to("/slow", "cluster: local, timeout: 0.02s") + ", " + to("/", "cluster: local, timeout: 0s")
	return pairWith(t, manager("", routes), proxyless.Options{Handlers: map[string]http.Handler{"local": handler}})
}

// pairWith is pair for any network filter.
func pairWith(t *testing.T, filter string, opts proxyless.Options) (client, app *proxyless.Mesh) {
	ca := testcert.NewCA()
	tls := func(kind, name string) string {
		cert := ca.Issue(name)
		return fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": %sextensions.transport_sockets.tls.v3.%s, common_tls_context: {alpn_protocols: [h2],
			tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}], validation_context: {trusted_ca: {inline_string: %q}}}}}, `,
			envoy, kind, cert.PEM, cert.KeyPEM, ca.PEM)
	}
	inbound := "name: in, traffic_direction: INBOUND, address: {socket_address: {address: 127.0.0.1, port_value: 0}}, filter_chains: [{" +
		tls("DownstreamTlsContext, require_client_certificate: true", "spiffe://mesh/app") + "filters: [{name: f, typed_config: " + filter + "}]}]"
	app = newMesh(t, static(cluster("local", ""), inbound, api("other", says("other"))), opts)
	equal(t, "addresses before the start", len(app.ListenerAddrs("in")), 0)
	must(t, app.Start(t.Context()))
	equal(t, "addresses of an api_listener", len(app.ListenerAddrs("other")), 0)
	secured := cluster("app", useHTTP2+tls("UpstreamTlsContext", "spiffe://mesh/client"), app.ListenerAddrs("in")[0].String())
	client = newMesh(t, static(secured, api("app", to("/", "cluster: app, timeout: 0s"))), proxyless.Options{})
	must(t, client.Start(t.Context()))
	return client, app
}

func TestHandlerBehindAnInboundListener(t *testing.T) {
	client, _ := pair(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/slow":
			<-r.Context().Done()
		case "/panic":
			panic("boom")
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, identity.URIs(r.TLS.PeerCertificates[0]), " ", r.Proto, " ", r.URL.Query().Get("q"), " ", string(body))
	}))
	got, _ := text(client.Client().Post("https://app/?q=1", "text/plain", strings.NewReader("body")))
	equal(t, "answer", got, "200 [spiffe://mesh/client] HTTP/2.0 1 body")
	equal(t, "a route before the handler's", get(client, "https://app/admin"), "403 ")
	equal(t, "timeout", get(client, "https://app/slow"), "504 upstream request timeout")
	equal(t, "panic", get(client, "https://app/panic"), "500 ")
}

func TestHandlerCanCallOutDuringShutdown(t *testing.T) {
	var app *proxyless.Mesh
	stopped := make(chan error, 1)
	client, app := pair(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		before := get(app, "http://other")
		go func() { stopped <- app.Shutdown(context.Background()) }()
		for stat(app, "listener_manager.listener_stopped")() == "0" {
			time.Sleep(time.Millisecond)
		}
		fmt.Fprint(w, before, ", ", get(app, "http://other"), ", ", get(app, "http://other"))
	}))
	equal(t, "answer", get(client, "https://app"), "200 200 other, 200 other, 200 other")
	client.Close()
	must(t, <-stopped)
}

func TestGRPCThroughRoutesToAServerInTheMesh(t *testing.T) {
	service := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		for m := new(wrapperspb.StringValue); s.RecvMsg(m) == nil && s.SendMsg(m) == nil; {
		}
		caller, _ := peer.FromContext(s.Context())
		s.SetTrailer(metadata.Pairs("caller", identity.Principal(caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0])))
		return status.Error(codes.Aborted, "100% done")
	}))
	healthpb.RegisterHealthServer(service, health.NewServer())
	client, _ := pair(t, service)
	conn := dial(t, client, "app")
	reply, err := healthpb.NewHealthClient(conn).Check(t.Context(), new(healthpb.HealthCheckRequest))
	must(t, err)
	equal(t, "unary", reply.GetStatus(), healthpb.HealthCheckResponse_SERVING)

	chat, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test/Chat")
	must(t, err)
	var got wrapperspb.StringValue
	for _, size := range []int{1, 3 << 20, 1} {
		must(t, chat.SendMsg(wrapperspb.String(strings.Repeat("x", size))))
		must(t, chat.RecvMsg(&got))
		equal(t, "echo", len(got.GetValue()), size)
	}
	must(t, chat.CloseSend())
	equal(t, "end", chat.RecvMsg(&got).Error(), "rpc error: code = Aborted desc = 100% done")
	equal(t, "trailer", fmt.Sprint(chat.Trailer().Get("caller")), "[spiffe://mesh/client]")
	equal(t, "denied", status.Code(conn.Invoke(t.Context(), "/admin/Do", &got, &got)), codes.PermissionDenied)
}

func dial(t testing.TB, through http.RoundTripper, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := meshgrpc.NewClient(through, target, opts...)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// healthServer answers checks with a fixed status.
func healthServer(t testing.TB, state healthpb.HealthCheckResponse_ServingStatus) string {
	l, service, states := listen(t), grpc.NewServer(), health.NewServer()
	states.SetServingStatus("", state)
	healthpb.RegisterHealthServer(service, states)
	go func() { _ = service.Serve(l) }()
	t.Cleanup(service.Stop)
	return l.Addr().String()
}

func TestEachGRPCCallToAClusterGetsAPick(t *testing.T) {
	good, bad := healthServer(t, healthpb.HealthCheckResponse_SERVING), healthServer(t, healthpb.HealthCheckResponse_NOT_SERVING)
	mesh := newMesh(t, "", proxyless.Options{})
	must(t, mesh.Start(t.Context()))
	boot := new(server.Bootstrap)
	must(t, boot.Merge("cluster.yaml", []byte("static_resources: {clusters: ["+cluster("api", useHTTP2, good, bad)+"]}")))
	must(t, mesh.SetCluster(boot.Config.GetStaticResources().GetClusters()[0]))
	client := healthpb.NewHealthClient(dial(t, mesh.Cluster("api"), "api"))
	ten := func() string {
		counts := map[string]int{}
		for range 10 {
			reply, err := client.Check(t.Context(), new(healthpb.HealthCheckRequest))
			counts[fmt.Sprint(status.Code(err), " ", reply.GetStatus())]++
		}
		return fmt.Sprint(counts)
	}
	equal(t, "two hosts", ten(), "map[OK NOT_SERVING:5 OK SERVING:5]")
	must(t, mesh.SetHosts("api", netip.MustParseAddrPort(good)))
	equal(t, "one removed", ten(), "map[OK SERVING:10]")
	must(t, mesh.RemoveCluster("api"))
	equal(t, "no cluster", ten(), "map[Unavailable UNKNOWN:10]")
}

func TestHandlersContentTypeIsGuessedAsByNetHTTP(t *testing.T) {
	const page = "<html>a page"
	handler := func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/sized":
			w.Header().Set("Content-Length", fmt.Sprint(len(page)))
		case "/typed":
			w.Header().Set("Content-Type", "text/own")
		case "/suppressed":
			w.Header()["Content-Type"] = nil
		case "/encoded":
			w.Header().Set("Content-Encoding", "own")
		case "/long":
			fmt.Fprint(w, page+strings.Repeat(" ", 8<<10))
		case "/empty":
			return
		}
		fmt.Fprint(w, page)
	}
	mesh := newMesh(t, static("", api("app", to("/", "cluster: local"))), proxyless.Options{Handlers: map[string]http.Handler{"local": http.HandlerFunc(handler)}})
	plain := httptest.NewServer(http.HandlerFunc(handler))
	defer plain.Close()
	answer := func(client *http.Client, url string) string {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		resp, err := client.Do(req)
		body, err := text(resp, err)
		must(t, err)
		return fmt.Sprint(resp.Header["Content-Type"], len(body))
	}
	for _, path := range []string{"/", "/sized", "/typed", "/suppressed", "/encoded", "/long", "/empty"} {
		equal(t, path, answer(mesh.Client(), "http://app"+path), answer(plain.Client(), plain.URL+path))
	}
}
