package upstream

import (
	"slices"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// balanced is hosts that come as lists of endpoints, and among which a balancer picks.
type balanced struct {
	// Fixed by Build.
	*Version
	balancer    *lb.Balancer[*Host]
	checks      *checks    // nil without active checks
	ejections   *ejections // nil without outlier detection
	watcher     *watcher   // nil unless the source is watched
	serviceName string

	dormant     dormancy
	listed      atomic.Pointer[listing]
	watchdog    atomic.Pointer[watchdog] // nil until a foreign policy is called
	assigned    *assignment.Assignment   // as configured or last received; owned by the loop
	loadStreams map[*Host]loadStream     // owned by the loop
	drops       atomic.Uint32            // per million

	subscribed   bool // its source is assigned; fixed by Build
	removeAtOnce bool // ignore_health_on_host_removal; fixed by Build
	dirty        bool // a host's health has changed since the hosts were last published; owned by the loop
}

// listing returns nil before the first endpoints.
func (b *balanced) listing() *listing {
	b.wake()
	return b.listed.Load()
}

func (b *balanced) members() []member { return b.listing().members() }

func (b *balanced) start() {
	if b.watcher != nil {
		b.assigned = b.watcher.merge()
	}
	if b.assigned != nil {
		b.reconcile()
	}
}

func (b *balanced) stop() {
	b.stopLoadStreams()
	if b.watcher != nil {
		b.watcher.stop()
	}
	if b.ejections != nil {
		b.ejections.timer.Stop()
	}
	for _, m := range b.members() { // this wakes it, so that a pick under way cannot make hosts that stay unretired
		if m.Host.version.Load() == b.Version {
			b.retire(m.Host)
		}
	}
	b.balancer.Close()
	b.keepBalancerCounts()
}

func (b *balanced) assign(a *assignment.Assignment) error {
	if a.Equal(b.assigned) {
		if _, ok := b.swapDormant(a); ok { // which lets the older bytes go
			b.assigned = a
		}
		b.cluster.updates.noRebuild++
		return nil
	}
	if err := b.checkPriorities(a); err != nil {
		return err
	}
	b.assigned = a
	if a.Len() == 0 {
		b.cluster.updates.empty++
	}
	if !b.assignDormant(a) {
		b.reconcile()
	}
	return nil
}

// finishChange follows a commit that left out the dropped hosts, and may have added others.
func (b *balanced) finishChange(dropped []*Host, added bool) {
	index := b.listed.Load().parts
	for _, h := range dropped {
		if index != nil {
			delete(index.addresses, h.endpoint.Load().Address)
		}
		b.retire(h)
	}
	if len(dropped) == 0 && !added {
		return
	}
	b.cluster.updates.membership++
	b.hostSetChanged()
}

func (b *balanced) hostSetChanged() {
	if b.policy.CloseOnHostChange {
		for _, m := range b.members() {
			m.Host.recycleConnections()
		}
	}
}

func (b *balanced) retire(h *Host) {
	b.stopCheck(h)
	b.readmit(h)
	b.Version.retire(h)
}

// healthChanged has the hosts published after the loop's current batch, so that many results cost one update.
func (b *balanced) healthChanged() {
	if b.dirty {
		return
	}
	b.dirty = true
	b.manager.loop.At(loop.Publish, b.flush)
}

// flush publishes pending changes of health, and lets go of lingering hosts that have failed.
func (b *balanced) flush() {
	if !b.dirty || b.ended {
		return
	}
	var dropped []*Host
	b.revise(func(members []member) []member {
		return slices.DeleteFunc(members, func(m member) bool {
			over := m.Host.leaving() && !b.lingers(m.Host)
			if over {
				dropped = append(dropped, m.Host)
			}
			return over
		})
	})
	b.finishChange(dropped, false)
}

// revise commits the present members, after edit has had a copy of each block's.
func (b *balanced) revise(edit func([]member) []member) {
	next := new(listing)
	if was := b.listing(); was != nil {
		next.blocks, next.parts = slices.Clone(was.blocks), was.parts
	}
	for i, old := range next.blocks {
		if members := b.refresh(edit(slices.Clone(old.Members))); !slices.Equal(members, old.Members) {
			next.blocks[i] = &block{Members: members}
		}
	}
	b.commit(next)
}

// refresh fills in members from their hosts, and returns them.
func (b *balanced) refresh(members []member) []member {
	for i := range members {
		m, h := &members[i], members[i].Host
		m.Endpoint, m.Group = h.endpoint.Load(), h.group.Load()
		m.Health = b.judge(h)
		b.restand(h)
		if c := h.check; c != nil && !c.since.IsZero() && (m.Since == nil || c.since.After(*m.Since)) {
			m.Since = new(c.since)
		}
	}
	return members
}

// commit hands a listing to the data path.
func (b *balanced) commit(next *listing) {
	b.dirty = false
	b.listed.Store(next)
	b.balancer.Update(next.blocks, b.assigned)
	b.published()
}

// published follows each change of the hosts or their health.
func (b *balanced) published() {
	b.drops.Store(b.assigned.DropPerMillion)
	if b.cluster.serving.Load() == b.Version {
		b.manager.hostUpdates++
		b.notePanic()
	}
	b.announce()
}

// judge sums up what the control plane, active checks and outlier detection say about a host.
func (b *balanced) judge(h *Host) lb.Health {
	listed, c := listedHealth(h.endpoint.Load()), h.check
	switch {
	case listed == lb.Excluded, c != nil && (c.Excluded || c.pending && b.policy.IgnoreNewHosts):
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

// hostFailed deals with the connections of a host that has just failed its checks or been ejected. As in Envoy, HTTP
// requests under way finish whatever the setting.
func (b *balanced) hostFailed(h *Host) {
	h.recycleConnections()
	if b.cutOnFail {
		h.cutConnections()
	}
}
