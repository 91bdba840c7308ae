package upstream

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/internal/lb"
)

// aggregate spreads traffic over other clusters, whose non-empty priorities it lays end to end. As in Envoy, members
// that are unknown or have no hosts of their own are skipped, so there can be no cycle.
type aggregate struct {
	version   *Version // not embedded, since the linker would keep a wrapper of each exported method
	names     []string
	byAttempt bool       // it is a composite cluster
	clusters  []*Cluster // set by start
	layout    atomic.Pointer[layout]
}

// layout is the members' priorities at one moment. The first pick after a change replaces it.
type layout struct {
	basis []basis // by member
	tiers []tier
	load  lb.Load
}

// basis tells whether a member has changed.
type basis struct {
	set     *balanced
	updates uint64
}

// tier is one priority of one member.
type tier struct {
	set      *balanced
	priority int
}

func (*aggregate) members() []member { return nil }
func (*aggregate) succeed(hostSet)   {}
func (*aggregate) stop()             {}

func (a *aggregate) start() {
	for _, name := range a.names {
		a.clusters = append(a.clusters, a.version.manager.Cluster(name))
	}
}

// aggregated returns the members of an aggregate cluster, and nil for any other.
func (c *Cluster) aggregated() []*Cluster {
	if v := c.serving.Load(); v != nil {
		if a, ok := v.hosts.(*aggregate); ok {
			return a.clusters
		}
	}
	return nil
}

func basisOf(c *Cluster) basis {
	if v := c.serving.Load(); v != nil && v.balanced() != nil && v.closure() == nil {
		b := v.balanced()
		b.wake()
		return basis{b, b.balancer.Version()}
	}
	return basis{}
}

func (a *aggregate) current() *layout {
	l := a.layout.Load()
	if l != nil && slices.EqualFunc(l.basis, a.clusters, func(b basis, c *Cluster) bool { return b == basisOf(c) }) {
		return l
	}
	l = new(layout)
	var levels []lb.Level // by tier
	for _, c := range a.clusters {
		b := basisOf(c)
		l.basis = append(l.basis, b)
		if b.set == nil {
			continue
		}
		for priority, level := range b.set.balancer.Levels() {
			if level.Hosts > 0 {
				l.tiers, levels = append(l.tiers, tier{b.set, priority}), append(levels, level)
			}
		}
	}
	l.load = lb.PriorityLoad(levels, a.version.policy.PanicThreshold())
	a.layout.Store(l)
	return l
}

func (t tier) has(o *Override) bool {
	host := t.set.overriding(o.Address)
	return host != nil && int(host.group.Load().Priority) == t.priority
}

// pickByAttempt makes a whole pick in the member whose turn it is, or in the next that has a host. A member that is
// composite itself is skipped, so there can be no cycle.
func (a *aggregate) pickByAttempt(h *Hint, req *http.Request) (Pick, error) {
	first := *h
	first.Attempt, first.Override = 0, h.override() // it is the member's first attempt
	for _, c := range a.clusters[min(h.Attempt, uint32(len(a.clusters))):] {
		v := c.serving.Load()
		if v == nil {
			continue
		}
		if nested, ok := v.hosts.(*aggregate); ok && nested.byAttempt {
			continue
		}
		if p, err := c.pick(&first, req); !errors.Is(err, ErrNoHealthyHost) {
			return p, err
		}
	}
	return Pick{}, a.version.refusePick(ErrNoHealthyHost)
}

// pick chooses one priority of one member, which then picks there.
func (a *aggregate) pick(h *Hint, req *http.Request) (Pick, error) {
	l := a.current()
	if len(l.tiers) == 0 {
		return Pick{}, ErrNoHealthyHost
	}
	request := h.request()
	i, degraded := l.load.ChooseAvoiding(rand.Uint64(), request.AvoidPriorities)
	if o := h.override(); o != nil {
		if named := slices.IndexFunc(l.tiers, func(t tier) bool { return t.has(o) }); named >= 0 {
			i, degraded = named, false
		}
	}
	t := l.tiers[i]
	request.Pinned, request.Priority, request.Degraded, request.AvoidPriorities = true, t.priority, degraded, nil
	host, err := t.set.pick(&request, h, req, a.version.hash)
	return Pick{host: host, version: t.set.Version, place: pickPlace{level: uint32(i) + 1}}, err
}
