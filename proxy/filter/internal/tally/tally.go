// Package tally keeps the statistics of a filter that has an optional stat_prefix, or that counts for each cluster.
package tally

import (
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/stats"
	"github.com/hearth/hearth/upstream"
)

// Group names statistics "<owner>.<Filter>.<Prefix>.<name>". An empty prefix is left out.
type Group struct {
	Scope  *stats.Scope
	Filter string // such as "ext_authz"
	Label  string // of the prefix, in Prometheus
	Prefix string

	clusters sync.Map // of clusterKey to *atomic.Uint64
}

type clusterKey struct{ cluster, name string }

func (g *Group) counter(pattern, owner, name string) *atomic.Uint64 {
	if g.Prefix == "" {
		return g.Scope.Counter(pattern+"."+g.Filter+"."+name, owner)
	}
	return g.Scope.Counter(pattern+"."+g.Filter+".{"+g.Label+"}."+name, owner, g.Prefix)
}

// Manager returns a counter of the connection manager that has this stat_prefix.
func (g *Group) Manager(statPrefix, name string) *atomic.Uint64 {
	return g.counter("http.{envoy_http_conn_manager_prefix}", statPrefix, name)
}

// CountCluster adds one to a counter of a cluster. It counts nothing for nil, or for a name that has no cluster and so
// may be a client's invention.
func (g *Group) CountCluster(cluster *upstream.Cluster, name string) {
	if cluster == nil || !cluster.Exists() {
		return
	}
	key := clusterKey{cluster.Name(), name}
	counter, ok := g.clusters.Load(key)
	if !ok {
		counter = g.counter("cluster.{envoy_cluster_name}", key.cluster, name)
		g.clusters.Store(key, counter)
	}
	counter.(*atomic.Uint64).Add(1)
}
