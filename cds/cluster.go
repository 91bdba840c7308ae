package cds

import (
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/eds"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/extension"
)

// cluster is one version of a cluster.
type cluster struct {
	*upstream.Version // nil if the resource is not well formed
	endpoints         eds.Subscription
	needs             *needs // nil once admitted
	model             *model // of which it is a copy, or nil; only this keeps that alive
	unfollow          func() // set for a closed cluster that names an assignment or a secret
}

// needs is what Build passes on to Admit.
type needs struct {
	assignment eds.Need
	assigned   bool
	secrets    sds.Needs
	unused     sds.Needs // the secrets of extensions that are lacking
}

// subscription returns nil for nil.
func (c *cluster) subscription() *eds.Subscription {
	if c == nil {
		return nil
	}
	return &c.endpoints
}

// Rebind makes it a [warm.Rebinder].
func (c *cluster) Rebind(wire packed.Bytes) {
	if c.Version != nil {
		c.Version.Rebind(wire)
	}
}

func (c *cluster) close() {
	c.endpoints.Close()
	if c.unfollow != nil {
		c.unfollow()
	}
	if c.Version != nil {
		c.Close()
	}
}

// driver is the [warm.Driver] for clusters.
type driver struct{ manager *Manager }

func (d driver) Build(name string, wire []byte, r config.Report) *cluster {
	b := d.manager.models.build(d.manager.upstream, name, wire, r)
	if b.version == nil {
		if r.Valid() { // it is only too large to decode
			return d.BuildClosed(name, wire, r)
		}
		return d.remains(name, b.remains, r.Fork())
	}
	c := &cluster{Version: b.version, model: b.model, needs: new(needs)}
	if assigned, ok := b.source.(extension.Assigned); ok {
		c.needs.assigned = passes(r, func(r config.Report) { c.needs.assignment = d.manager.assignments.Resolve(name, assigned, r) })
	}
	c.needs.secrets = d.resolveSecrets(b.version, r)
	if r.Err() != nil && r.Valid() {
		c.needs.unused = d.manager.secrets.Mentioned(wire, c.needs.secrets)
	}
	c.CloseForLackingSockets(r)
	return c
}

// resolveSecrets returns none if some cannot be asked for.
func (d driver) resolveSecrets(v *upstream.Version, r config.Report) (secrets sds.Needs) {
	if !passes(r, func(r config.Report) { secrets = d.manager.secrets.Resolve(v.Secrets(), r.At("transport_socket")) }) {
		return nil
	}
	return secrets
}

// passes adds the findings of a check to r, and reports whether it found no fault. Only a report with faults needs a fork for that.
func passes(r config.Report, check func(config.Report)) bool {
	own := r
	if r.Err() != nil {
		own = r.Fork()
		defer r.Merge(own)
	}
	check(own)
	return own.Err() == nil
}

// remains is what Follow needs of a cluster that is not well formed, or nil.
func (d driver) remains(name string, cfg *clusterv3.Cluster, r config.Report) *cluster {
	n := new(needs)
	if cfg.GetType() == clusterv3.Cluster_EDS && r.Validate(cfg.GetEdsClusterConfig()) {
		n.assignment = d.manager.assignments.Resolve(name, eds.Source(cfg), r)
		n.assigned = r.Err() == nil
	}
	sockets := &clusterv3.Cluster{Name: name, TransportSocket: cfg.GetTransportSocket(), TransportSocketMatches: cfg.GetTransportSocketMatches()}
	if r.Validate(sockets) {
		version, _ := d.manager.upstream.Build(sockets, nil, r)
		n.secrets = d.resolveSecrets(version, r)
	}
	if !n.any() {
		return nil
	}
	return &cluster{needs: n}
}

func (d driver) Admit(candidate *warm.Candidate, c, active, warming *cluster, static bool) (initmgr.Phase, error) {
	n := c.needs
	c.needs = nil
	c.Admit()
	if c.Closed() { // it waits for nothing, so that what served before stops at once
		if n.any() {
			c.unfollow = d.manager.env.FollowFrom(n.phase(static), func(follower *warm.Candidate) { d.mention(follower, n) })
		}
		return n.phase(static), nil
	}
	if n.assigned {
		d.manager.assignments.Subscribe(&c.endpoints, candidate, c.Version, n.assignment, active.subscription(), warming.subscription())
	}
	if what, timeout := c.Discovery(); what != "" {
		candidate.Await(initmgr.Wait{Kind: what}, timeout, c.Discover)
	}
	d.manager.secrets.Want(candidate, n.secrets)
	if timeout := c.CheckTimeout(); timeout > 0 {
		candidate.AwaitLast(initmgr.Wait{Kind: "first health checks"}, timeout, func(report func(error)) {
			c.Check(func() { report(nil) })
		})
	}
	return n.phase(static), nil
}

// Follow keeps a rejected cluster's assignment and secrets among those that are asked for.
func (d driver) Follow(candidate *warm.Candidate, rejected *cluster) initmgr.Phase {
	n := rejected.needs
	if n == nil {
		return initmgr.Primary
	}
	d.mention(candidate, n)
	return n.phase(false)
}

// mention has a follower ask for what a cluster names, although that will not serve.
func (d driver) mention(follower *warm.Candidate, n *needs) {
	if n.assigned {
		d.manager.assignments.Follow(follower, n.assignment)
	}
	d.manager.secrets.Want(follower, n.secrets)
	d.manager.secrets.Follow(follower, n.unused)
}

func (n *needs) any() bool { return n.assigned || len(n.secrets)+len(n.unused) > 0 }

func (n *needs) phase(static bool) initmgr.Phase {
	switch secondary := n.assigned && !n.assignment.FromFile(); {
	case static && secondary:
		return initmgr.StaticSecondary
	case static:
		return initmgr.StaticPrimary
	case secondary:
		return initmgr.Secondary
	default:
		return initmgr.Primary
	}
}

func (driver) Activate(c, old *cluster) error {
	c.Activate()
	c.endpoints.Activated(old.subscription())
	if old != nil {
		old.close()
	}
	return nil
}

func (driver) Discard(c *cluster) { c.close() }

func (driver) Remove(c *cluster) { c.close() }
