package xdstype

import (
	"testing"

	cdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	edsv3 "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	ecdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/extension/v3"
	ldsv3 "github.com/envoyproxy/go-control-plane/envoy/service/listener/v3"
	rdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	rtdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	sdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

func TestMethodsAreTheAPIs(t *testing.T) {
	for url, want := range map[string][2]string{
		resource.ClusterType:         {cdsv3.ClusterDiscoveryService_StreamClusters_FullMethodName, cdsv3.ClusterDiscoveryService_DeltaClusters_FullMethodName},
		resource.EndpointType:        {edsv3.EndpointDiscoveryService_StreamEndpoints_FullMethodName, edsv3.EndpointDiscoveryService_DeltaEndpoints_FullMethodName},
		resource.ListenerType:        {ldsv3.ListenerDiscoveryService_StreamListeners_FullMethodName, ldsv3.ListenerDiscoveryService_DeltaListeners_FullMethodName},
		resource.RouteType:           {rdsv3.RouteDiscoveryService_StreamRoutes_FullMethodName, rdsv3.RouteDiscoveryService_DeltaRoutes_FullMethodName},
		resource.SecretType:          {sdsv3.SecretDiscoveryService_StreamSecrets_FullMethodName, sdsv3.SecretDiscoveryService_DeltaSecrets_FullMethodName},
		resource.RuntimeType:         {rtdsv3.RuntimeDiscoveryService_StreamRuntime_FullMethodName, rtdsv3.RuntimeDiscoveryService_DeltaRuntime_FullMethodName},
		resource.ExtensionConfigType: {ecdsv3.ExtensionConfigDiscoveryService_StreamExtensionConfigs_FullMethodName, ecdsv3.ExtensionConfigDiscoveryService_DeltaExtensionConfigs_FullMethodName},
		resource.ScopedRouteType:     {rdsv3.ScopedRoutesDiscoveryService_StreamScopedRoutes_FullMethodName, rdsv3.ScopedRoutesDiscoveryService_DeltaScopedRoutes_FullMethodName},
		resource.VirtualHostType:     {"", rdsv3.VirtualHostDiscoveryService_DeltaVirtualHosts_FullMethodName},
		Endpoint.URL:                 {"", edsv3.LocalityEndpointDiscoveryService_DeltaLocalityEndpoints_FullMethodName},
		"example.com/a.B":            {},
	} {
		if got := [2]string{ByURL(url).Method(false), ByURL(url).Method(true)}; got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
}
