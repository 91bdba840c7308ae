package lds

import (
	"context"
	"time"

	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/lds/internal/overload"
)

// lastChance is the least that Shutdown gives connections whose drain time has run out before.
const lastChance = time.Second

// reach says which listeners an order applies to. A later order can only widen it.
type reach uint8

const (
	nothing reach = iota
	inboundOnly
	everything
)

func (r reach) covers(l *listener) bool {
	return r == everything || r == inboundOnly && l.front.inbound
}

// DrainOptions are the parameters of the admin path /drain_listeners.
type DrainOptions struct {
	InboundOnly bool // leave alone the listeners whose traffic_direction is not INBOUND
	Graceful    bool // go on accepting for the drain time
	SkipExit    bool // go on accepting for good
}

// Drain sends the drain signal and closes sockets, also for listeners that are added later. It closes no connection.
func (m *Manager) Drain(opts DrainOptions) {
	r := everything
	if opts.InboundOnly {
		r = inboundOnly
	}
	m.signalled = max(m.signalled, r)
	m.signalAll()
	switch {
	case opts.SkipExit:
	case !opts.Graceful:
		m.stop(r)
	case r > m.stopped && m.stopTimers[r] == nil:
		m.stopTimers[r] = m.env.Loop.AfterFunc(m.config.DrainTime, func() { m.stop(r) })
	}
}

// SetHealthy follows /healthcheck/fail and /healthcheck/ok. While the server is not healthy, the drain signal is sent on
// all listeners but those with drain_type MODIFY_ONLY.
func (m *Manager) SetHealthy(healthy bool) {
	m.unhealthy.Store(!healthy)
	m.signalAll()
}

// Shutdown closes every socket, sends the drain signal, and returns as soon as no connection is left. Those that outlast
// the drain time are cut; it counts from when they got the signal, which may have been earlier. If ctx ends first, it
// returns ctx's error. Call it off the control goroutine, and Close afterwards.
func (m *Manager) Shutdown(ctx context.Context) error {
	var handOvers []<-chan struct{}
	m.env.Loop.Do(func() {
		m.Drain(DrainOptions{})
		handOvers = m.handOvers
		for p := range m.set.All() {
			if p.Active == nil {
				continue
			}
			p.Active.Value.front.limitDrain(lastChance)
			for _, c := range p.Active.Value.chains {
				c.limitDrain(lastChance)
			}
		}
	})
	limit := time.AfterFunc(m.config.DrainTime, m.closeAll)
	defer limit.Stop()
	for _, done := range handOvers {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	m.stopping.send()
	select {
	case <-m.finished():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Manager) signalAll() {
	for p := range m.set.All() {
		if p.Active != nil {
			m.signal(p.Active.Value)
		}
	}
}

func (m *Manager) signal(l *listener) {
	leave := m.signalled.covers(l) || m.unhealthy.Load() && !l.front.ignoresHealth ||
		l.front.overload.State(overload.DisableKeepAlive) > 0
	l.front.askToLeave(leave)
	for _, c := range l.chains {
		c.askToLeave(leave)
	}
}

// stop closes the sockets of the listeners in reach, and hands them no more redirected connections.
func (m *Manager) stop(r reach) {
	before := m.stopped
	m.stopped = max(before, r)
	for pending, timer := range m.stopTimers {
		if pending <= r {
			timer.Stop()
		}
	}
	for p := range m.set.All() {
		for _, v := range []*warm.Version[*listener]{p.Active, p.Warming} {
			if v == nil || !r.covers(v.Value) || before.covers(v.Value) {
				continue
			}
			if v == p.Active {
				m.counts.stopped++
				m.serving.replace(v.Value, nil)
				m.stopAccepting(v.Value)
			}
			m.letGo(v.Value)
		}
	}
}
