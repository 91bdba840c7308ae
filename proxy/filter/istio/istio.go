// Package istio has the filters that Istio adds to Envoy: the exchange of peer metadata in HTTP headers, and the standard
// metrics of requests and connections. The ALPN override is in package alpn.
//
// The peer metadata filter leaves what it learns in the filter state, as downstream_peer and upstream_peer, and the metrics
// take their labels from there. Peers say what they like about themselves, so none of it may decide who gets in.
package istio

import (
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/upstream"
)

// Definitions returns all of the filters.
func Definitions() []filter.Definition {
	return append([]filter.Definition{peerDefinition()}, statsDefinitions()...)
}

// ofCluster returns what istiod has noted about a cluster, which may be nil.
func ofCluster(c *upstream.Cluster) map[string]*structpb.Value {
	if c == nil {
		return nil
	}
	return c.Metadata().GetFilterMetadata()["istio"].GetFields()
}
