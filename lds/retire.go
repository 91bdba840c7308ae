package lds

import "github.com/hearth/hearth/internal/control/warm"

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
