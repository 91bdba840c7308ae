package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/internal/recording"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter/all"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// sized is a mesh with Istio's default policy.
func sized(clusters, hosts int) mesh.Mesh {
	return mesh.Mesh{Clusters: clusters, Hosts: hosts, Policy: clusterv3.Cluster_LEAST_REQUEST}
}

func describe(m mesh.Mesh) string {
	return fmt.Sprintf("%s clusters of %s", report.Grouped(m.Clusters), report.Grouped(m.Hosts))
}

// rig is a control plane in another process, and the folder that it serves.
type rig struct {
	*child
	mesh     mesh.Mesh // zero for a recording
	folder   string
	useDelta bool
	useLDS   bool
	prepared int
}

// serve generates a mesh and serves it. The bytes stay out of this process's heap, where they would slow the collector's
// pace and so flatter what is measured.
func (s *suite) serve(ctx context.Context, m mesh.Mesh, more ...*discoveryv3.DiscoveryResponse) (*rig, error) {
	return s.serveResponses(ctx, m, append(m.Responses(), more...))
}

func (s *suite) serveResponses(ctx context.Context, m mesh.Mesh, responses []*discoveryv3.DiscoveryResponse) (*rig, error) {
	folder, err := os.MkdirTemp(s.scratch, "mesh-")
	if err != nil {
		return nil, err
	}
	for i, r := range responses {
		if err := recording.WriteResponse(filepath.Join(folder, fmt.Sprint(i, ".pb")), r); err != nil {
			return nil, err
		}
	}
	c, err := s.helper(ctx, "plane", folder)
	if err != nil {
		return nil, err
	}
	r := &rig{child: c, mesh: m, folder: folder, useDelta: s.useDelta}
	return r, r.sync()
}

// push is a response that the control plane holds ready.
type push string

func (r *rig) prepare(response *discoveryv3.DiscoveryResponse) (push, error) {
	r.prepared++
	path := filepath.Join(r.folder, fmt.Sprint(r.prepared, ".push"))
	if err := recording.WriteResponse(path, response); err != nil {
		return "", err
	}
	fmt.Fprintln(r.input, "load", path)
	_, err := r.readLine()
	return push(path), err
}

func (r *rig) send(p push) error {
	_, err := fmt.Fprintln(r.input, "send", p)
	return err
}

var errRejected = errors.New("a response was rejected")

// sync waits until the client has answered all that it was sent.
func (r *rig) sync() error {
	fmt.Fprintln(r.input, "sync")
	rejection, err := r.readLine()
	if rejection != "" {
		return fmt.Errorf("%w: %s", errRejected, rejection)
	}
	return err
}

func socketAddress(address string) string {
	host, port, _ := net.SplitHostPort(address)
	return fmt.Sprintf("{socket_address: {address: %s, port_value: %s}}", host, port)
}

func staticCluster(name, address string) string {
	return fmt.Sprintf("{name: %[1]s, load_assignment: {cluster_name: %[1]s, endpoints: [{lb_endpoints: [{endpoint: {address: %s}}]}]}}",
		name, socketAddress(address))
}

// bootstrap suits Envoy too.
func (r *rig) bootstrap(listeners ...string) string {
	variant, lds := "GRPC", ""
	if r.useDelta {
		variant = "DELTA_GRPC"
	}
	if r.useLDS {
		lds = "lds_config: {ads: {}, initial_fetch_timeout: 0s}"
	}
	return fmt.Sprintf(`
node: {id: bench, cluster: bench}
static_resources: {clusters: [%s, %s], listeners: [%s]}
dynamic_resources:
  ads_config: {api_type: %s, transport_api_version: V3, set_node_on_first_message_only: true, grpc_services: [{envoy_grpc: {cluster_name: xds-grpc}}]}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  %s
`, http2Cluster("xds-grpc", r.address), http2Cluster(mesh.SecretCluster, r.address), strings.Join(listeners, ", "), variant, lds)
}

// newServer makes a server that can reach one address and nothing else: it resolves no name and binds no socket.
func (s *suite) newServer(bootstrap, reachable string) (*server.Server, error) {
	boot := new(server.Bootstrap)
	if err := boot.Merge("bench.yaml", []byte(bootstrap)); err != nil {
		return nil, err
	}
	memory := new(testnet.Network)
	return server.New(boot, server.Options{
		Logger:  slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		Filters: proxy.Filters(proxy.Options{Filters: all.Filters()}), Bind: memory.Bind, XDSMaxResponseSize: 1<<31 - 1,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != reachable {
				return nil, errors.New("the harness dials only its own processes")
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
		Resolve: func(context.Context, string) ([]netip.Addr, time.Duration, error) {
			return []netip.Addr{netip.IPv6Loopback(), netip.AddrFrom4([4]byte{127, 0, 0, 1})}, 0, nil
		},
	})
}

func (s *suite) start(ctx context.Context, srv *server.Server) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return srv.Start(ctx)
}

// pickFromAll shows that every cluster can be picked, and leaves nothing to be built on first use.
func (r *rig) pickFromAll(srv *server.Server) error {
	names := srv.Clusters()
	for _, name := range names {
		if err := pickOnce(srv.Cluster(name)); err != nil && r.mesh.Clusters > 0 { // a recording may have empty clusters
			return err
		}
	}
	if len(names) < r.mesh.Clusters+2 {
		return fmt.Errorf("only %d clusters are warm", len(names))
	}
	return nil
}

// loaded returns a server that has all of the rig's mesh.
func (s *suite) loaded(ctx context.Context, r *rig) (*server.Server, error) {
	srv, err := s.newServer(r.bootstrap(), r.address)
	if err != nil {
		return nil, err
	}
	err = s.start(ctx, srv)
	if err == nil {
		err = errors.Join(r.pickFromAll(srv), r.sync())
	}
	if err != nil {
		srv.Close()
		return nil, err
	}
	return srv, nil
}

// live is a rig, and a server that has loaded its mesh.
type live struct {
	*rig
	server *server.Server
}

func (s *suite) goLive(ctx context.Context, m mesh.Mesh, useDelta bool) (live, error) {
	r, err := s.serve(ctx, m)
	if err != nil {
		return live{}, err
	}
	r.useDelta = useDelta
	srv, err := s.loaded(ctx, r)
	return live{r, srv}, err
}

func (l live) close() {
	l.server.Close()
	l.stop()
}

func pickOnce(c *upstream.Cluster) error {
	p, err := c.Pick(upstream.Hint{})
	if err == nil {
		p.Done(upstream.Result{})
	}
	return err
}
