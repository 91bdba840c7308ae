package lds

import (
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/lds/internal/rds"
)

// needs is what a filter chain waits for and is kept current with. Each listener version that has the chain declares
// them anew.
type needs struct {
	routes    []*rds.Watch
	secrets   []sds.Needs
	verifiers []*secret.Holder // of [FilterContext.Verifier]
	gates     []*gate
	feeds     []fed
	unused    sds.Needs // the secrets of extensions that are lacking or skipped
}

// fed is a part of a filter that the control plane keeps current.
type fed interface {
	// want makes c wait for it, and delivers its updates for as long as c's version lives.
	want(c *warm.Candidate)
	// mention has a follower ask for it, and builds nothing.
	mention(c *warm.Candidate)
}

func (n *needs) add(more needs) {
	n.feeds, n.verifiers = append(n.feeds, more.feeds...), append(n.verifiers, more.verifiers...)
	n.routes, n.secrets, n.gates = append(n.routes, more.routes...), append(n.secrets, more.secrets...), append(n.gates, more.gates...)
}

// keepCurrent has c get the updates that a filter follows after it has left service, for as long as connections use it.
func (m *Manager) keepCurrent(c *warm.Candidate, n needs) (routes []rds.Use) {
	for _, w := range n.routes {
		routes = append(routes, m.routes.Want(c, w))
	}
	for _, f := range n.feeds {
		f.want(c)
	}
	return routes
}

// await makes c wait for what a part of a listener needs.
func (m *Manager) await(c *warm.Candidate, n needs) []rds.Use {
	routes := m.keepCurrent(c, n)
	for _, secrets := range n.secrets {
		m.secrets.Want(c, secrets)
	}
	for _, g := range n.gates {
		g.declare(c)
	}
	return routes
}

// mention has a follower ask for what these parts name, although they will not serve.
func (m *Manager) mention(c *warm.Candidate, parts []needs) {
	for _, part := range parts {
		for _, w := range part.routes {
			m.routes.Mention(c, w)
		}
		for _, f := range part.feeds {
			f.mention(c)
		}
		for _, needs := range part.secrets {
			m.secrets.Want(c, needs)
		}
		m.secrets.Follow(c, part.unused)
	}
}
