// Package xdstype describes each of Envoy's resource types once, for the client, the sources and the warming mechanism.
// It links none of their messages.
package xdstype

import "strings"

// Omission is what it means when a state-of-the-world response leaves a resource out.
type Omission uint8

// The meanings of an omission.
const (
	RemovesUnderWildcard Omission = iota // the protocol's rule for other types than Envoy's
	Removes
	MeansNothing
)

// Type describes one resource type.
type Type struct {
	URL      string
	Service  string // such as "CDS"; empty for a type that is not listed here
	Omission Omission
	// Secret says that its resources never reach the disk.
	Secret bool
	// Overlapping says that one resource can take the traffic of another that is missing, so that a part of the set is
	// not safe to use.
	Overlapping bool
	// Guards says that a version can stop traffic which the one before lets through, so that one which cannot be read closes.
	Guards bool

	// Alike says that its resources are many and mostly repeat each other, so that they are worth holding packed.
	Alike bool

	// DeltaOnly says that its own service has no SotW variant.
	DeltaOnly bool
	// RESTPath is where its service is polled; empty if it cannot be.
	RESTPath string

	grpcService, grpcNoun string // the parts of its methods' names
}

const envoy = "type.googleapis.com/envoy."

// The types that a server subscribes to. Nothing changes them.
var (
	Cluster = &Type{
		URL: envoy + "config.cluster.v3.Cluster", Service: "CDS", Omission: Removes, Alike: true,
		grpcService: "cluster.v3.Cluster", grpcNoun: "Clusters", RESTPath: "/v3/discovery:clusters",
	}
	Assignment = &Type{
		URL: envoy + "config.endpoint.v3.ClusterLoadAssignment", Service: "EDS", Omission: MeansNothing,
		grpcService: "endpoint.v3.Endpoint", grpcNoun: "Endpoints", RESTPath: "/v3/discovery:endpoints",
	}
	Listener = &Type{
		URL: envoy + "config.listener.v3.Listener", Service: "LDS", Guards: true, Omission: Removes, Overlapping: true,
		grpcService: "listener.v3.Listener", grpcNoun: "Listeners", RESTPath: "/v3/discovery:listeners",
	}
	RouteTable = &Type{
		URL: envoy + "config.route.v3.RouteConfiguration", Service: "RDS", Guards: true, Omission: MeansNothing,
		grpcService: "route.v3.Route", grpcNoun: "Routes", RESTPath: "/v3/discovery:routes",
	}
	Secret = &Type{
		URL: envoy + "extensions.transport_sockets.tls.v3.Secret", Service: "SDS", Guards: true, Omission: MeansNothing, Secret: true,
		grpcService: "secret.v3.Secret", grpcNoun: "Secrets", RESTPath: "/v3/discovery:secrets",
	}
	Runtime = &Type{
		URL: envoy + "service.runtime.v3.Runtime", Service: "RTDS", Omission: MeansNothing,
		grpcService: "runtime.v3.Runtime", grpcNoun: "Runtime", RESTPath: "/v3/discovery:runtime",
	}
	Extension = &Type{
		URL: envoy + "config.core.v3.TypedExtensionConfig", Service: "ECDS", Guards: true, Omission: MeansNothing,
		grpcService: "extension.v3.ExtensionConfig", grpcNoun: "ExtensionConfigs", RESTPath: "/v3/discovery:extension_configs",
	}
	Scope = &Type{
		URL: envoy + "config.route.v3.ScopedRouteConfiguration", Service: "SRDS", Guards: true,
		grpcService: "route.v3.ScopedRoutes", grpcNoun: "ScopedRoutes", RESTPath: "/v3/discovery:scoped-routes",
	}
	VirtualHost = &Type{
		URL: envoy + "config.route.v3.VirtualHost", Service: "VHDS", Guards: true, Overlapping: true, DeltaOnly: true,
		grpcService: "route.v3.VirtualHost", grpcNoun: "VirtualHosts",
	}
	Endpoint = &Type{
		URL: envoy + "config.endpoint.v3.LbEndpoint", Service: "LEDS", DeltaOnly: true,
		grpcService: "endpoint.v3.LocalityEndpoint", grpcNoun: "LocalityEndpoints",
	}
)

// ByURL describes the type with that URL. One that is not listed has the protocol's defaults.
func ByURL(url string) *Type {
	for _, t := range []*Type{Cluster, Assignment, Listener, RouteTable, Secret, Runtime, Extension, Scope, VirtualHost, Endpoint} {
		if t.URL == url {
			return t
		}
	}
	return &Type{URL: url}
}

// Name is the message's full name. The host part of a type URL means nothing.
func (t *Type) Name() string { return t.URL[strings.LastIndexByte(t.URL, '/')+1:] }

// Method is the gRPC method of the type's own discovery service, or empty if it has none.
func (t *Type) Method(delta bool) string {
	if t.grpcService == "" || t.DeltaOnly && !delta {
		return ""
	}
	verb := "Stream"
	if delta {
		verb = "Delta"
	}
	return "/envoy.service." + t.grpcService + "DiscoveryService/" + verb + t.grpcNoun
}
