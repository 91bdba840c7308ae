package proxyless_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxyless"
)

func behind(t *testing.T, filter string) (client, app *proxyless.Mesh, l *proxyless.Listener) {
	l = proxyless.NewListener()
	client, app = pairWith(t, filter, proxyless.Options{Listeners: map[string]*proxyless.Listener{"local": l}})
	return client, app, l
}

func TestListenerBehindTCPProxy(t *testing.T) {
	client, app, l := behind(t, `{"@type": `+envoy+`extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: in, cluster: local}`)
	connect := func() (near, far net.Conn) {
		near, err := client.Cluster("app").Dial(t.Context())
		must(t, err)
		t.Cleanup(func() { near.Close() })
		far, err = l.Accept()
		must(t, err)
		t.Cleanup(func() { far.Close() })
		return near, far
	}

	near, far := connect()
	equal(t, "identity", identity.Principal(far.(*proxyless.Conn).TLS.PeerCertificates[0]), "spiffe://mesh/client")
	equal(t, "address", far.RemoteAddr().String(), near.LocalAddr().String())
	fmt.Fprint(near, "question")
	must(t, near.(interface{ CloseWrite() error }).CloseWrite())
	question, err := io.ReadAll(far)
	must(t, err)
	fmt.Fprint(far, string(question), " and answer")
	must(t, far.Close())
	answer, err := io.ReadAll(near)
	must(t, err)
	equal(t, "after a half close", string(answer), "question and answer")
	eventually(t, "8", stat(app, "tcp.in.downstream_cx_rx_bytes_total"))

	near, far = connect()
	lds.Abort(near)
	if _, err := io.ReadAll(far); err == nil {
		t.Error("an aborted connection looks whole")
	}

	must(t, app.Shutdown(t.Context()))
	_, err = l.Accept()
	is(t, err, net.ErrClosed)
}

func TestListenerBehindRoutes(t *testing.T) {
	routes := manager("forward_client_cert_details: SANITIZE_SET, set_current_client_cert_details: {uri: true},", to("/", "cluster: local"))
	t.Run("HTTP", func(t *testing.T) {
		client, app, l := behind(t, routes)
		served := make(chan error)
		go func() {
			served <- http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				caller := r.Header.Get("X-Forwarded-Client-Cert")
				fmt.Fprint(w, r.Host, r.RequestURI, " ", r.Header.Get("X-Forwarded-Proto"), " ", caller[max(len(caller)-20, 0):])
			}))
		}()
		equal(t, "answer", get(client, "https://app/a%2Fb?c;d"), "200 app/a%2Fb?c;d https spiffe://mesh/client")
		client.Close()
		must(t, app.Shutdown(context.Background()))
		is(t, <-served, net.ErrClosed)
	})
	t.Run("gRPC", func(t *testing.T) {
		client, _, l := behind(t, routes)
		service := grpc.NewServer()
		healthpb.RegisterHealthServer(service, health.NewServer())
		go func() { _ = service.Serve(l) }()
		defer service.Stop()
		checks := healthpb.NewHealthClient(dial(t, client, "app"))
		reply, err := checks.Check(t.Context(), new(healthpb.HealthCheckRequest))
		must(t, err)
		equal(t, "answer", reply.GetStatus(), healthpb.HealthCheckResponse_SERVING)
		_, err = checks.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "other"})
		contains(t, err, "code = NotFound")
	})
}
