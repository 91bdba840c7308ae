package recording

import (
	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// Dump is what the admin page /config_dump holds, from Envoy or Hearth.
type Dump struct {
	Bootstrap *bootstrapv3.Bootstrap // nil if it was left out
	Resources []*anypb.Any           // the active ones that came from a control plane, without secrets
	Unknown   []error                // the fields that this build does not know, which are left out
}

// ReadDump reads the page. The name labels errors.
func ReadDump(name string, text []byte) (Dump, error) {
	var whole adminv3.ConfigDump
	document, err := protoyaml.Options{AllowUnknown: true}.Unmarshal(name, text, &whole)
	if err != nil {
		return Dump{}, err
	}
	var dump Dump
	for _, field := range document.Unknown {
		dump.Unknown = append(dump.Unknown, field)
	}
	for _, section := range whole.GetConfigs() {
		m, _ := section.UnmarshalNew() // a section of an unknown type is not needed
		if b, ok := m.(*adminv3.BootstrapConfigDump); ok {
			dump.Bootstrap = b.GetBootstrap()
		}
		dump.Resources = append(dump.Resources, activeResources(m)...)
	}
	return dump, nil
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
	case *adminv3.EcdsConfigDump:
		for _, entry := range section.GetEcdsFilters() {
			add(entry.GetEcdsFilter())
		}
	}
	return resources
}
