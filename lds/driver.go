package lds

import (
	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
)

// driver is the manager as a [warm.Driver], which keeps these methods out of the public API.
type driver struct{ manager *Manager }

func (d driver) Build(name string, wire []byte, r config.Report) *listener {
	return d.manager.build(name, wire, r)
}

func (d driver) BuildClosed(name string, wire []byte, r config.Report) *listener {
	return d.manager.buildClosed(name, wire, r.With(Fields))
}

func (d driver) Admit(c *warm.Candidate, l, active, warming *listener, _ bool) (initmgr.Phase, error) {
	if err := d.manager.claim(c, l); err != nil {
		return 0, warm.Transient(err)
	}
	l.admitted = true // on an error Discard follows, and undoes this much
	if l.front.binds && !d.manager.stopped.covers(l) {
		if err := d.manager.hold(l, active, warming); err != nil {
			return 0, warm.Transient(err)
		}
	}
	var mentioned []needs
	declare := func(n needs, closed bool) {
		if closed {
			mentioned = append(mentioned, n)
			return
		}
		l.routes = append(l.routes, d.manager.await(c, n)...)
		if n.unused != nil {
			mentioned = append(mentioned, needs{unused: n.unused})
		}
	}
	for _, chain := range l.chains {
		declare(chain.needs, chain.closed || l.closed)
	}
	declare(l.front.needs, l.closed)
	if mentioned != nil {
		l.unfollow = d.manager.env.Follow(func(c *warm.Candidate) { d.manager.mention(c, mentioned) })
	}
	return initmgr.Listeners, nil
}

func (d driver) Follow(c *warm.Candidate, l *listener) initmgr.Phase {
	parts := []needs{l.front.needs}
	for _, chain := range l.chains {
		parts = append(parts, chain.needs)
	}
	d.manager.mention(c, parts)
	return initmgr.Listeners
}

func (d driver) Activate(l, old *listener) error {
	if err := d.manager.claims.check(l, func(rival *listener) bool { return rival.version == nil }); err != nil {
		return warm.Transient(err) // it gave up waiting for the address
	}
	if d.manager.accepting {
		if err := d.manager.listen(l); err != nil {
			return warm.Transient(err)
		}
	}
	l.version = d.manager.set.Get(l.name).Warming
	d.manager.signal(l)
	l.front.current.Store(l)
	l.attach()
	d.manager.callable.replace(old, l)
	if d.manager.stopped.covers(l) {
		d.manager.serving.replace(old, nil)
	} else {
		d.manager.serving.replace(old, l)
	}
	if old != nil {
		d.manager.retire(old, l)
	}
	return nil
}

func (d driver) Discard(l *listener) {
	d.manager.release(l, nil)
	for i := 0; l.admitted && i < len(l.chains); i++ { // it may have been the last owner of a chain that once served
		d.manager.followWhileDraining(l.chains[i])
	}
}

func (d driver) Remove(l *listener) {
	d.manager.serving.replace(l, nil)
	d.manager.callable.replace(l, nil)
	d.manager.retire(l, nil)
}
