package lds

import (
	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/lds/internal/rds"
)

// driver is the manager as a [warm.Driver], which keeps these methods out of the public API.
type driver struct{ *Manager }

func (d driver) Build(name string, wire []byte, r config.Report) *listener {
	return d.build(name, wire, r)
}

func (d driver) BuildClosed(name string, wire []byte, r config.Report) *listener {
	return d.buildClosed(name, wire, r.With(Fields))
}

func (d driver) Admit(c *warm.Candidate, l, active, warming *listener, _ bool) (initmgr.Phase, error) {
	if err := d.claim(c, l); err != nil {
		return 0, warm.Transient(err)
	}
	l.admitted = true // on an error Discard follows, and undoes this much
	if l.front.binds && !d.stopped.covers(l) {
		if err := d.hold(l, active, warming); err != nil {
			return 0, warm.Transient(err)
		}
	}
	var closed []needs
	for _, chain := range l.chains {
		if chain.closed || l.closed {
			closed = append(closed, chain.needs)
		} else {
			l.routes = append(l.routes, d.await(c, chain.needs)...)
		}
	}
	if l.closed {
		closed = append(closed, l.front.needs)
	} else {
		l.routes = append(l.routes, d.await(c, l.front.needs)...)
	}
	if closed != nil {
		l.unfollow = d.env.Follow(func(c *warm.Candidate) { d.mention(c, closed) })
	}
	return initmgr.Listeners, nil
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

func (d driver) Follow(c *warm.Candidate, l *listener) initmgr.Phase {
	parts := []needs{l.front.needs}
	for _, chain := range l.chains {
		parts = append(parts, chain.needs)
	}
	d.mention(c, parts)
	return initmgr.Listeners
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
	}
}

func (d driver) Activate(l, old *listener) error {
	if err := d.claims.check(l, func(rival *listener) bool { return rival.version == nil }); err != nil {
		return warm.Transient(err) // it gave up waiting for the address
	}
	if d.accepting {
		if err := d.listen(l); err != nil {
			return warm.Transient(err)
		}
	}
	l.version = d.set.Get(l.name).Warming
	d.signal(l)
	l.front.current.Store(l)
	l.attach()
	d.callable.replace(old, l)
	if d.stopped.covers(l) {
		d.serving.replace(old, nil)
	} else {
		d.serving.replace(old, l)
	}
	if old != nil {
		d.retire(old, l)
	}
	return nil
}

func (d driver) Discard(l *listener) {
	d.release(l, nil)
	for i := 0; l.admitted && i < len(l.chains); i++ { // it may have been the last owner of a chain that once served
		d.followWhileDraining(l.chains[i])
	}
}

func (d driver) Remove(l *listener) {
	d.serving.replace(l, nil)
	d.callable.replace(l, nil)
	d.retire(l, nil)
}

// retire takes l out of service. What its successor, if it has one, does not share begins to drain.
func (m *Manager) retire(l, successor *listener) {
	l.detach(successor)
	r := &retired{name: l.name, version: l.version, inPlace: successor != nil && successor.front == l.front}
	if r.inPlace {
		m.counts.inPlace++
	} else {
		for _, c := range l.chains { // connections that are still being inspected will want them
			c.enter()
			l.front.onEnd(c.leave)
		}
	}
	m.release(l, func(s *scope) {
		r.left++
		m.draining[r] = struct{}{}
		s.onEnd(func() {
			m.env.Loop.Post(func() {
				r.left--
				if r.left == 0 {
					delete(m.draining, r)
				}
			})
		})
	})
	for _, c := range l.chains {
		m.followWhileDraining(c)
	}
}

// followWhileDraining keeps the route tables and discovered filters of a chain current if no version has it any more, but connections do.
func (m *Manager) followWhileDraining(c *chain) {
	if c.closed || c.unfollow != nil || len(c.needs.routes)+len(c.needs.feeds) == 0 || !c.enter() {
		return
	}
	defer c.leave()
	if c.owned() {
		return
	}
	c.unfollow = m.env.Follow(func(follower *warm.Candidate) { m.keepCurrent(follower, c.needs) })
	c.onEnd(func() { m.env.Loop.Post(c.unfollow) })
}

// retired is a version that still has connections. It belongs to the loop.
type retired struct {
	name    string
	version *warm.Version[*listener]
	inPlace bool // only some of its chains are draining
	left    int  // scopes that have not ended
}

// release gives up all that l holds. It touches the loop's state only if l was admitted.
func (m *Manager) release(l *listener, draining func(*scope)) {
	if l.admitted {
		m.unclaim(l)
		m.letGo(l)
		l.routes = nil
		if l.unfollow != nil {
			l.unfollow()
		}
	}
	for _, c := range l.chains {
		c.disown(draining)
	}
	l.front.disown(draining)
}
