package upstream

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/internal/assignment"
)

// maxDormant is the most endpoints of a dormant version. Few clusters are larger, and up to here addresses can be
// compared without a map.
const maxDormant = 64

// dormancy spares an EDS cluster its hosts until something asks for them. A proxy in a mesh never uses most of its clusters.
type dormancy struct {
	endpoints atomic.Pointer[assignment.Assignment] // nil unless dormant; no address comes twice
	mu        sync.Mutex                            // held to change endpoints
}

// assignDormant takes endpoints without making hosts, if there are none so far and none would have a state to keep from
// its arrival on. It reports whether it did.
func (v *Version) assignDormant(a *assignment.Assignment) bool {
	if v.listed.Load() != nil || v.checks != nil || v.policy.SlowStarts() || v.isLocal() || a.Len() > maxDormant {
		return false
	}
	var room [2][maxDormant]assignment.Address
	now := appendAddresses(room[0][:0], a)
	for i, address := range now {
		if slices.Contains(now[:i], address) {
			return false
		}
	}
	old, ok := v.swapDormant(a)
	if !ok {
		return false
	}
	was := appendAddresses(room[1][:0], old)
	if len(was) != len(now) || slices.ContainsFunc(now, func(a assignment.Address) bool { return !slices.Contains(was, a) }) {
		v.cluster.updates.membership++
	}
	v.published()
	return true
}

// swapDormant replaces the endpoints, unless the version has hosts.
func (v *Version) swapDormant(a *assignment.Assignment) (old *assignment.Assignment, ok bool) {
	v.dormant.mu.Lock()
	defer v.dormant.mu.Unlock()
	if v.listed.Load() != nil {
		return nil, false
	}
	return v.dormant.endpoints.Swap(a), true
}

func appendAddresses(list []assignment.Address, a *assignment.Assignment) []assignment.Address {
	if a != nil {
		for l := range listings(a) {
			list = append(list, l.endpoint.Address)
		}
	}
	return list
}

// wake makes the hosts of a dormant version. Call it on any goroutine, before using the balancer.
func (v *Version) wake() {
	if v.dormant.endpoints.Load() != nil {
		v.makeHosts()
	}
}

func (v *Version) makeHosts() {
	v.dormant.mu.Lock()
	defer v.dormant.mu.Unlock()
	if a := v.dormant.endpoints.Load(); a != nil {
		members := draft(a)
		v.balancer.Update(members, a)
		v.listed.Store(&members)
		v.dormant.endpoints.Store(nil)
	}
}

// peek is [Version.members] for a caller that keeps no host, and so need not wake the version.
func (v *Version) peek() []member {
	if a := v.dormant.endpoints.Load(); a != nil {
		return draft(a)
	}
	return v.members()
}

func draft(a *assignment.Assignment) []member {
	members := make([]member, 0, a.Len())
	for l := range listings(a) {
		h := new(Host)
		h.endpoint.Store(l.endpoint)
		h.group.Store(l.group)
		members = append(members, member{Host: h, Endpoint: l.endpoint, Group: l.group, Health: listedHealth(l.endpoint)})
	}
	return members
}
