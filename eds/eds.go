// Package eds keeps the endpoints of EDS clusters current. Packages cds and server drive it; other programs have no
// need to import it.
//
// An assignment is decoded once and held for all the clusters that use it, so a cluster that is added or changed does
// not depend on the control plane sending it again.
package eds

import (
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/control/warm"
)

var message = (*endpointv3.ClusterLoadAssignment)(nil).ProtoReflect().Descriptor()

// NewFeed returns the feed of one server's assignments.
func NewFeed(env *warm.Env) *warm.Feed[*assignment.Assignment] {
	return warm.NewFeed(env, warm.FeedOptions[*assignment.Assignment]{
		Service: "EDS", Message: message, Decode: assignment.Decode,
		// endpoint_stale_after runs from each arrival, even of the same endpoints.
		MaxAge: func(a *assignment.Assignment) time.Duration { return a.StaleAfter },
		Repeat: true,
	})
}

// Dump describes the assignments in use, as they were received.
func Dump(feed *warm.Feed[*assignment.Assignment]) *adminv3.EndpointsConfigDump {
	dump := new(adminv3.EndpointsConfigDump)
	for _, r := range feed.Sorted() {
		if r.Wire == nil {
			continue
		}
		entry := &adminv3.EndpointsConfigDump_DynamicEndpointConfig{
			VersionInfo: r.Version, LastUpdated: warm.Timestamp(r.Updated), EndpointConfig: warm.Pack(message, r.Wire),
		}
		entry.ClientStatus, entry.ErrorState = r.ClientStatus()
		dump.DynamicEndpointConfigs = append(dump.DynamicEndpointConfigs, entry)
	}
	return dump
}
