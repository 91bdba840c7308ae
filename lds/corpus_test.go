package lds_test

import (
	"context"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
)

const sidecarBootstrap = `
node: {id: node, cluster: test}
dynamic_resources:
  ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: sds-grpc}}]}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters:
  - name: sds-grpc
    http2_protocol_options: {}
    load_assignment: {cluster_name: sds-grpc, endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: agent}}}}]}]}
`

func (r *rig) recorded(name string) (resources []types.Resource) {
	wire, err := os.ReadFile("../../shared/corpus/istio-sidecar/" + name + ".pb")
	if os.IsNotExist(err) {
		r.Skip("the corpus of real configuration is absent")
	}
	r.must(err)
	var response discoveryv3.DiscoveryResponse
	r.must(proto.Unmarshal(wire, &response))
	for _, packed := range response.GetResources() {
		m, err := packed.UnmarshalNew()
		r.must(err)
		resources = append(resources, m)
	}
	return resources
}

// Every socket here is in memory, so no address of the recording is bound or dialled.
func TestIstioSidecar(t *testing.T) {
	r := &rig{T: t, network: &network{sockets: map[string]*memorySocket{}}}
	listeners, tables := r.recorded("lds"), r.recorded("rds")
	bubble.Test(t, func(t *testing.T) {
		r.T = t
		controlPlane, ca := r.controlPlane(), testcert.NewCA()
		var boot server.Bootstrap
		r.must(boot.Merge("sidecar", []byte(sidecarBootstrap)))
		srv, err := server.New(&boot, server.Options{
			Filters: proxy.Filters(proxy.Options{}), Bind: r.network.bind, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				if address != "agent" {
					return nil, syscall.ECONNREFUSED
				}
				return controlPlane(ctx, network, address)
			},
		})
		r.must(err)
		defer srv.Close()
		r.publish(resource.ListenerType, listeners...)
		r.publish(resource.RouteType, tables...)
		r.publish(resource.SecretType, ca.Issue("spiffe://cluster.local/ns/a/sa/b").Secret("default"), ca.Secret("ROOTCA"))
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		r.must(srv.Start(ctx))
		synctest.Wait()
		for _, nack := range r.answers {
			equal(r, "NACK", nack, "")
		}
		page := httptest.NewRecorder()
		srv.AdminHandler().ServeHTTP(page, httptest.NewRequest("GET", "http://localhost/listeners", nil))
		equal(r, "listeners", strings.Count(page.Body.String(), "\n"), len(listeners))
		equal(r, "binds", r.network.binds, 2)

		// A request reaches the routes of its service's listener, whose cluster this server lacks.
		conn, err := r.network.dial("0.0.0.0:15001", "192.0.2.1:8080")
		r.must(err)
		defer conn.Close()
		r.matches(newClient(conn).ask("GET / HTTP/1.1\r\nHost: other.test\r\n\r"), "^HTTP/1.1 503")
	})
}
