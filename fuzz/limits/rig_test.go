package limits

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	testplane "github.com/hearth/hearth/internal/test/plane"
)

const (
	cds = resource.ClusterType
	eds = resource.EndpointType
	lds = resource.ListenerType
	rds = resource.RouteType

	patience = 2 * time.Minute
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// encode returns the wire form of fields written in YAML.
func encode(m proto.Message, format string, args ...any) []byte {
	return must(proto.Marshal(must(m, protoyaml.Unmarshal("test", fmt.Appendf(nil, "{"+format+"}", args...), m))))
}

// field wraps encoded messages in a field, so that a huge one never has to be built.
func field(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

// numbered repeats a text, with its number wherever it says %[1]d.
func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

// edsCluster takes the assignment named "hosts".
func edsCluster(fields string) []byte {
	return encode(new(clusterv3.Cluster), "name: api, type: EDS, eds_cluster_config: {service_name: hosts, eds_config: {ads: {}}}, %s", fields)
}

// assignment has n distinct endpoints, which nothing dials.
func assignment(n int) []byte {
	var endpoints bytes.Buffer
	for i := range n {
		endpoints.Write(field(2, field(1, field(1, field(1, must(proto.Marshal(&corev3.SocketAddress{
			Address: fmt.Sprintf("127.%d.%d.%d", 1+i>>16, byte(i>>8), byte(i)), PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: 9},
		})))))))
	}
	return append(encode(new(endpointv3.ClusterLoadAssignment), "cluster_name: hosts"), field(2, endpoints.Bytes())...)
}

// httpListener takes the route table named "routes".
func httpListener(socket string) []byte {
	return encode(new(listenerv3.Listener), `name: web, address: {pipe: {path: %q}}, filter_chains: [{filters: [{name: http, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
		stat_prefix: web, rds: {route_config_name: routes, config_source: {ads: {}}},
		http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}}]}]`, socket)
}

// routeTable has one virtual host, with these encoded routes.
func routeTable(routes ...[]byte) []byte {
	return append(encode(new(routev3.RouteConfiguration), "name: routes"),
		field(2, encode(new(routev3.VirtualHost), `name: all, domains: ["*"]`), slices.Concat(routes...))...)
}

func route(format string, args ...any) []byte {
	return field(3, encode(new(routev3.Route), format, args...))
}

// plane drives the scripted control plane on a unix socket.
type plane struct {
	testplane.Plane
	t   *testing.T
	dir string
}

func newPlane(t *testing.T) *plane {
	p := &plane{t: t, dir: shortDir(t)}
	t.Cleanup(p.Serve(must(net.Listen("unix", p.path("xds")))))
	return p
}

func (p *plane) path(name string) string { return filepath.Join(p.dir, name) }

func (p *plane) bootstrap() string {
	return fmt.Sprintf(`
node: {id: test, cluster: test}
dynamic_resources:
  ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters: [{name: xds, load_assignment: {cluster_name: xds, endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: %q}}}}]}]}}]
`, p.path("xds"))
}

// await polls.
func (p *plane) await(what string, done func() bool) {
	p.t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience || p.t.Failed() {
			p.t.Fatal("gave up waiting for ", what)
		}
	}
}

// send returns the response's nonce.
func (p *plane) send(typeURL string, resources ...[]byte) string {
	p.t.Helper()
	var stream *testplane.Stream
	p.await("a request for "+typeURL, func() bool { stream = p.Asking(typeURL); return stream != nil })
	nonce := p.Nonce()
	response := testplane.Response{Type: typeURL, Nonce: nonce, Version: nonce}
	for _, wire := range resources {
		response.Resources = append(response.Resources, testplane.Wrap(typeURL, "", "", wire))
	}
	_ = stream.Send(response) // if it fails, no answer comes
	return nonce
}

// push returns the text of the NACK, if there is one.
func (p *plane) push(typeURL string, resources ...[]byte) (nack string) {
	p.t.Helper()
	nonce := p.send(typeURL, resources...)
	p.await("an answer for "+typeURL, func() (answered bool) { nack, answered = p.Answer(nonce); return answered })
	return nack
}

func (p *plane) accept(typeURL string, resources ...[]byte) {
	p.t.Helper()
	if nack := p.push(typeURL, resources...); nack != "" {
		p.t.Fatalf("rejected: %.500s", nack)
	}
}

// shortDir leaves room for a socket's path, which t.TempDir may not.
func shortDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "limits"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
