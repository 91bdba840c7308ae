package upstream

import (
	"time"

	"github.com/hearth/hearth/upstream/internal/lb"
)

func (b *balanced) succeed(before hostSet) {
	if b.watcher != nil {
		b.watcher.start()
	}
	b.startChecks()
	if old, ok := before.(*balanced); ok && b.assigned != nil {
		b.takeOver(old)
	}
	if b.checks != nil {
		for _, m := range b.members() {
			b.startCheck(m.Host)
		}
	}
	b.flush()
}

// takeOver keeps what the serving set knows of its hosts. Those that were never made have nothing to pass on, except when
// their health changed, and that they are not new.
func (b *balanced) takeOver(old *balanced) {
	if b.succeedDormant(old) {
		return
	}
	if _, changes := old.dormant.read(); changes != nil || old.listed.Load() != nil || b.policy.UsesSince {
		b.inherit(old)
	}
}

// inherit swaps the set's stand-ins for the hosts of the serving set that have their identities.
func (b *balanced) inherit(old *balanced) {
	serving, now := old.members(), new(time.Now())
	known, kept := old.newRoster(serving), 0
	sameConnections, sameChecks := b.agrees(old.Version, connectionFields), b.agrees(old.Version, checkFields)
	b.inheritEjections(old)
	swap := func(m *member, was member) {
		standIn, h := m.Host, was.Host
		if b.ejections == nil {
			old.readmit(h)
		}
		h.moveTo(b.Version, m.Endpoint, m.Group)
		if !sameConnections || b.reroutes(h, was.Endpoint, was.Group) {
			h.dropConnections()
		}
		b.inheritCheck(old, was, standIn, sameChecks)
		if h.check != nil && was.Health < lb.Unhealthy {
			h.check.since = time.Time{} // a first result under new settings is no recovery
		}
		m.Host, m.Since = h, age(was, m.Endpoint, now)
		kept++
	}
	b.revise(func(next []member) []member {
		for i := range next {
			if j := known.claim(b.identify(next[i].Endpoint)); j >= 0 {
				swap(&next[i], serving[j])
			}
		}
		return next
	})
	if kept < max(len(serving), b.listing().size()) {
		b.hostSetChanged()
	}
}

// inheritCheck gives a host that has just moved to b its own check if that still applies, and otherwise its stand-in's.
func (b *balanced) inheritCheck(old *balanced, was member, standIn *Host, sameChecks bool) {
	h := was.Host
	if sameChecks && h.check != nil && standIn.check != nil {
		b.stopCheck(standIn)
		b.adoptCheck(h)
		b.relistCheck(h, was.Endpoint, was.Group)
		return
	}
	old.stopCheck(h)
	h.check, standIn.check = standIn.check, nil
	b.adoptCheck(h)
	if h.check != nil && !h.check.pending && !h.check.Healthy && was.Health < lb.Unhealthy {
		b.hostFailed(h)
	}
}

func (b *balanced) adoptCheck(h *Host) {
	if h.check != nil && h.check.session != nil {
		b.checks.checker.Adopt(h.check.session, b.checkTarget(h))
	}
}

// borrowResults gives the hosts of a warming set the results that the serving set has for them. Under the same settings
// those need no check before the set serves.
func (b *balanced) borrowResults() {
	serving := b.cluster.serving.Load()
	if serving == nil || serving == b.Version {
		return
	}
	old := serving.balanced()
	if old == nil || old.checks == nil {
		return
	}
	members, same := old.members(), b.agrees(serving, checkFields)
	known := old.newRoster(members)
	for _, m := range b.members() {
		j := known.claim(b.identify(m.Endpoint))
		if j < 0 || m.Host.check == nil || !sameCheckTarget(m.Endpoint, members[j].Endpoint) {
			continue
		}
		if theirs := members[j].Host.check; theirs != nil && !theirs.pending {
			*m.Host.check = hostCheck{Result: theirs.Result, judged: true, pending: !same, borrowed: same}
			b.healthChanged()
		}
	}
}

// inheritEjections goes on with the serving set's detector, and with its interval.
func (b *balanced) inheritEjections(old *balanced) {
	e, was := b.ejections, old.ejections
	if e == nil || was == nil || was.detector == nil {
		return
	}
	e.detector = was.detector
	e.detector.Reconfigure(e.config)
	if was.timer != nil {
		b.sweepAfter(min(time.Until(*was.due), e.config.Interval))
	}
}
