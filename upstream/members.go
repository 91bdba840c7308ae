package upstream

import (
	"iter"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// member is a host as the balancer sees it. A published list of members never changes.
type member = lb.Member[*Host]

// listing is an endpoint that the cluster's source of hosts names.
type listing struct {
	endpoint *assignment.Endpoint
	group    *assignment.Group
	origin   int32
}

func listings(a *assignment.Assignment) iter.Seq[listing] {
	return func(yield func(listing) bool) {
		for i := range a.Groups {
			g := &a.Groups[i]
			for j := range g.Endpoints {
				if !yield(listing{endpoint: &g.Endpoints[j], group: g}) {
					return
				}
			}
		}
	}
}

// numbered is listings for a load_assignment, in which each endpoint is its own origin. So an address can come twice.
func numbered(a *assignment.Assignment) iter.Seq[listing] {
	return func(yield func(listing) bool) {
		var origin int32
		for l := range listings(a) {
			if l.origin, origin = origin, origin+1; !yield(l) {
				return
			}
		}
	}
}

// identity is what makes two listings the same host.
type identity struct {
	address assignment.Address
	origin  int32
}

func (v *Version) identify(e *assignment.Endpoint, origin int32) identity {
	if v.dns != nil && v.dns.logical { // one host, whatever its address
		return identity{}
	}
	return identity{e.Address, origin}
}

// members returns the current hosts. Call it on any goroutine.
func (v *Version) members() []member {
	if v.originalDst != nil {
		return v.originalDst.members()
	}
	v.wake()
	if list := v.listed.Load(); list != nil {
		return *list
	}
	return nil
}

// reconcile makes the hosts those of about size listings. A host that stays keeps all that is known about it.
func (v *Version) reconcile(size int, listed iter.Seq[listing]) {
	old, now := v.members(), time.Now()
	known := make(map[identity]*member, max(size, len(old)))
	for i := range old {
		m := &old[i]
		m.Host.seen = false
		known[v.identify(m.Endpoint, m.Host.origin)] = m
	}

	next, changed := make([]member, 0, size), false
	for l := range listed {
		id := v.identify(l.endpoint, l.origin)
		switch m := known[id]; {
		case m == nil:
			next, changed = append(next, member{Host: &Host{origin: l.origin}, Since: now}), true
			known[id] = &next[len(next)-1]
		case m.Host.seen: // of duplicates the first wins
			continue
		default:
			next = append(next, *m)
		}
		v.relist(next[len(next)-1].Host, l)
	}

	var dropped []*Host
	for _, m := range old {
		switch h := m.Host; {
		case h.seen:
		case v.lingers(h):
			h.leaving = true
			next = append(next, m)
		default:
			dropped = append(dropped, h)
		}
	}
	v.commit(next)
	v.finishChange(dropped, changed)
}

// relist points a new or known host at its latest listing.
func (v *Version) relist(h *Host, l listing) {
	was, wasIn := h.endpoint.Swap(l.endpoint), h.group.Swap(l.group)
	h.seen, h.leaving = true, false
	if was != nil && h.used.Load() != nil &&
		v.connector.socketFor(was.Metadata, wasIn.Metadata) != v.connector.socketFor(l.endpoint.Metadata, l.group.Metadata) {
		h.dropPools() // a host that now wants TLS must not go on getting plaintext
	}
	if v.checks != nil {
		v.relistCheck(h, was, wasIn)
	}
}

// lingers reports whether a host that is no longer listed goes on serving until it fails a check.
func (v *Version) lingers(h *Host) bool {
	status := h.endpoint.Load().Health
	return h.check != nil && h.check.Healthy && !v.removeAtOnce &&
		status != corev3.HealthStatus_UNHEALTHY && status != corev3.HealthStatus_TIMEOUT
}

// finishChange follows a commit that left out the dropped hosts, and may have added others.
func (v *Version) finishChange(dropped []*Host, added bool) {
	for _, h := range dropped {
		v.retire(h)
	}
	if len(dropped) == 0 && !added {
		return
	}
	v.cluster.updates.membership++
	if v.policy.CloseOnHostChange {
		for _, m := range v.members() {
			m.Host.eachPool((*pool.Pool).Recycle)
		}
	}
}

// retire lets go of a host that picks no longer find. What it carries runs to its end.
func (v *Version) retire(h *Host) {
	h.gone.Store(true)
	h.eachPool((*pool.Pool).Drain)
	v.stopCheck(h)
	v.readmit(h)
	if n := h.dones.Load(); n > 0 {
		v.cluster.count().retiredDones += n
	}
}

// healthChanged has the hosts published after the loop's current batch, so that many results cost one update.
func (v *Version) healthChanged() {
	if v.dirty {
		return
	}
	v.dirty = true
	v.manager.loop.Defer(v.flush)
}

// flush publishes pending changes of health, and lets go of lingering hosts that have failed.
func (v *Version) flush() {
	if !v.dirty || v.closed {
		return
	}
	var dropped []*Host
	v.commit(slices.DeleteFunc(slices.Clone(v.members()), func(m member) bool {
		over := m.Host.leaving && !v.lingers(m.Host)
		if over {
			dropped = append(dropped, m.Host)
		}
		return over
	}))
	v.finishChange(dropped, false)
}

// commit fills in the members from their hosts, and hands them to the data path.
func (v *Version) commit(next []member) {
	for i := range next {
		m, h := &next[i], next[i].Host
		m.Endpoint, m.Group, m.Health = h.endpoint.Load(), h.group.Load(), v.judge(h)
		if h.check != nil {
			m.Since = h.check.since
		}
	}
	v.dirty = false
	v.listed.Store(&next)
	v.balancer.Update(next, v.assigned)
	v.published()
}

// published follows each change of the hosts or their health.
func (v *Version) published() {
	v.drops.Store(v.assigned.DropPerMillion)
	if v.cluster.serving.Load() == v {
		v.manager.hostUpdates++
	}
	v.announce()
}

// judge sums up what the control plane, active checks and outlier detection say about a host.
func (v *Version) judge(h *Host) lb.Health {
	listed, c := listedHealth(h.endpoint.Load()), h.check
	switch {
	case listed == lb.Excluded, c != nil && (c.Excluded || c.pending && v.policy.IgnoreNewHosts):
		return lb.Excluded
	case listed == lb.Unhealthy, c != nil && !c.Healthy, h.ejected():
		return lb.Unhealthy
	case c != nil && c.Degraded:
		return lb.Degraded
	}
	return listed
}

// listedHealth is what the control plane says about an endpoint.
func listedHealth(e *assignment.Endpoint) lb.Health {
	switch e.Health {
	case corev3.HealthStatus_DRAINING:
		return lb.Excluded
	case corev3.HealthStatus_UNHEALTHY, corev3.HealthStatus_TIMEOUT:
		return lb.Unhealthy
	case corev3.HealthStatus_DEGRADED:
		return lb.Degraded
	default:
		return lb.Healthy
	}
}

// shun deals with the connections of a host that has just failed its checks or been ejected.
func (v *Version) shun(h *Host) {
	if v.cutOnFail {
		h.cut()
	} else {
		h.eachPool((*pool.Pool).Recycle)
	}
}
