package grpcxds

import (
	"cmp"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

const mirrorsNamespace = "hearth.grpc.mirrors"

// Mirrors returns a map whose keys are the clusters of a route's mirrors, given its metadata. They must be asked for too.
func Mirrors(route *corev3.Metadata) map[string]*structpb.Value {
	return route.GetFilterMetadata()[mirrorsNamespace].GetFields()
}

// noteMirrors takes the policies of each level, the route's own first. The first that has any counts.
func noteMirrors(route *routev3.Route, levels ...[]*routev3.RouteAction_RequestMirrorPolicy) {
	for _, policies := range levels {
		if len(policies) == 0 {
			continue
		}
		clusters := map[string]*structpb.Value{}
		for _, p := range policies {
			if name := p.GetCluster(); name != "" {
				clusters[name] = structpb.NewBoolValue(true)
			}
		}
		route.Metadata = cmp.Or(route.GetMetadata(), new(corev3.Metadata))
		if route.Metadata.FilterMetadata == nil {
			route.Metadata.FilterMetadata = map[string]*structpb.Struct{}
		}
		route.Metadata.FilterMetadata[mirrorsNamespace] = &structpb.Struct{Fields: clusters}
		return
	}
}
