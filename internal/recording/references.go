package recording

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/internal/proto/xdstype"
)

// Reference names a resource that another one needs. Secrets are not among them.
type Reference struct {
	Type *xdstype.Type
	Name string
	ADS  bool // it comes on the aggregated stream
}

// References lists what m needs.
func References(m proto.Message) (all []Reference) {
	add := func(t *xdstype.Type, name string, source *corev3.ConfigSource) {
		all = append(all, Reference{t, name, source.GetAds() != nil || source.GetSelf() != nil})
	}
	Walk(m, func(_ protoreflect.Name, m proto.Message) bool {
		switch m := m.(type) {
		case *clusterv3.Cluster:
			if eds := m.GetEdsClusterConfig(); m.GetType() == clusterv3.Cluster_EDS {
				add(xdstype.Assignment, cmp.Or(eds.GetServiceName(), m.GetName()), eds.GetEdsConfig())
			}
		case *endpointv3.LedsClusterLocalityConfig:
			add(xdstype.Endpoint, m.GetLedsCollectionName(), m.GetLedsConfig())
		case *hcmv3.Rds:
			add(xdstype.RouteTable, m.GetRouteConfigName(), m.GetConfigSource())
		case *hcmv3.ScopedRoutes:
			if scopes := m.GetScopedRds(); scopes != nil {
				add(xdstype.Scope, m.GetName(), scopes.GetScopedRdsConfigSource())
			}
		case *routev3.RouteConfiguration:
			if vhds := m.GetVhds(); vhds != nil {
				add(xdstype.VirtualHost, m.GetName(), vhds.GetConfigSource())
			}
		case discoverable:
			if discovery := m.GetConfigDiscovery(); discovery != nil {
				add(xdstype.Extension, m.GetName(), discovery.GetConfigSource())
			}
		}
		return false
	})
	return all
}

// discoverable is a filter of any kind.
type discoverable interface {
	GetName() string
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}
