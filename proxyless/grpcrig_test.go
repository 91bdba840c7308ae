package proxyless_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	xdsserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/proxyless"
)

// controlPlane is go-control-plane's server. All nodes get the same.
type controlPlane struct {
	addr    string
	cache   cache.SnapshotCache
	version int
}

type anyNode struct{}

func (anyNode) ID(*corev3.Node) string { return "" }

func newControlPlane(t testing.TB) *controlPlane { return serveControlPlane(t, listen(t)) }

func serveControlPlane(t testing.TB, l net.Listener) *controlPlane {
	service := grpc.NewServer()
	p := &controlPlane{addr: l.Addr().String(), cache: cache.NewSnapshotCache(false, anyNode{}, nil)}
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(service, xdsserver.NewServer(context.Background(), p.cache, nil))
	go func() { _ = service.Serve(l) }()
	t.Cleanup(service.Stop)
	return p
}

func (p *controlPlane) set(t testing.TB, resources ...string) {
	t.Helper()
	var file discoveryv3.DiscoveryResponse
	must(t, protoyaml.Unmarshal("resources.yaml", []byte("{resources: ["+strings.Join(resources, ", ")+"]}"), &file))
	var messages []proto.Message
	for _, typed := range file.GetResources() {
		m, err := typed.UnmarshalNew()
		must(t, err)
		messages = append(messages, m)
	}
	p.setMessages(t, messages)
}

func (p *controlPlane) setMessages(t testing.TB, messages []proto.Message) {
	all := map[string][]types.Resource{resource.ListenerType: nil, resource.RouteType: nil, resource.ClusterType: nil, resource.EndpointType: nil}
	for _, m := range messages {
		typeURL := resource.APITypePrefix + string(proto.MessageName(m))
		all[typeURL] = append(all[typeURL], m)
	}
	p.version++
	snapshot, err := cache.NewSnapshot(strconv.Itoa(p.version), all)
	must(t, err)
	must(t, p.cache.SetSnapshot(t.Context(), "", snapshot))
}

// grpcBootstrap takes further fields that end with a comma.
func grpcBootstrap(addr, fields string) string {
	return `{` + fields + ` "node": {"id": "test"}, "server_listener_resource_name_template": "inbound/%s",
		"xds_servers": [{"server_uri": "passthrough:///` + addr + `", "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}]}`
}

func grpcMesh(t testing.TB, bootstrap string, opts proxyless.Options) *proxyless.Mesh {
	t.Helper()
	opts.Server.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	mesh, err := proxyless.NewGRPC([]byte(bootstrap), opts)
	must(t, err)
	t.Cleanup(mesh.Close)
	return mesh
}

// grpcManager has only what gRPC needs. Its filters, if any, end with a comma.
func grpcManager(filters, routes string) string {
	return `{"@type": ` + envoy + `extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, ` + routes + `,
		http_filters: [` + filters + `{name: router, typed_config: {"@type": ` + envoy + `extensions.filters.http.router.v3.Router}}]}`
}

func clientListener(name, filters, routes string) string {
	return fmt.Sprintf(`{"@type": %sconfig.listener.v3.Listener, name: %q, api_listener: {api_listener: %s}}`, envoy, name, grpcManager(filters, routes))
}

func socketAddress(addr string) string {
	ip, port, _ := net.SplitHostPort(addr)
	return "{socket_address: {address: " + ip + ", port_value: " + port + "}}"
}

func host(addr, fields string) string {
	return "{" + fields + "endpoint: {address: " + socketAddress(addr) + "}}"
}

func locality(zone, fields string, hosts ...string) string {
	return "{locality: {zone: " + zone + "}, " + fields + "lb_endpoints: [" + strings.Join(hosts, ", ") + "]}"
}

const weighted = "load_balancing_weight: 1, "

// edsCluster returns a cluster and its assignment.
func edsCluster(name, fields string, localities ...string) string {
	return fmt.Sprintf(`{"@type": %[1]sconfig.cluster.v3.Cluster, name: %[2]s, %[3]s type: EDS, eds_cluster_config: {eds_config: {self: {}}}},
		{"@type": %[1]sconfig.endpoint.v3.ClusterLoadAssignment, cluster_name: %[2]s, endpoints: [%[4]s]}`, envoy, name, fields, strings.Join(localities, ", "))
}

// answering returns a service that answers each call with what name says.
func answering(name func(context.Context) string) *grpc.Server {
	return grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		if err := s.RecvMsg(new(wrapperspb.StringValue)); err != nil {
			return err
		}
		return s.SendMsg(wrapperspb.String(name(s.Context())))
	}))
}

// ask returns a call's answer, or else its code.
func ask(ctx context.Context, conn *grpc.ClientConn, method string) string {
	var reply wrapperspb.StringValue
	if err := conn.Invoke(ctx, method, wrapperspb.String(""), &reply); err != nil {
		return status.Code(err).String()
	}
	return reply.GetValue()
}
