package proxyless_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/fault"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/proxyless"
)

// The bootstrap has the shape of what Istio's agent writes, and the resources that of its generator for gRPC. Each side is
// Hearth in turn, and grpc-go's own xDS.
func TestIstioAgentsBootstrap(t *testing.T) {
	const (
		target  = "echo.default.svc.cluster.local:7070"
		account = "spiffe://cluster.local/ns/default/sa/echo"
	)
	dir, err := os.MkdirTemp("", "xds") //nolint:usetesting // a socket's path must be short
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	agent, err := net.Listen("unix", filepath.Join(dir, "XDS"))
	must(t, err)
	plane := serveControlPlane(t, agent)
	bootstrap := `{"xds_servers": [{"server_uri": "unix://` + plane.addr + `", "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}],
		"node": {"id": "sidecar~127.0.0.1~echo.default~default.svc.cluster.local", "locality": {}, "UserAgentVersionType": null,
			"metadata": {"GENERATOR": "grpc", "NAMESPACE": "default", "LABELS": {"app": "echo"}}}, ` + issue(t, dir, testcert.NewCA(), account) + `
		"server_listener_resource_name_template": "xds.istio.io/grpc/lds/inbound/%s"}`

	socket := func(kind, validation string) string {
		return `transport_socket: {name: envoy.transport_sockets.tls, typed_config: {"@type": ` + envoy + `extensions.transport_sockets.tls.v3.` + kind + `, common_tls_context: {
			tls_certificate_certificate_provider_instance: {instance_name: default, certificate_name: default}, combined_validation_context: {
			default_validation_context: {` + validation + `}, validation_context_certificate_provider_instance: {instance_name: default, certificate_name: ROOTCA}}}}}, `
	}
	inbound := func(l net.Listener) string {
		return fmt.Sprintf(`{"@type": %sconfig.listener.v3.Listener, name: "xds.istio.io/grpc/lds/inbound/%s", address: %s, traffic_direction: INBOUND,
			filter_chains: [{name: inbound-mtls, %s filters: [{name: inbound-hcmmtls, typed_config: %s}]}]}`,
			envoy, l.Addr(), socketAddress(l.Addr().String()), socket("DownstreamTlsContext, require_client_certificate: true", ""),
			grpcManager(`{name: envoy.filters.http.rbac, typed_config: {"@type": `+envoy+`extensions.filters.http.rbac.v3.RBAC, rules: {policies: {echo: {
				permissions: [{any: true}], principals: [{authenticated: {principal_name: {exact: "`+account+`"}}}]}}}}}, `,
				`route_config: {name: inbound, virtual_hosts: [{domains: ["*"], routes: [{match: {prefix: /}, non_forwarding_action: {}}]}]}`))
	}
	ourSocket, theirSocket := listen(t), listen(t)
	cluster := func(subset string, l net.Listener) string {
		return edsCluster(`"outbound|7070|`+subset+`|echo"`, socket("UpstreamTlsContext", `match_subject_alt_names: [{exact: "`+account+`"}]`),
			locality("a", weighted, host(l.Addr().String(), weighted)))
	}
	plane.set(t, inbound(ourSocket), inbound(theirSocket), cluster("ours", ourSocket), cluster("theirs", theirSocket),
		fmt.Sprintf(`{"@type": %sconfig.listener.v3.Listener, name: %q, address: %s, api_listener: {api_listener: %s}}`, envoy, target, socketAddress("127.0.0.1:7070"),
			grpcManager(`{name: envoy.filters.http.fault, typed_config: {"@type": `+envoy+`extensions.filters.http.fault.v3.HTTPFault}}, `,
				`rds: {route_config_name: "outbound|7070||echo", config_source: {ads: {}}}`)),
		`{"@type": `+envoy+`config.route.v3.RouteConfiguration, name: "outbound|7070||echo", virtual_hosts: [{name: echo, domains: ["`+target+`"], routes: [`+
			to("/ours/", `cluster: "outbound|7070|ours|echo"`)+", "+to("/", `cluster: "outbound|7070|theirs|echo", timeout: 0s, max_grpc_timeout: 0s`)+`]}]}`)

	t.Setenv("GRPC_XDS_BOOTSTRAP", write(t, "grpc-bootstrap.json", bootstrap))
	opts := quiet
	opts.Filters = []filter.Definition{fault.Definition(), rbac.Definition()}
	mesh, err := proxyless.Join(t.Context(), "", opts)
	must(t, err)
	t.Cleanup(mesh.Close)
	go func() { _ = mesh.Serve(ourSocket, answering(func(context.Context) string { return "ours" })) }()

	serverCreds, err := xdscredentials.NewServerCredentials(xdscredentials.ServerOptions{FallbackCreds: insecure.NewCredentials()})
	must(t, err)
	theirServer, err := grpcxds.NewGRPCServer(grpc.Creds(serverCreds), grpcxds.BootstrapContentsForTesting([]byte(bootstrap)))
	must(t, err)
	healthpb.RegisterHealthServer(theirServer, health.NewServer())
	go func() { _ = theirServer.Serve(theirSocket) }()
	t.Cleanup(theirServer.Stop)

	clientCreds, err := xdscredentials.NewClientCredentials(xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()})
	must(t, err)
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting([]byte(bootstrap))
	must(t, err)
	for name, conn := range map[string]*grpc.ClientConn{
		"Hearth":  dial(t, mesh, "xds:///"+target),
		"grpc-go": plainClient(t, "xds:///"+target, grpc.WithResolvers(resolver), grpc.WithTransportCredentials(clientCreds)),
	} {
		t.Run(name, func(t *testing.T) {
			eventually(t, "ours", func() string { return ask(t.Context(), conn, "/ours/M") })
			eventually(t, "SERVING <nil>", func() string {
				reply, err := healthpb.NewHealthClient(conn).Check(t.Context(), new(healthpb.HealthCheckRequest))
				return fmt.Sprint(reply.GetStatus(), " ", err)
			})
		})
	}
}
