package upstream

import (
	"slices"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// member is a host as the balancer sees it. A published list of members never changes.
type member = lb.Member[*Host]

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
	listed      atomic.Pointer[[]member]
	byAddress   atomic.Pointer[addressIndex] // nil until a request names a host
	assigned    *assignment.Assignment       // as configured or last received; owned by the loop
	loadStreams map[*Host]loadStream         // owned by the loop
	drops       atomic.Uint32                // per million

	subscribed   bool // its source is assigned; fixed by Build
	removeAtOnce bool // ignore_health_on_host_removal; fixed by Build
	dirty        bool // a host's health has changed since the hosts were last published; owned by the loop
}

func (b *balanced) members() []member {
	b.wake()
	if list := b.listed.Load(); list != nil {
		return *list
	}
	return nil
}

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

// identify returns what makes two endpoints the same host.
func (b *balanced) identify(e *assignment.Endpoint) assignment.Address {
	if b.watcher != nil && !b.watcher.logical.IsZero() {
		return b.watcher.logical
	}
	return e.Address
}

// roster finds the members of one list by their identities. Those that share one are found in their order.
type roster struct {
	first map[assignment.Address]int32
	next  []int32 // by member: the next of its identity, or one of the constants below
}

const (
	nobody  = -1
	claimed = -2
)

func (b *balanced) newRoster(members []member, room int) roster {
	r := roster{make(map[assignment.Address]int32, max(room, len(members))), make([]int32, len(members))}
	for i := len(members) - 1; i >= 0; i-- {
		id := b.identify(members[i].Endpoint)
		later, repeated := r.first[id]
		if !repeated {
			later = nobody
		}
		r.first[id], r.next[i] = int32(i), later
	}
	return r
}

// claim returns the index of the next member that has the identity. If there is none it returns nobody the first time that
// the identity is asked for, and claimed after that.
func (r roster) claim(id assignment.Address) int {
	i, known := r.first[id]
	switch {
	case !known:
		r.first[id] = claimed
		return nobody
	case i == claimed || r.next[i] == claimed:
		return claimed
	case r.next[i] != nobody:
		r.first[id] = r.next[i]
	}
	r.next[i] = claimed
	return int(i)
}

// reconcile makes the hosts those of the assignment. A host that stays keeps all that is known about it.
func (b *balanced) reconcile() {
	old, size, now := b.members(), b.assigned.Len(), time.Now()
	known := b.newRoster(old, size)
	next, added := make([]member, 0, size), false
	for group, endpoint := range b.assigned.All() {
		var m member
		switch i := known.claim(b.identify(endpoint)); {
		case i >= 0:
			m = old[i]
			m.Since = age(m, endpoint, now)
		case i == claimed && b.subscribed: // of duplicates the first wins
			continue
		default:
			m, added = member{Host: b.newHost(), Since: now}, true
		}
		was, wasIn := m.Host.endpoint.Swap(endpoint), m.Host.group.Swap(group)
		if was != nil && b.reroutes(m.Host, was, wasIn) {
			m.Host.dropConnections() // a host that now wants TLS must not go on getting plaintext
		}
		b.relistCheck(m.Host, was, wasIn)
		next = append(next, m)
	}

	var dropped []*Host
	for i, m := range old {
		switch {
		case known.next[i] == claimed:
		case b.lingers(m.Host):
			m.Host.check.leaving = true
			next = append(next, m)
		default:
			dropped = append(dropped, m.Host)
		}
	}
	b.commit(next)
	b.finishChange(dropped, added)
}

// age returns when a member's slow start began, given its latest endpoint. A host that was listed as down is cold again.
func age(m member, latest *assignment.Endpoint, now time.Time) time.Time {
	if listedHealth(m.Endpoint) >= lb.Unhealthy && listedHealth(latest) < lb.Unhealthy {
		return now
	}
	return m.Since
}

// reroutes reports whether a host's connections, which were made for an earlier listing, would now be made otherwise.
func (b *balanced) reroutes(h *Host, was *assignment.Endpoint, wasIn *assignment.Group) bool {
	if h.used.Load() == nil {
		return false
	}
	is, isIn := h.endpoint.Load(), h.group.Load()
	socket := b.connector.socketFor(is.Metadata, isIn.Metadata)
	return was.Hostname() != is.Hostname() || b.connector.socketFor(was.Metadata, wasIn.Metadata) != socket || !b.sameWay(socket, h, was, wasIn)
}

// sameWay reports whether a socket still leads to a host as it did under an earlier listing: through the same proxy, and to
// addresses that are still the host's. As in Envoy, a logical host keeps its connections whatever its name resolves to.
func (b *balanced) sameWay(socket *tlsconf.Upstream, h *Host, was *assignment.Endpoint, wasIn *assignment.Group) bool {
	now := route{b.Version, h.endpoint.Load(), h.group.Load()}
	withdrawn := func(a assignment.Address) bool { return !slices.Contains(now.endpoint.AdditionalAddresses(), a) }
	logical := b.watcher != nil && !b.watcher.logical.IsZero()
	return now.sameProxy(route{b.Version, was, wasIn}, socket) && (logical || !slices.ContainsFunc(was.AdditionalAddresses(), withdrawn))
}

// lingers reports whether a host that is no longer listed goes on serving until it fails a check.
func (b *balanced) lingers(h *Host) bool {
	status := h.endpoint.Load().Health
	return h.check != nil && h.check.Healthy && !b.removeAtOnce &&
		status != corev3.HealthStatus_UNHEALTHY && status != corev3.HealthStatus_TIMEOUT
}

// finishChange follows a commit that left out the dropped hosts, and may have added others.
func (b *balanced) finishChange(dropped []*Host, added bool) {
	for _, h := range dropped {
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
	b.commit(slices.DeleteFunc(slices.Clone(b.members()), func(m member) bool {
		over := m.Host.leaving() && !b.lingers(m.Host)
		if over {
			dropped = append(dropped, m.Host)
		}
		return over
	}))
	b.finishChange(dropped, false)
}

// commit fills in the members from their hosts, and hands them to the data path.
func (b *balanced) commit(next []member) {
	for i := range next {
		m, h := &next[i], next[i].Host
		m.Endpoint, m.Group = h.endpoint.Load(), h.group.Load()
		m.Health = b.judge(h)
		b.restand(h)
		if h.check != nil && h.check.since.After(m.Since) {
			m.Since = h.check.since
		}
	}
	b.dirty = false
	b.listed.Store(&next)
	b.balancer.Update(next, b.assigned)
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
