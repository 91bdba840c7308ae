package upstream

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/internal/lb"
)

// aggregate spreads traffic over other clusters, whose non-empty priorities it lays end to end. As in Envoy, members
// that are unknown or have no hosts of their own are skipped, so there can be no cycle.
type aggregate struct {
	names    []string
	clusters []*Cluster // set by open
	layout   atomic.Pointer[layout]
}

// layout is the members' priorities at one moment. The first pick after a change replaces it.
type layout struct {
	basis []basis // by member
	tiers []tier
	load  lb.Load
}

// basis tells whether a member has changed.
type basis struct {
	version *Version
	updates uint64
}

// tier is one priority of one member.
type tier struct {
	version  *Version
	priority int
}

func (a *aggregate) open(m *Manager) {
	for _, name := range a.names {
		a.clusters = append(a.clusters, m.Cluster(name))
	}
}

func basisOf(c *Cluster) basis {
	if v := c.serving.Load(); v != nil && v.balancer != nil {
		v.wake()
		return basis{v, v.balancer.Version()}
	}
	return basis{}
}

func (a *aggregate) current(policy *lb.Config) *layout {
	l := a.layout.Load()
	if l != nil && slices.EqualFunc(l.basis, a.clusters, func(b basis, c *Cluster) bool { return b == basisOf(c) }) {
		return l
	}
	l = new(layout)
	var levels []lb.Level // by tier
	for _, c := range a.clusters {
		b := basisOf(c)
		if l.basis = append(l.basis, b); b.version == nil {
			continue
		}
		for priority, level := range b.version.balancer.Levels() {
			if level.Hosts > 0 {
				l.tiers, levels = append(l.tiers, tier{b.version, priority}), append(levels, level)
			}
		}
	}
	l.load = lb.PriorityLoad(levels, policy.PanicThreshold)
	a.layout.Store(l)
	return l
}

// choose picks a member, and pins the request to one of its priorities. It returns nil if no member has a host.
func (a *aggregate) choose(request *lb.Request[*Host], policy *lb.Config) (member *Version, level uint32) {
	l := a.current(policy)
	if len(l.tiers) == 0 {
		return nil, 0
	}
	i, degraded := l.load.ChooseAvoiding(rand.Uint64(), request.AvoidPriorities)
	request.Pinned, request.Priority, request.Degraded, request.AvoidPriorities = true, l.tiers[i].priority, degraded, nil
	return l.tiers[i].version, uint32(i) + 1
}
