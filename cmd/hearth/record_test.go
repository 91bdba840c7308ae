package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	xdsserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/internal/recording"
)

// sentResources has a chain of references (listener, filter, route table), a feature that Hearth lacks, and two credentials.
const sentResources = `resources:
- {"@type": ENVOY.config.cluster.v3.Cluster, name: web, type: EDS, eds_cluster_config: {service_name: web-hosts, eds_config: {ads: {}}},
   transport_socket: {name: tls, typed_config: {"@type": ENVOY.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
     common_tls_context: {tls_certificate_sds_secret_configs: [{name: own, sds_config: {ads: {}}}]}}}}
- {"@type": ENVOY.config.cluster.v3.Cluster, name: inline, type: EDS, eds_cluster_config: {eds_config: {path: /absent}},
   transport_socket: {name: tls, typed_config: {"@type": ENVOY.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
     common_tls_context: {tls_certificates: [{private_key: {inline_string: hunter2}}]}}}}
- {"@type": ENVOY.config.endpoint.v3.ClusterLoadAssignment, cluster_name: web-hosts}
- {"@type": ENVOY.config.listener.v3.Listener, name: front, udp_listener_config: {}, filter_chains: [{filters: [{name: http,
     config_discovery: {config_source: {ads: {}}, type_urls: [x]}}]}]}
- {"@type": ENVOY.config.core.v3.TypedExtensionConfig, name: http, typed_config: {
     "@type": ENVOY.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
     rds: {route_config_name: table, config_source: {ads: {}}}}}
- {"@type": ENVOY.config.route.v3.RouteConfiguration, name: table}
- {"@type": ENVOY.config.route.v3.RouteConfiguration, name: unused}
- {"@type": ENVOY.extensions.transport_sockets.tls.v3.Secret, name: own, tls_certificate: {private_key: {inline_string: hunter2}}}
`

// recordedNode returns the bootstrap of a node whose control plane has these resources, and a count of its requests for secrets.
// The node's admin address and listener are taken, so it can bind neither.
func recordedNode(t *testing.T, resources, variant string, more ...*anypb.Any) (string, *atomic.Int32) {
	var all discoveryv3.DiscoveryResponse
	must(t, protoyaml.Unmarshal("test.yaml", []byte(strings.ReplaceAll(resources, "ENVOY", "type.googleapis.com/envoy")), &all))
	byType := map[string][]types.Resource{}
	for _, packed := range append(all.GetResources(), more...) {
		m, err := packed.UnmarshalNew()
		must(t, err)
		byType[packed.GetTypeUrl()] = append(byType[packed.GetTypeUrl()], m)
	}
	snapshot, err := cache.NewSnapshot("1", byType)
	must(t, err)
	snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	must(t, snapshots.SetSnapshot(t.Context(), "known", snapshot))
	secrets := new(atomic.Int32)
	note := func(typeURL string) error {
		if strings.HasSuffix(typeURL, ".Secret") {
			secrets.Add(1)
		}
		return nil
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, xdsserver.NewServer(context.Background(), snapshots, xdsserver.CallbackFuncs{
		StreamRequestFunc:      func(_ int64, r *discoveryv3.DiscoveryRequest) error { return note(r.GetTypeUrl()) },
		StreamDeltaRequestFunc: func(_ int64, r *discoveryv3.DeltaDiscoveryRequest) error { return note(r.GetTypeUrl()) },
	}))
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go server.Serve(l) //nolint:errcheck // it ends with Stop
	t.Cleanup(server.Stop)
	return file(t, fmt.Sprintf(`
node: {id: known, cluster: test}
admin: {address: &taken {socket_address: {address: 127.0.0.1, port_value: %d}}}
static_resources:
  listeners: [{name: static, address: *taken}]
  clusters: [{name: xds, load_assignment: {cluster_name: xds, endpoints: [{lb_endpoints: [{endpoint: {address: *taken}}]}]}}]
dynamic_resources:
  ads_config: {api_type: %s, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}
  cds_config: {ads: {}}
  lds_config: {ads: {}}
`, l.Addr().(*net.TCPAddr).Port, variant)), secrets
}

