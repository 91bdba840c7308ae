package proxy_test

import (
	"os"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/server"
)

func recorded(t *testing.T, name string) []*anypb.Any {
	wire, err := os.ReadFile("../../shared/corpus/istio-sidecar/" + name)
	if err != nil {
		t.Skip("the recorded configuration is absent:", err)
	}
	var response discoveryv3.DiscoveryResponse
	must(t, proto.Unmarshal(wire, &response))
	return response.GetResources()
}

// Each route table is put inside the connection manager that names it, so that validation judges the two together.
func TestIstioSidecarIsAccepted(t *testing.T) {
	tables := map[string]*routev3.RouteConfiguration{}
	for _, resource := range recorded(t, "rds.pb") {
		table := new(routev3.RouteConfiguration)
		must(t, resource.UnmarshalTo(table))
		tables[table.GetName()] = table
	}
	boot := new(server.Bootstrap)
	must(t, boot.Merge("ads.yaml", []byte(`{node: {id: a, cluster: a}, static_resources: {clusters: [`+cluster("sds-grpc", useHTTP2)+`]},
  dynamic_resources: {ads_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: sds-grpc}}]}}}`)))
	inlined := 0
	for _, resource := range recorded(t, "lds.pb") {
		l := new(listenerv3.Listener)
		must(t, resource.UnmarshalTo(l))
		for _, chain := range append(l.GetFilterChains(), l.GetDefaultFilterChain()) {
			for _, filter := range chain.GetFilters() {
				if m := new(hcmv3.HttpConnectionManager); filter.GetTypedConfig().UnmarshalTo(m) == nil && m.GetRds() != nil {
					m.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: tables[m.GetRds().GetRouteConfigName()]}
					must(t, filter.GetTypedConfig().MarshalFrom(m))
					inlined++
				}
			}
		}
		boot.Config.StaticResources.Listeners = append(boot.Config.StaticResources.Listeners, l)
	}
	equal(t, "route tables", inlined, len(tables))
	_, err := server.Validate(boot, setup{}.serverOptions())
	must(t, err)
}
