package route

import (
	"fmt"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/chain"
)

// compiler is the state of one call of [Compile].
type compiler struct {
	Env
	table        *Table
	chains       Chains
	specificWins bool
	maxBody      int

	validate, mustExist bool
	exists              map[string]bool // the clusters that have been looked up
}

// checkCluster applies validate_clusters. Where it is only Envoy's default, a cluster that may yet come from CDS or from code
// is reported and no more: to reject would let one cluster hold up a whole listener, with any guard that it adds.
func (c *compiler) checkCluster(r config.Report, name string) {
	if !c.validate {
		return
	}
	exists, known := c.exists[name]
	if !known {
		var mayCome bool
		exists, mayCome = c.ClusterExists(name)
		c.mustExist = c.mustExist || !mayCome
		c.exists[name] = exists
	}
	switch {
	case exists:
	case c.mustExist:
		r.Invalid("", "unknown cluster %q: add it, or set validate_clusters to false", name)
	case !known:
		r.Ignore("", fmt.Sprintf("unknown cluster %q: its routes fail until it exists", name))
	}
}

// level is what a table, virtual host or route hands down.
type level struct {
	*compiler
	chain       int // in chains
	edits       Edits
	bufferLimit int64
	retry       *RetryPolicy
	mirrors     []Mirror
	host        *routev3.VirtualHost
}

// levelConfig is what tables, virtual hosts, routes and weighted clusters have in common.
type levelConfig interface {
	editsConfig
	GetTypedPerFilterConfig() map[string]*anypb.Any
}

// below adds the header edits and filter configuration of a more specific level.
func (l level) below(r config.Report, cfg levelConfig, fields filter.Level) level {
	l.edits = l.edits.with(r, cfg, l.specificWins)
	if s := (chain.Scope{Level: fields, Configs: cfg.GetTypedPerFilterConfig()}); !s.Empty() {
		l.table.scopes = append(l.table.scopes, scope{s, l.chain})
		l.chains = append(l.chains, l.chains[l.chain].Below(&s, r))
		l.chain = len(l.chains) - 1
	}
	return l
}

// Chains are the filters of one connection manager at each level of a table. The first is the manager's own, and a route's
// or target's Chain is an index.
type Chains []*chain.Chain

// scope says how to make one of the [Chains] from an earlier one.
type scope struct {
	chain.Scope
	parent int
}

// Chains follows the filters of another connection manager down the table. They must be configured as those with which
// it was compiled, so the report finds what it found then.
func (t *Table) Chains(own *chain.Chain, r config.Report) Chains {
	chains := Chains{own}
	for i := range t.scopes {
		s := &t.scopes[i]
		chains = append(chains, chains[s.parent].Below(&s.Scope, r))
	}
	return chains
}
