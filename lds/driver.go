package lds

import (
	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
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
			continue
		}
		l.routes = append(l.routes, d.await(c, chain.needs)...)
		if chain.needs.unused != nil {
			closed = append(closed, needs{unused: chain.needs.unused})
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

func (d driver) Follow(c *warm.Candidate, l *listener) initmgr.Phase {
	parts := []needs{l.front.needs}
	for _, chain := range l.chains {
		parts = append(parts, chain.needs)
	}
	d.mention(c, parts)
	return initmgr.Listeners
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
