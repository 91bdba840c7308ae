package hearthtest

import (
	"testing"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/server"
)

// FromDump is [New] for the admin page /config_dump. It takes the node and the static resources, and pushes the active clusters,
// endpoints, listeners and route tables. A dump has no secrets, so what needs one starts only after its timeout, and serves nobody.
func FromDump(t testing.TB, dump []byte, opts Options) *Server {
	t.Helper()
	var whole adminv3.ConfigDump
	must(t, protoyaml.Unmarshal("config_dump.json", dump, &whole))
	boot := &server.Bootstrap{Config: new(bootstrapv3.Bootstrap)}
	var dynamic []*anypb.Any
	for _, section := range whole.GetConfigs() {
		m, _ := section.UnmarshalNew() // a section of an unknown type is not needed
		if b, ok := m.(*adminv3.BootstrapConfigDump); ok {
			boot.Config.Node, boot.Config.StaticResources = b.GetBootstrap().GetNode(), b.GetBootstrap().GetStaticResources()
		}
		dynamic = append(dynamic, activeResources(m)...)
	}
	return start(t, boot, dynamic, opts)
}

func activeResources(section proto.Message) (resources []*anypb.Any) {
	add := func(resource *anypb.Any) {
		if resource != nil {
			resources = append(resources, resource)
		}
	}
	switch section := section.(type) {
	case *adminv3.ClustersConfigDump:
		for _, entry := range section.GetDynamicActiveClusters() {
			add(entry.GetCluster())
		}
	case *adminv3.EndpointsConfigDump:
		for _, entry := range section.GetDynamicEndpointConfigs() {
			add(entry.GetEndpointConfig())
		}
	case *adminv3.ListenersConfigDump:
		for _, entry := range section.GetDynamicListeners() {
			add(entry.GetActiveState().GetListener())
		}
	case *adminv3.RoutesConfigDump:
		for _, entry := range section.GetDynamicRouteConfigs() {
			add(entry.GetRouteConfig())
		}
	}
	return resources
}
