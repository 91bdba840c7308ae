// Package eds is the cluster type EDS, and keeps current the endpoints of every cluster whose source is
// [extension.Assigned]. Packages cds and server drive it; other programs have no need to import it.
//
// An assignment is decoded once and held for all the clusters that use it, so a cluster that is added or changed does
// not depend on the control plane sending it again.
package eds

import (
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

var message = (*endpointv3.ClusterLoadAssignment)(nil).ProtoReflect().Descriptor()

// Discovery returns the cluster type.
func Discovery() upstream.Discovery {
	return upstream.Discovery{Build: func(x extension.Context, _ config.Report) extension.Source {
		return Source(x.Cluster)
	}}
}

// Source reads a cluster's eds_cluster_config.
func Source(c *clusterv3.Cluster) extension.Assigned {
	m := c.GetEdsClusterConfig()
	return extension.Assigned{From: m.GetEdsConfig(), Field: "eds_cluster_config.eds_config", ServiceName: m.GetServiceName()}
}

// Manager holds the assignments of one server. Its methods are for the control goroutine, unless they say otherwise.
type Manager struct {
	env         *warm.Env
	feed        *warm.Feed[*received]
	collections *warm.Feed[*collection]
	decoder     func([]byte, config.Report) *assignment.Assignment
}

// NewManager returns a manager with no subscriptions. It suits any goroutine.
func NewManager(env *warm.Env) *Manager {
	m := &Manager{env: env, collections: newCollections(env), decoder: assignment.NewDecoder()}
	m.feed = warm.NewFeed(env, warm.FeedOptions[*received]{
		Service: "EDS", Message: message, Decode: m.decode,
		// endpoint_stale_after runs from each arrival, even of the same endpoints.
		MaxAge: func(a *received) time.Duration { return a.StaleAfter },
		Repeat: true,
	})
	return m
}

// Dump describes the assignments in use, as they were received.
func (m *Manager) Dump() *adminv3.EndpointsConfigDump {
	dump := new(adminv3.EndpointsConfigDump)
	for _, r := range m.feed.Sorted() {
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