func TestRecord(t *testing.T) {
	for _, variant := range []corev3.ApiConfigSource_ApiType{corev3.ApiConfigSource_GRPC, corev3.ApiConfigSource_DELTA_GRPC} {
		t.Run(variant.String(), func(t *testing.T) {
			bootstrap, secrets := recordedNode(t, sentResources, variant.String())
			dir := filepath.Join(t.TempDir(), "new")
			code, output := hearth("record", dir, "-c", bootstrap)
			for _, line := range []string{"cds.pb: 2\n", `CDS "inline" is redacted`, `EDS "inline" is absent: its source is not ADS`} {
				if code != 0 || !strings.Contains(output, line) {
					t.Fatalf("got %d and %q, want %q", code, output, line)
				}
			}
			resources, _, err := recording.Read(dir)
			must(t, err)
			var names []string
			for _, r := range resources {
				name, _ := xdswire.Name(r.GetValue())
				names = append(names, string(name))
				if strings.Contains(string(r.GetValue()), "hunter2") {
					t.Errorf("%s holds a key", name)
				}
			}
			if diff := cmp.Diff([]string{"inline", "web", "http", "web-hosts", "front", "table"}, names); diff != "" || secrets.Load() > 0 {
				t.Errorf("%d requests for secrets; resources (-want +got):\n%s", secrets.Load(), diff)
			}
			want(t, 1, "cds.pb exists", "record", dir, "-c", bootstrap)
		})
	}
}

func TestRecordSavesNoCredential(t *testing.T) {
	const filter = `{"@type": ENVOY.config.core.v3.TypedExtensionConfig, name: %s, typed_config: {"@type": %s}}`
	holders := map[string]string{
		"unlinked": `x/xds.type.v3.TypedStruct, type_url: x/acme.Filter, value: {word: hunter2}`,
		"mesh":     `x/udpa.type.v1.TypedStruct, type_url: x/envoy.tcp.metadataexchange.config.MetadataExchange, value: {token: hunter2}`,
		"struct":   `x/xds.type.v3.TypedStruct, type_url: ENVOY.extensions.filters.http.basic_auth.v3.BasicAuth, value: {users: {inline_string: hunter2}}`,
		"url":      `ENVOY.extensions.filters.http.jwt_authn.v3.JwtAuthentication, providers: {a: {remote_jwks: {http_uri: {uri: "https://a/?api_key=hunter2"}}}}`,
		"matcher": `ENVOY.extensions.filters.http.rbac.v3.RBAC, matcher: {matcher_tree: {exact_match_map: {map: {hunter2: {}}},
			input: {typed_config: {"@type": ENVOY.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: x-api-key}}}}`,
	}
	var resources, filters []string
	for name, config := range holders {
		resources = append(resources, fmt.Sprintf(filter, name, config))
		filters = append(filters, "{name: "+name+", config_discovery: {config_source: {ads: {}}}}")
	}
	resources = append(resources, `{"@type": ENVOY.config.listener.v3.Listener, name: front, filter_chains: [{filters: [`+strings.Join(filters, ", ")+`]}]}`)

	later := new(tlsv3.UpstreamTlsContext)
	later.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 9999, protowire.BytesType), "hunter2"))
	socket, err := anypb.New(later)
	must(t, err)
	cluster, err := anypb.New(&clusterv3.Cluster{
		Name: "later", TransportSocket: &corev3.TransportSocket{ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: socket}},
	})
	must(t, err)

	bootstrap, _ := recordedNode(t, "{resources: ["+strings.Join(resources, ", ")+"]}", "GRPC", cluster)
	dir := t.TempDir()
	want(t, 0, `CDS "later" is saved without the fields`, "record", dir, "-c", bootstrap)
	saved, _, err := recording.Read(dir)
	must(t, err)
	if len(saved) != len(resources)+1 {
		t.Errorf("%d resources are saved, of %d", len(saved), len(resources)+1)
	}
	for _, r := range saved {
		if strings.Contains(string(r.GetValue()), "hunter2") {
			t.Errorf("a credential is saved in %q", r.GetValue())
		}
	}
}

func TestRecordSaysWhatIsWrong(t *testing.T) {
	bootstrap, _ := recordedNode(t, strings.Replace(sentResources, "name: table}", "name: other}", 1), "GRPC")
	want(t, 0, `RDS "table" is absent: it has not come in time`, "record", t.TempDir(), "-c", bootstrap, "--start-timeout", "2s")
	dir := t.TempDir()
	want(t, 1, "has not answered CDS", "record", dir, "-c", bootstrap, "--service-node", "unknown", "--start-timeout", "500ms")
	want(t, 1, "lds_config: only what comes over ADS", "record", dir, "-c", bootstrap, "--config-yaml", "dynamic_resources: {lds_config: {path: /lds}}")
	want(t, 1, "needs ads_config", "record", dir, "--config-yaml", "{}")
	want(t, 1, "usage: hearth record DIR", "record", "-c", bootstrap)
	want(t, 0, "--start-timeout bounds", "record", "--help")
	if files, err := os.ReadDir(dir); len(files) > 0 || err != nil {
		t.Errorf("failures have left %v (%v)", files, err)
	}
}
