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
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/xdstype"
)

// maxDepth bounds the Anys inside each other, whose cost grows with the square of their depth.
const maxDepth = 32

// A Visitor gets a message and the name of the field that holds it, and reports whether it has changed the message.
type Visitor func(field protoreflect.Name, m proto.Message) (changed bool)

// Walk visits m and each message in it, also inside the Anys and TypedStructs whose types are linked. An Any keeps its bytes
// unless something in it is changed.
func Walk(m proto.Message, visit Visitor) (changed bool) { return visit.message("", m, 0) }

func (visit Visitor) message(field protoreflect.Name, m proto.Message, depth int) (changed bool) {
	if packed, ok := m.(*anypb.Any); ok {
		return depth < maxDepth && visit.packed(field, packed, depth+1)
	}
	changed = visit(field, m)
	for fd, v := range m.ProtoReflect().Range {
		descend := func(v protoreflect.Value) {
			changed = visit.message(fd.Name(), v.Message().Interface(), depth) || changed
		}
		switch {
		case fd.Message() == nil, fd.IsMap() && fd.MapValue().Message() == nil:
		case fd.IsMap():
			for _, entry := range v.Map().Range {
				descend(entry)
			}
		case fd.IsList():
			for i := range v.List().Len() {
				descend(v.List().Get(i))
			}
		default:
			descend(v)
		}
	}
	return changed
}

func (visit Visitor) packed(field protoreflect.Name, packed *anypb.Any, depth int) (changed bool) {
	m, err := config.NewReport().Unwrap(packed).UnmarshalNew()
	if err != nil || !visit.message(field, m, depth) {
		return false // a server cannot read it either
	}
	if anypb.MarshalFrom(packed, m, proto.MarshalOptions{Deterministic: true}) != nil {
		packed.Value = nil // rather than what was to be changed
	}
	return true
}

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
