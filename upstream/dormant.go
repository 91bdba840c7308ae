package upstream

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// maxDormant is the most endpoints of a dormant set. Few clusters are larger, and up to here addresses can be
// compared without a map.
const maxDormant = 64

// dormancy spares an EDS cluster its hosts until something asks for them. A proxy in a mesh never uses most of its clusters.
type dormancy struct {
	endpoints atomic.Pointer[assignment.Assignment] // nil unless dormant; no address comes twice
	changes   *healthChange                         // among those endpoints
	mu        sync.Mutex                            // held to change endpoints, and to use changes
}

// read returns no endpoints unless the set is dormant.
func (d *dormancy) read() (*assignment.Assignment, *healthChange) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.endpoints.Load(), d.changes
}

// assignDormant takes endpoints without making hosts, if there are none so far and none would have a state to keep from
// its arrival on. It reports whether it did.
func (b *balanced) assignDormant(a *assignment.Assignment) bool {
	if b.listed.Load() != nil || b.checks != nil || b.policy.UsesSince || b.isLocal() || a.Len() > maxDormant {
		return false
	}
	var room [2][maxDormant]assignment.Address
	now := appendAddresses(room[0][:0], a)
	for i, address := range now {
		if slices.Contains(now[:i], address) {
			return false
		}
	}
	old, ok := b.swapDormant(a)
	if !ok {
		return false
	}
	was := appendAddresses(room[1][:0], old)
	if len(was) != len(now) || slices.ContainsFunc(now, func(a assignment.Address) bool { return !slices.Contains(was, a) }) {
		b.cluster.updates.membership++
	}
	b.logDormantHealth(old, a)
	b.published()
	return true
}

// logDormantHealth is [balanced.restand] for endpoints that have no hosts. Old may be nil.
func (b *balanced) logDormantHealth(old, a *assignment.Assignment) {
	if old == nil || allListedHealthy(old) && allListedHealthy(a) {
		return
	}
	for _, was := range old.All() {
		for _, e := range a.All() {
			if e.Address == was.Address && listedHealth(e) != listedHealth(was) {
				b.manager.options.Logger.Info("an unused cluster's host is listed with another health", "cluster", b.name, "host", e.Address.String(), "health", e.Health.String())
			}
		}
	}
}

func allListedHealthy(a *assignment.Assignment) bool {
	for _, e := range a.All() {
		if listedHealth(e) != lb.Healthy {
			return false
		}
	}
	return true
}

// swapDormant replaces the endpoints, unless the version has hosts.
func (b *balanced) swapDormant(a *assignment.Assignment) (old *assignment.Assignment, ok bool) {
	b.dormant.mu.Lock()
	defer b.dormant.mu.Unlock()
	if b.listed.Load() != nil {
		return nil, false
	}
	old = b.dormant.endpoints.Swap(a)
	b.dormant.changes = b.dormant.changes.carry(old, a)
	return old, true
}

// succeedDormant takes over the changes of health of the serving set, if both are dormant. It reports whether it did.
func (b *balanced) succeedDormant(old *balanced) bool {
	was, changes := old.dormant.read()
	b.dormant.mu.Lock()
	defer b.dormant.mu.Unlock()
	a := b.dormant.endpoints.Load()
	if was == nil || a == nil {
		return false
	}
	b.dormant.changes = changes.carry(was, a)
	return true
}

func appendAddresses(list []assignment.Address, a *assignment.Assignment) []assignment.Address {
	if a != nil {
		for _, e := range a.All() {
			list = append(list, e.Address)
		}
	}
	return list
}

// wake makes the hosts of a dormant set. Call it on any goroutine, before using the balancer.
func (b *balanced) wake() {
	if b.dormant.endpoints.Load() != nil {
		b.makeHosts()
	}
}

func (b *balanced) makeHosts() {
	b.dormant.mu.Lock()
	defer b.dormant.mu.Unlock()
	if a := b.dormant.endpoints.Load(); a != nil {
		made := &listing{blocks: lb.OneBlock(b.draft(a, b.dormant.changes))}
		b.balancer.Update(made.blocks, a)
		b.listed.Store(made)
		b.dormant.endpoints.Store(nil)
		b.dormant.changes = nil
	}
}

// dormantEndpoints returns nil unless the version's hosts have yet to be made.
func (v *Version) dormantEndpoints() *assignment.Assignment {
	if b := v.balanced(); b != nil {
		return b.dormant.endpoints.Load()
	}
	return nil
}

func (v *Version) members() []member { return v.hosts.members() }

// madeMembers is [Version.members] for a caller to whom hosts without a history are of no interest.
func (v *Version) madeMembers() []member {
	if v.dormantEndpoints() != nil {
		return nil
	}
	return v.members()
}

// peek is [Version.members] for a caller that keeps no host, and so need not wake the version.
func (v *Version) peek() []member {
	if b := v.balanced(); b != nil {
		if a, changes := b.dormant.read(); a != nil {
			return v.draft(a, changes)
		}
	}
	return v.members()
}

func (v *Version) draft(a *assignment.Assignment, changes *healthChange) []member {
	members := make([]member, 0, a.Len())
	for g, e := range a.All() {
		h := new(Host)
		h.moveTo(v, e, g)
		h.setStanding(standingOf(h))
		if at := changes.timeOf(len(members)); !at.IsZero() {
			h.usage().changed.Store(new(at))
		}
		members = append(members, member{Host: h, Endpoint: e, Group: g, Health: listedHealth(e)})
	}
	return members
}
