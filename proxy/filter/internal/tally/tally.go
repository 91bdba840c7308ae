// Package tally keeps the statistics of a filter that has an optional stat_prefix, or that counts for each cluster.
package tally

import (
	"sync/atomic"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/stats"
)

// Group names statistics "<owner>.<Filter>.<Prefix>.<name>". An empty prefix is left out.
type Group struct {
	Scope  *stats.Scope
	Filter string // such as "ext_authz"
	Label  string // of the prefix, in Prometheus
	Prefix string
}

// stem returns the part of a name after its owner, with the values of its labels.
func (g *Group) stem() (pattern string, values []string) {
	if g.Prefix == "" {
		return g.Filter, nil
	}
	return g.Filter + ".{" + g.Label + "}", []string{g.Prefix}
}

// Manager returns a counter of the connection manager that has this stat_prefix.
func (g *Group) Manager(statPrefix, name string) *atomic.Uint64 {
	stem, values := g.stem()
	return g.Scope.Counter("http.{envoy_http_conn_manager_prefix}."+stem+"."+name, append([]string{statPrefix}, values...)...)
}

// Clusters is [NewClusters] for the group's names.
func (g *Group) Clusters(fc *lds.FilterContext) *Clusters {
	stem, values := g.stem()
	return NewClusters(fc, stem, values...)
}
