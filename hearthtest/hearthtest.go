// Package hearthtest runs a server in memory, with a control plane of its own, for a program's tests. It opens no socket, and
// works under [testing/synctest].
package hearthtest

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/server"
)

// Options configures a [Server]. Every field is optional.
type Options struct {
	// Backends puts a handler behind each of these clusters, as its only host. The cluster loses its TLS and health checks, and
	// keeps the rest. Every other host refuses connections.
	Backends map[string]http.Handler
	// Mesh configures the server, apart from its Dial and Bind. By default the log goes to the test, and no name has an address.
	Mesh proxyless.Options
}

// Server is a running mesh. It is closed when its test ends.
type Server struct {
	*proxyless.Mesh
	network  testnet.Network
	backends map[string]netip.AddrPort
	control  control
}

// New starts a server from a bootstrap in YAML or JSON, which may be empty. Its admin address and its control plane are left out.
func New(t testing.TB, bootstrap string, opts Options) *Server {
	t.Helper()
	boot := new(server.Bootstrap)
	if bootstrap != "" {
		must(t, boot.Merge("bootstrap.yaml", []byte(bootstrap)))
	}
	return start(t, boot, nil, opts)
}

// Dial connects to a listener, by its address as it is configured.
func (s *Server) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return s.network.Dial(ctx, network, address)
}

const (
	planeAddress = "127.254.0.0:1"
	planeConfig  = `
node: {id: hearthtest, cluster: hearthtest}
dynamic_resources:
  ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: hearthtest}}]}
  cds_config: {ads: {}}
  lds_config: {ads: {}}
static_resources:
  clusters:
  - name: hearthtest
    http2_protocol_options: {}
    load_assignment:
      cluster_name: hearthtest
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.254.0.0, port_value: 1}}}}]}]
`
)

func start(t testing.TB, boot *server.Bootstrap, dynamic []*anypb.Any, opts Options) *Server {
	t.Helper()
	s := &Server{backends: map[string]netip.AddrPort{}}
	addr := netip.MustParseAddrPort(planeAddress)
	s.control.serve(t, s.listen(t, addr))
	for name, handler := range opts.Backends {
		addr = netip.AddrPortFrom(addr.Addr().Next(), addr.Port())
		s.backends[name] = addr
		serve(t, s.listen(t, addr), handler)
	}
	_, err := s.store(dynamic)
	must(t, err)
	must(t, s.adapt(boot))

	own := &opts.Mesh.Server
	own.Dial, own.Bind = s.network.Dial, s.network.Bind
	if own.Logger == nil {
		own.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	if own.Resolve == nil {
		own.Resolve = func(context.Context, string) ([]netip.Addr, time.Duration, error) { return nil, 0, nil }
	}
	s.Mesh, err = proxyless.New(boot, opts.Mesh)
	must(t, err)
	t.Cleanup(s.Close)
	must(t, s.Server.Start(t.Context())) // a test may mean to go without something
	return s
}

// adapt ties a bootstrap to the server's own control plane and backends.
func (s *Server) adapt(boot *server.Bootstrap) error {
	if boot.Config == nil {
		boot.Config = new(bootstrapv3.Bootstrap)
	}
	cfg := boot.Config
	node := cfg.GetNode()
	cfg.Node, cfg.Admin, cfg.DynamicResources = nil, nil, nil
	if static := cfg.GetStaticResources(); static != nil {
		// The dump of another test server has that one's control plane.
		static.Clusters = slices.DeleteFunc(static.GetClusters(), func(c *clusterv3.Cluster) bool { return c.GetName() == "hearthtest" })
	}
	for _, c := range cfg.GetStaticResources().GetClusters() {
		s.redirect(c)
	}
	if err := boot.Merge("hearthtest.yaml", []byte(planeConfig)); err != nil {
		return err
	}
	if node != nil {
		boot.Config.Node = node
	}
	return nil
}

// redirect makes a cluster's backend, if it has one, its only host.
func (s *Server) redirect(c *clusterv3.Cluster) {
	addr, ok := s.backends[c.GetName()]
	if !ok {
		return
	}
	host := &endpointv3.Endpoint{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: addr.Addr().String(), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(addr.Port())},
	}}}}
	c.LoadAssignment = &endpointv3.ClusterLoadAssignment{ClusterName: c.GetName(), Endpoints: []*endpointv3.LocalityLbEndpoints{{
		LbEndpoints: []*endpointv3.LbEndpoint{{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: host}}},
	}}}
	c.ClusterDiscoveryType, c.EdsClusterConfig, c.UpstreamBindConfig = nil, nil, nil
	c.TransportSocket, c.TransportSocketMatches, c.HealthChecks = nil, nil, nil
	if c.GetLbPolicy() == clusterv3.Cluster_CLUSTER_PROVIDED {
		c.LbPolicy, c.LbConfig = clusterv3.Cluster_ROUND_ROBIN, nil
	}
	if common := c.GetCommonLbConfig(); common != nil { // the host has no locality, and so no weight
		common.LocalityConfigSpecifier = nil
	}
}

func (s *Server) listen(t testing.TB, addr netip.AddrPort) net.Listener {
	t.Helper()
	l, err := s.network.Listen(addr.String())
	must(t, err)
	return l
}

// serve speaks HTTP/1.1 and unencrypted HTTP/2 until the test ends.
func serve(t testing.TB, l net.Listener, handler http.Handler) {
	backend := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	backend.Protocols.SetHTTP1(true)
	backend.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = backend.Serve(l) }() // it fails only when it is closed
	t.Cleanup(func() { backend.Close() })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
